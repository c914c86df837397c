"""Profiling a few steps of a run for `benchmark --profile true`."""

import time
from typing import Any

import torch
from torch.profiler import ProfilerActivity, profile

from lightning_modules.training.acceleration import profiling
from lightning_modules.training.acceleration.micro_batches import release_cached_memory
from lightning_modules.training.gan import GAN


class StepProfiler:
    """Profiles `step_count` steps as they run, and as many again for the convolutions' shapes.

    A CUDA graph's replay records no shapes, so the second profile launches the same kernels without the graphs.

    Attributes:
        result: None until both profiles are complete.
    """

    def __init__(self, model: GAN[Any, Any], step_count: int) -> None:
        """Start the first profile. Call this between two steps."""
        self.result: profiling.StepProfile | None = None
        self._model = model
        self._step_count = step_count
        self._is_gpu = model.device.type == "cuda"
        self._finished_step_count = 0
        self._start_profile(record_shapes=False)

    def finish_step(self) -> None:
        """Count one step, and end the profile that it completes."""
        self._finished_step_count += 1
        if self._finished_step_count == self._step_count:
            seconds = self._stop_profile()
            self._kernels = profiling.summarize_kernels(self._profile.events(), self._is_gpu, seconds, self._step_count)
            for updater in self._model.updaters:
                updater.replay_graph = None
            release_cached_memory()
            self._start_profile(record_shapes=True)
        elif self._finished_step_count == 2 * self._step_count:
            self._stop_profile()
            convolutions = profiling.summarize_convolutions(self._profile.events(), self._is_gpu, self._step_count)
            self.result = profiling.StepProfile(*self._kernels, convolutions)

    def _start_profile(self, record_shapes: bool) -> None:
        activities = [ProfilerActivity.CPU, ProfilerActivity.CUDA] if self._is_gpu else [ProfilerActivity.CPU]
        self._synchronize_device()
        self._profile = profile(activities=activities, record_shapes=record_shapes)
        self._profile.start()
        self._start_time = time.perf_counter()

    def _stop_profile(self) -> float:
        """Return the seconds since the profile started."""
        self._synchronize_device()
        seconds = time.perf_counter() - self._start_time
        self._profile.stop()
        return seconds

    def _synchronize_device(self) -> None:
        if self._is_gpu:
            torch.cuda.synchronize()
