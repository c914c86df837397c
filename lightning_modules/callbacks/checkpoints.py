"""Saving checkpoints: at a wall-clock interval, at a stop, and at the end."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import torch
from lightning import LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint as LightningCheckpointCallback
from lightning.pytorch.plugins.io import TorchCheckpointIO

from datamodules.utils.errors import DataError
from datamodules.utils.validation import check_minimum
from lightning_modules.checkpointing.directory import CheckpointDirectory
from lightning_modules.checkpointing.io import write_checkpoint
from lightning_modules.checkpointing.schema import Checkpoint
from lightning_modules.errors import RunError
from lightning_modules.training.distributed import collectives
from lightning_modules.training.gan import as_gan

CORRUPT_CHECKPOINT_NAME = "damaged.ckpt"  # stored in existing run directories


class CheckpointCallback(LightningCheckpointCallback):
    """Keeps last.ckpt current, and a few earlier checkpoints in case it is corrupt."""

    def __init__(
        self,
        directory: CheckpointDirectory,
        trainer_options: dict[str, Any],
        read_origin_digest: Callable[[], str | None],
        every_minutes: float = 15,
        keep: int = 3,
    ) -> None:
        """Configure saving.

        Args:
            directory: Where to save.
            trainer_options: Stored in each checkpoint, so that a run can resume from the checkpoint alone.
            read_origin_digest: Returns the value to store as "started_from". It is called when training starts.
            every_minutes: Wall-clock time between checkpoints.
            keep: How many recent checkpoints to keep, including last.ckpt.
        """
        check_minimum("checkpoints", 1, keep=keep)
        check_minimum("checkpoints", 0, every_minutes=every_minutes)
        self.directory = directory
        self.every_minutes = every_minutes
        self.keep = keep
        self._trainer_options = trainer_options
        self._read_origin_digest = read_origin_digest
        self._origin_digest: str | None = None
        self._last_saved_step: int | None = None  # the step in last.ckpt
        self._last_save_time = time.monotonic()
        self._is_between_steps = False

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._last_save_time = time.monotonic()
        self._origin_digest = self._read_origin_digest()
        resumed_path = Path(trainer.ckpt_path).resolve() if trainer.ckpt_path else None
        if resumed_path == self.directory.last.resolve():
            self._last_saved_step = trainer.global_step
        trainer.strategy.barrier()  # every rank has read its checkpoint
        candidates = [path.resolve() for path in self.directory.list_resume_candidates()]
        if trainer.is_global_zero and resumed_path in candidates:
            for corrupt_path in candidates[: candidates.index(resumed_path)]:
                corrupt_path.replace(corrupt_path.with_name(CORRUPT_CHECKPOINT_NAME))

    def on_train_batch_start(self, *_: Any) -> None:
        self._is_between_steps = False

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *_: Any) -> None:
        self._is_between_steps = True
        step_sync = as_gan(pl_module).step_sync
        if trainer.is_global_zero and time.monotonic() - self._last_save_time >= self.every_minutes * 60:
            step_sync.requested.add("save")
        if "save" in step_sync.agreed:
            self.save_last(trainer)
            step_sync.clear_request("save")

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.save_last(trainer)

    def on_save_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        entries = cast(Checkpoint, checkpoint)
        entries["trainer_options"] = self._trainer_options
        entries["started_from"] = self._origin_digest

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        """Save after a DataError in a validation, which leaves the training state consistent.

        This applies to a single rank only, because other ranks would not join the save.
        """
        if isinstance(exception, DataError) and trainer.world_size == 1 and self._is_between_steps:
            self.save_last(trainer)

    def save_before_validation(self, trainer: Trainer) -> None:
        """Save if the run has no checkpoint yet or is about to be killed, in case the validation does not finish."""
        if self._last_saved_step is None or as_gan(trainer.lightning_module).interrupted:
            self.save_last(trainer)

    def save_last(self, trainer: Trainer) -> None:
        """Save last.ckpt, unless it already holds the current step. Every rank must call this."""
        if self._last_saved_step != trainer.global_step:
            save_checkpoint(trainer, self.directory.last, self._rotate_checkpoints)
            self._last_saved_step = trainer.global_step
        self._last_save_time = time.monotonic()

    def _rotate_checkpoints(self) -> None:
        if self._last_saved_step is not None and self.keep > 1 and self.directory.last.exists():
            self.directory.last.replace(self.directory.get_step_path(self._last_saved_step))
        for outdated in self.directory.list_step_checkpoints()[self.keep - 1 :]:
            outdated.unlink()


@dataclass
class _SaveRequest:
    """Passes through `Trainer.save_checkpoint` as its `storage_options`, and brings back rank 0's error."""

    before_rename: Callable[[], None] | None
    error_message: str | None = None


class AtomicCheckpointIO(TorchCheckpointIO):
    """Writes for `save_checkpoint`.

    Lightning's own plugin writes through TMPDIR, and leaves the other ranks waiting when rank 0 cannot write.
    """

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        if not isinstance(storage_options, _SaveRequest):  # a user's ModelCheckpoint, whose path may be a URL
            super().save_checkpoint(checkpoint, path, storage_options)
            return
        if tensor_name := _find_non_finite_tensor(cast(Checkpoint, checkpoint)):
            storage_options.error_message = f"{tensor_name} is not finite."
            return
        try:
            write_checkpoint(checkpoint, Path(path), storage_options.before_rename)
        except OSError as error:
            storage_options.error_message = (
                f"{path} cannot be written: {error.strerror or error}. Free disk space, and repeat the command."
            )


def save_checkpoint(trainer: Trainer, path: Path, before_rename: Callable[[], None] | None = None) -> None:
    """Write a checkpoint from rank 0. Every rank must call this.

    Args:
        trainer: A Trainer with the AtomicCheckpointIO plugin.
        path: The destination.
        before_rename: See `write_checkpoint`.

    Raises:
        RunError: On every rank, if the replicas differ, a tensor is not finite, or the file cannot be written.
    """
    collectives.check_replicas(trainer.lightning_module.named_parameters(), trainer.global_step)
    request = _SaveRequest(before_rename)
    trainer.save_checkpoint(path, weights_only=False, storage_options=request)
    if error_message := trainer.strategy.broadcast(request.error_message):
        raise RunError(f"{error_message}\nStep {trainer.global_step} was not saved. Earlier checkpoints are intact.")


def _find_non_finite_tensor(checkpoint: Checkpoint) -> str | None:
    """Return the name of the first weight or optimizer state that has a NaN or an infinity."""
    tensors = dict(checkpoint["state_dict"])
    for network, optimizer in zip(("discriminator", "generator"), checkpoint["optimizer_states"], strict=True):
        for index, state in optimizer["state"].items():
            tensors |= {f"The {network} optimizer's {name} of tensor {index}": value for name, value in state.items()}
    for name, tensor in tensors.items():
        if torch.is_tensor(tensor) and not torch.isfinite(tensor).all():
            return name
    return None
