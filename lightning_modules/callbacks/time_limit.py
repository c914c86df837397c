"""`trainer.max_time` on several ranks."""

from typing import Any

from lightning import LightningModule, Trainer
from lightning.pytorch.callbacks import Timer

from lightning_modules.training.gan import as_gan


class TimeLimit(Timer):
    """A Timer that broadcasts only once time is up. Lightning's does at every step, so the host waits for the GPU."""

    @property
    def state_key(self) -> str:
        return "Timer"  # so that the elapsed time carries over to and from a stock Trainer's checkpoints

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *_: Any, **__: Any) -> None:
        step_sync = as_gan(pl_module).step_sync
        remaining_seconds = self.time_remaining()
        if trainer.is_global_zero and remaining_seconds is not None and remaining_seconds <= 0:
            step_sync.requested.add("time_limit")
        if trainer.world_size == 1 or "time_limit" in step_sync.agreed:
            super().on_train_batch_end(trainer)
