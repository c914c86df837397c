"""A run directory: its files, its lock, and the record that identifies its run."""

import json
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Self

from datamodules.utils.atomic import write_text_atomic
from datamodules.utils.checksums import compute_digest
from datamodules.utils.locks import LockHeldError, acquire_lock
from lightning_modules.checkpointing.directory import CheckpointDirectory
from lightning_modules.checkpointing.migration import migrate_recipe
from lightning_modules.checkpointing.schema import FORMAT_VERSION, Checkpoint
from lightning_modules.errors import RunError
from lightning_modules.experiments.recipe import Recipe

DEFAULT_RUNS_DIRECTORY = Path("runs")


@dataclass
class RunRecord:
    """The contents of run.json.

    Attributes:
        recipe: The recipe as it was written, never migrated, because a default directory is named after its digest.
        started_from: The absolute path of `--ckpt_path` or `--init_from`, if the run started from either.
        wandb_id: The id of the W&B run.
        format_version: The format of `recipe`.
    """

    recipe: Recipe
    started_from: str | None
    wandb_id: str = field(default_factory=lambda: secrets.token_hex(6))
    format_version: int = FORMAT_VERSION

    @property
    def current_recipe(self) -> Recipe:
        """`recipe` in the current format."""
        return migrate_recipe(self.recipe) if self.format_version == 1 else self.recipe


class RunDirectory:
    """The paths of a run's files. The directory need not exist."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.config_file = path / "config.yaml"
        self.record_file = path / "run.json"
        self.metrics_file = path / "metrics.csv"
        self.curves_file = path / "curves.png"
        self.samples_directory = path / "samples"
        self.checkpoints = CheckpointDirectory(path / "checkpoints")

    @classmethod
    def from_checkpoint(cls, checkpoint_path: Path) -> Self | None:
        """Return the run directory whose checkpoints/ contains `checkpoint_path`, if there is one."""
        directory = cls(checkpoint_path.parent.parent)
        is_run = directory.record_file.exists() or directory.config_file.exists()
        return directory if is_run and checkpoint_path.parent == directory.checkpoints.path else None

    @contextmanager
    def acquire_lock(self) -> Iterator[None]:
        """Exclude other jobs from the directory, or raise RunError if one is running in it."""
        try:
            with acquire_lock(self.path / ".lock", wait=False):
                yield
        except LockHeldError:
            raise RunError(
                f"Another job is running in {self.path}.\n"
                "Stop it first, or give this job its own --trainer.default_root_dir."
            ) from None

    def read_record(self) -> RunRecord | None:
        """Return the contents of run.json, or None if it does not exist. Raise RunError if it is corrupt."""
        if not self.record_file.exists():
            return None
        try:
            return RunRecord(**{"format_version": 1} | json.loads(self.record_file.read_text()))
        except (ValueError, TypeError) as error:
            raise RunError(f"{self.record_file} is corrupt ({error}). Delete it to resume in a new W&B run.") from error

    def write_record(self, record: RunRecord) -> None:
        """Write run.json atomically."""
        write_text_atomic(self.record_file, json.dumps(asdict(record), indent=2) + "\n")

    def read_origin_digest(self) -> str | None:
        """Identify the checkpoint that the run started from, if any, without revealing its path."""
        record = self.read_record()
        return compute_digest(record.started_from) if record and record.started_from else None


def list_default_runs() -> list[tuple[RunDirectory, RunRecord]]:
    """Return the directories under runs/ that have a readable run.json, with its contents."""
    runs = []
    for directory in map(RunDirectory, sorted(DEFAULT_RUNS_DIRECTORY.glob("*/"))):
        with suppress(RunError, OSError):  # reported later, if this directory is selected
            if record := directory.read_record():
                runs.append((directory, record))
    return runs


def find_substitute_checkpoint(missing_path: Path, requested_directory: str | None) -> Checkpoint | None:
    """Return a checkpoint that supplies the options of a deleted one, so that a branch from it can still resume.

    Args:
        missing_path: The `--ckpt_path` that no longer exists.
        requested_directory: `trainer.default_root_dir`, if it is set.

    Returns:
        The parent run's latest checkpoint, or else the only branch's. None if no run started from `missing_path`.
    """
    runs = list_default_runs()
    if requested_directory:
        requested = RunDirectory(Path(requested_directory).expanduser())
        if requested_record := requested.read_record():
            runs = [(requested, requested_record)]
    branches = [directory for directory, record in runs if record.started_from == str(missing_path.resolve())]
    if not branches:
        return None
    parent = RunDirectory.from_checkpoint(missing_path)
    if parent and (checkpoint := parent.checkpoints.read_metadata()):
        return checkpoint
    return branches[0].checkpoints.read_metadata() if len(branches) == 1 else None
