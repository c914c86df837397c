"""The checkpoint files of one run."""

import logging
from contextlib import suppress
from pathlib import Path

from lightning_modules.checkpointing.io import CorruptCheckpointError, read_checkpoint
from lightning_modules.checkpointing.schema import Checkpoint
from lightning_modules.errors import RunError

log = logging.getLogger(__name__)


class CheckpointDirectory:
    """A run's checkpoints/ directory.

    Attributes:
        last: The path of the latest checkpoint.
        best: The path of the checkpoint with the highest `val/overall`.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.last = path / "last.ckpt"
        self.best = path / "best.ckpt"

    def get_step_path(self, step: int) -> Path:
        """Return the path that the checkpoint of `step` moves to when a newer one becomes last.ckpt."""
        return self.path / f"step-{step:08d}.ckpt"

    def list_step_checkpoints(self) -> list[Path]:
        """Return the step-*.ckpt files, newest first."""
        return sorted(self.path.glob(f"step-{'[0-9]' * 8}.ckpt"), reverse=True)

    def list_resume_candidates(self) -> list[Path]:
        """Return the existing checkpoints, in the order in which a run tries to resume from them."""
        return [path for path in (self.last, *self.list_step_checkpoints(), self.best) if path.exists()]

    def read_metadata(self) -> Checkpoint | None:
        """Return the latest readable checkpoint, for its options only: its tensors are not verified."""
        for path in self.list_resume_candidates():
            with suppress(RunError):
                return read_checkpoint(path, verify=False)
        return None

    def find_latest_valid_checkpoint(self) -> tuple[Path, Checkpoint] | None:
        """Return the path and contents of the checkpoint to resume from, or None if there are no checkpoints.

        Raises:
            RunError: If every checkpoint is corrupt.
        """
        candidates = self.list_resume_candidates()
        for path in candidates:
            try:
                return path, read_checkpoint(path)
            except CorruptCheckpointError as error:
                log.warning(f"{error} Trying the previous checkpoint.")
        if candidates:
            raise RunError(f"Every checkpoint in {self.path} is corrupt. Move them elsewhere to start from step 0.")
        return None
