"""Selecting the fastest execution mode that fits in memory and gives the same gradients as eager mode."""

import logging
import math
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import Literal

import torch
from lightning import Trainer
from lightning.pytorch.callbacks import Timer
from torch import Tensor

from datamodules.batches import Tensors
from datamodules.utils.errors import summarize_error
from lightning_modules.training.acceleration import compilation, cuda_graphs, micro_batches
from lightning_modules.training.acceleration.gradient_check import check_gradients, probe_gradients
from lightning_modules.training.distributed import collectives
from lightning_modules.training.distributed.step_sync import StartupInterruptedError, StepSync
from lightning_modules.training.precision import has_native_bf16
from lightning_modules.training.updater import NetworkUpdater, list_micro_batch_sizes

log = logging.getLogger(__name__)

# Compiling a paper's model takes up to ten CPU minutes, and at best halves the step time.
MIN_RUN_SECONDS_TO_COMPILE = 20 * 60
VALIDATION_BYTES = 2 * 2**30  # a CUDA graph keeps its memory between steps, so validation needs its own
LOG_INTERVAL_SECONDS = 30


class ExecutionModeSelector[Batch: Tensors]:
    """Tries compilation, then CUDA graphs, on one real batch. A stage is kept only if it passes on every rank."""

    def __init__(
        self, trainer: Trainer, updaters: Sequence[NetworkUpdater[Batch]], batch: Batch, step_sync: StepSync
    ) -> None:
        self._trainer = trainer
        self._updaters = updaters
        self._batch = batch
        self._step_sync = step_sync
        self._device = trainer.strategy.root_device
        self._reasons: list[str] = []  # why stages were skipped or dropped
        self._reference_gradients: list[list[Tensor]] = []  # of each updater, in the last mode that passed

    def select_mode(self, tuned: bool | Literal["auto"]) -> str:
        """Set the updaters' execution mode. Every rank must call this.

        Args:
            tuned: The option `model.tuned`.

        Returns:
            One line that names the mode and gives the reasons for it.

        Raises:
            StartupInterruptedError: If any rank receives a stop signal meanwhile.
        """
        if eager_reason := self._find_reason_to_stay_eager(tuned):
            self._reasons.append(eager_reason)
        elif self._try_stage("the gradient check", self._compute_eager_gradients):
            if uncompiled_reason := self._find_reason_not_to_compile(tuned):
                self._reasons.append(f"not compiled, because {uncompiled_reason}")
            else:
                self._try_compilation()
            if cuda_graphs.has_cuda_graphs(self._device):
                self._try_cuda_graphs()
        if self._device.type == "cuda":
            micro_batches.release_cached_memory()
            torch.cuda.reset_peak_memory_stats()  # the probes fill the GPU on purpose, unlike a step
        return self._describe_mode()

    def _describe_mode(self) -> str:
        updater = self._updaters[0]
        mode = "compiled" if updater.compiled_objective else "eager"
        if updater.replay_graph:
            mode += " with CUDA graphs"
        settings = str(self._trainer.precision)
        if updater.micro_batch_size != len(self._batch[0]):
            settings += f", micro-batches of {updater.micro_batch_size}"
        reasons = "; ".join(self._reasons) or "its gradients match eager mode"
        return f"Execution mode: {mode} ({settings}); {reasons}."

    def _find_reason_to_stay_eager(self, tuned: bool | Literal["auto"]) -> str | None:
        if tuned is False:
            return "model.tuned is false"
        if any(isinstance(layer, torch.nn.SyncBatchNorm) for layer in self._trainer.lightning_module.modules()):
            return "SyncBatchNorm cannot be traced"
        if tuned == "auto" and not cuda_graphs.has_cuda_graphs(self._device):
            return "compilation and CUDA graphs save time only on an NVIDIA GPU"
        return None

    def _find_reason_not_to_compile(self, tuned: bool | Literal["auto"]) -> str | None:
        if tuned is True:
            return None
        if not has_native_bf16(self._device):
            return "this GPU is older than Ampere"
        if max(collectives.all_gather_object(self._estimate_run_seconds())) < MIN_RUN_SECONDS_TO_COMPILE:
            return "the run is too short to benefit"
        return None

    def _estimate_run_seconds(self) -> float:
        """Estimate the eager duration of the whole run, not of its remainder, so that a resumed run keeps its mode."""
        limits = [math.inf]
        if self._trainer.max_steps >= 0:
            step_seconds = sum(self._time_update(updater) * updater.updates_per_step for updater in self._updaters)
            limits.append(self._trainer.max_steps * step_seconds)
        for callback in self._trainer.callbacks:  # type: ignore[attr-defined]
            remaining_seconds = callback.time_remaining() if isinstance(callback, Timer) else None
            if remaining_seconds is not None:
                limits.append(remaining_seconds + callback.time_elapsed())
        return min(limits)

    def _time_update(self, updater: NetworkUpdater[Batch]) -> float:
        with updater.preserve_buffers():
            updater.gradient_buffer[0].item()  # synchronizes with the device
            start_time = time.monotonic()
            updater.backward(self._batch)
            updater.gradient_buffer[0].item()
            return time.monotonic() - start_time

    def _compute_eager_gradients(self) -> None:
        self._reference_gradients = [probe_gradients(updater, self._batch) for updater in self._updaters]

    def _compute_fp32_gradients(self, updater: NetworkUpdater[Batch]) -> list[Tensor]:
        """Return a bf16 updater's eager gradients in fp32, in smaller micro-batches if fp32 needs them to fit."""
        configured_size = updater.micro_batch_size
        *larger_sizes, smallest_size = list_micro_batch_sizes(len(self._batch[0]), configured_size)
        updater.objective.bf16 = False
        try:
            for size in larger_sizes:
                updater.micro_batch_size = size
                try:
                    return probe_gradients(updater, self._batch)
                except RuntimeError as error:
                    if not micro_batches.is_out_of_memory(error):
                        raise
                micro_batches.release_cached_memory()
            updater.micro_batch_size = smallest_size
            return probe_gradients(updater, self._batch)
        finally:
            updater.objective.bf16 = True
            updater.micro_batch_size = configured_size

    def _try_compilation(self) -> None:
        compiled_gradients = []

        def compile_objectives() -> None:
            for updater, eager in zip(self._updaters, self._reference_gradients, strict=True):
                is_bf16 = updater.objective.bf16
                expected = self._compute_fp32_gradients(updater) if is_bf16 else eager
                updater.compiled_objective = compilation.Compiled(updater.objective)
                with _log_elapsed_time(f"Compiling the {updater.name}'s update"), self._step_sync.allow_interrupt():
                    actual = probe_gradients(updater, self._batch)
                check_gradients(actual, expected, updater.name, eager_bf16=eager if is_bf16 else None)
                compiled_gradients.append(actual)

        if self._try_stage("compilation", compile_objectives):
            self._reference_gradients = compiled_gradients
        else:
            for updater in self._updaters:
                updater.compiled_objective = None

    def _try_cuda_graphs(self) -> None:
        def capture_and_check() -> None:
            with micro_batches.reserve_memory(self._updaters, VALIDATION_BYTES):
                cuda_graphs.capture_graphs(self._updaters, self._batch)
            for updater, expected in zip(self._updaters, self._reference_gradients, strict=True):
                # A replay runs the same kernels, so bf16 gets no larger tolerance.
                check_gradients(probe_gradients(updater, self._batch), expected, updater.name)

        if not self._try_stage("CUDA graphs", capture_and_check):
            for updater in self._updaters:
                updater.replay_graph = None

    def _try_stage(self, stage_name: str, run_stage: Callable[[], None]) -> bool:
        """Return whether `run_stage` succeeds on every rank. It must not call a collective itself."""
        if self._device.type == "cuda":
            micro_batches.release_cached_memory()
        local_failure = None
        try:
            run_stage()
        except StartupInterruptedError:
            pass  # raised again below, on all ranks
        except Exception as error:  # after any failure, a safer mode remains
            log.debug(f"{stage_name} failed", exc_info=True)
            local_failure = _describe_failure(error)
        results = collectives.all_gather_object((local_failure, "stop" in self._step_sync.requested))
        if any(stop_requested for _, stop_requested in results):
            self._step_sync.agreed.add("stop")
            raise StartupInterruptedError
        for rank, (failure, _) in enumerate(results):
            if failure:
                location = f" on rank {rank}" if len(results) > 1 else ""
                self._reasons.append(f"{stage_name} failed{location} ({failure})")
                return False
        return True


def _describe_failure(error: Exception) -> str:
    if micro_batches.is_out_of_memory(error):
        return "not enough free GPU memory"
    return summarize_error(getattr(error, "inner_exception", error))  # torch.compile wraps its backend's errors


@contextmanager
def _log_elapsed_time(description: str) -> Iterator[None]:
    """Log a line at the start of a compilation, and then every LOG_INTERVAL_SECONDS."""
    start_time = time.monotonic()
    finished = threading.Event()

    def log_periodically() -> None:
        while not finished.wait(LOG_INTERVAL_SECONDS):
            log.info(f"{description}: {timedelta(seconds=round(time.monotonic() - start_time))} elapsed.")

    log.info(f"{description}. This takes minutes the first time; --model.tuned false skips it.")
    threading.Thread(target=log_periodically, daemon=True).start()
    try:
        yield
    finally:
        finished.set()
