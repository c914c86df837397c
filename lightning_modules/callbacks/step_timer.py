"""Timing a run's steps for `benchmark`."""

import sys
import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer
from pydantic import TypeAdapter

from lightning_modules.callbacks.step_profiler import StepProfiler
from lightning_modules.training.acceleration.profiling import StepProfile
from lightning_modules.training.gan import as_gan

GPU_WARMUP_STEPS = 3
CPU_WARMUP_STEPS = 1


@dataclass(frozen=True)
class StepTimings:
    """What StepTimer measures.

    Attributes:
        device_name: The GPU's name, or the CPU's thread count.
        execution_mode: The run's line about its execution mode.
        step_seconds: The mean time of a step, including the wait for its data.
        images_per_step: The samples in a step, over all ranks.
        data_wait_fraction: The fraction of the time that passed between steps.
        peak_memory_bytes: Reserved GPU memory, or resident memory on a CPU; None if unknown.
        startup_seconds: The time from the process's launch to the end of its first step.
        max_steps: The run's `trainer.max_steps`.
        profile: Where a step's time goes, if it was profiled.
    """

    device_name: str
    execution_mode: str
    step_seconds: float
    images_per_step: int
    data_wait_fraction: float
    peak_memory_bytes: int | None
    startup_seconds: float
    max_steps: int
    profile: StepProfile | None = None


TIMINGS_JSON = TypeAdapter(StepTimings)


class StepTimer(Callback):
    """Times the steps after a warm-up, stops the run, and writes StepTimings as JSON."""

    def __init__(self, output_path: str, seconds: float, launch_time: float, profile: bool = False) -> None:
        """Configure the measurement.

        Args:
            output_path: The JSON file.
            seconds: How long to measure.
            launch_time: The `time.time()` at which this process was launched.
            profile: After the measurement, profile a few more steps.
        """
        self.output_path = Path(output_path)
        self.seconds = seconds
        self.launch_time = launch_time
        self.profile = profile
        self._timings: StepTimings | None = None
        self._profiler: StepProfiler | None = None
        self._timestamps: list[Any] = []  # the end of the warm-up, and then each step's start and end
        self._first_step_end_time = 0.0
        self._warmup_end_time = 0.0

    def on_train_batch_start(self, trainer: Trainer, pl_module: LightningModule, *_: Any) -> None:
        if self._timestamps and self._timings is None:
            self._record_timestamp(pl_module.device)

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *_: Any) -> None:
        self._first_step_end_time = self._first_step_end_time or time.time()
        warmup_steps = GPU_WARMUP_STEPS if pl_module.device.type == "cuda" else CPU_WARMUP_STEPS
        if not trainer.is_global_zero or trainer.global_step < warmup_steps:
            return
        if self._profiler:
            self._profiler.finish_step()
        elif self._timings is None:
            self._warmup_end_time = self._warmup_end_time or time.time()
            self._record_timestamp(pl_module.device)
            if time.time() - self._warmup_end_time < self.seconds or len(self._timestamps) < 3:
                return
            if len(self._timestamps) // 2 % as_gan(pl_module).adversary.options.penalty_interval:
                return  # only whole intervals give the mean cost of a lazy gradient penalty
            self._timings = self._compute_timings(trainer, pl_module)
            if self.profile:
                self._profiler = StepProfiler(as_gan(pl_module), warmup_steps)
        if self._profiler is None or self._profiler.result:
            as_gan(pl_module).step_sync.requested.add("stop")

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if len(self._timestamps) < 3:
            return
        timings = self._timings or self._compute_timings(trainer, pl_module)  # `max_steps` may come first
        timings = replace(timings, profile=self._profiler.result if self._profiler else None)
        self.output_path.write_bytes(TIMINGS_JSON.dump_json(timings))

    def _compute_timings(self, trainer: Trainer, pl_module: LightningModule) -> StepTimings:
        first = self._timestamps[0]
        if pl_module.device.type == "cuda":
            torch.cuda.synchronize()
            times = [first.elapsed_time(event) / 1000 for event in self._timestamps]
            device_name = torch.cuda.get_device_name()
            peak_memory_bytes: int | None = torch.cuda.max_memory_reserved()
        else:
            times = [timestamp - first for timestamp in self._timestamps]
            device_name = f"CPU, {torch.get_num_threads()} threads"
            peak_memory_bytes = _get_peak_resident_bytes()
        step_start_times = times[1::2]
        previous_step_end_times = times[:-1:2]
        model = as_gan(pl_module)
        return StepTimings(
            device_name=device_name,
            execution_mode=model.execution_mode,
            step_seconds=times[-1] / len(step_start_times),
            images_per_step=model.images_per_step,
            data_wait_fraction=(sum(step_start_times) - sum(previous_step_end_times)) / times[-1],
            peak_memory_bytes=peak_memory_bytes,
            startup_seconds=self._first_step_end_time - self.launch_time,
            max_steps=trainer.max_steps,
        )

    def _record_timestamp(self, device: torch.device) -> None:
        """The host runs ahead of a GPU, so only the GPU's own clock shows when it was idle."""
        if device.type == "cuda":
            event = torch.cuda.Event(enable_timing=True)
            event.record()
            self._timestamps.append(event)
        else:
            self._timestamps.append(time.perf_counter())


def _get_peak_resident_bytes() -> int | None:
    if sys.platform != "linux":
        return None
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
