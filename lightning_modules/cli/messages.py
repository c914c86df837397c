"""Configuring log output, and reporting a user's mistake in a few lines without a traceback."""

import logging
import os
import sys
import traceback
import warnings
from collections.abc import Callable

import torch
from lightning.fabric.utilities.exceptions import MisconfigurationException

from datamodules.utils.devices import DeviceError
from datamodules.utils.errors import DataError
from lightning_modules.errors import RunError, UsageError
from lightning_modules.training.acceleration.micro_batches import is_out_of_memory
from lightning_modules.training.distributed.collectives import is_distributed, is_rank_zero
from networks.pretrained.weight_files import WeightsError

OUT_OF_MEMORY_MESSAGE = (
    "The GPU ran out of memory.\nFree GPU memory, or lower --model.micro_batch_size (for training) or "
    "--evaluation.batch_size (for scoring). A run resumes from its last checkpoint."
)
SUPPRESSED_LOG_PREFIXES = (
    "💡 Tip",
    "GPU available",
    "TPU available",
    "Restoring states",
    "Restored all states",
    "`Trainer.fit` stopped",
    "SLURM auto-requeueing",
    "Seed set to",
)
SUPPRESSED_WARNING_PATTERNS = (
    "You're resuming from a checkpoint that ended before",  # the stream resumes by step
    "The '.*' does not have many workers",
    r"Found \d+ module\(s\) in eval mode",  # the EMA generator
    r"`isinstance\(treespec, LeafSpec\)`",
    "This DataLoader will create",
    "Be aware that when using `ckpt_path`",  # such as a dropped trainer.max_time
    "The `srun` command is available",
    r"(?s)\s*(Found GPU\d|.* is not compatible with the current PyTorch installation)",  # DeviceError reports it
)


class _StderrHandler(logging.Handler):
    """Prints to the current sys.stderr, so that lines appear above a progress bar. Only rank 0 prints INFO records."""

    def emit(self, record: logging.LogRecord) -> None:
        message = record.getMessage()
        if (is_rank_zero() or record.levelno > logging.INFO) and not message.startswith(SUPPRESSED_LOG_PREFIXES):
            print(message, file=sys.stderr)


def run_with_error_reporting(command: Callable[[], int | None]) -> int:
    """Run `command`, and print any error that a user can fix without a traceback.

    Returns:
        The exit code: the command's own, 2 for a UsageError, or 1 for another error.
    """
    _configure_logging()
    try:
        exit_code = command() or 0
    except RunError as error:
        # Rank 0 has the same error. If another rank failed, the launcher would kill rank 0 before it could print it.
        exit_code = 0
        if is_rank_zero() or not is_distributed():
            _print_error(error)
            exit_code = 1
    except UsageError as error:
        _print_error(error)
        exit_code = 2
    except (DataError, DeviceError, WeightsError, MisconfigurationException, OSError) as error:
        return _fail_rank(error)
    except Exception as error:
        if is_out_of_memory(error):
            return _fail_rank(OUT_OF_MEMORY_MESSAGE)
        if is_distributed():
            return _fail_rank(traceback.format_exc())
        raise
    if is_distributed():
        torch.distributed.destroy_process_group()
    return exit_code


def _configure_logging() -> None:
    for name in ("datamodules", "lightning_modules", "lightning.pytorch", "lightning.fabric"):
        logger = logging.getLogger(name)
        logger.handlers = [_StderrHandler()]
        logger.propagate = False
        logger.setLevel(logging.INFO)
    for pattern in SUPPRESSED_WARNING_PATTERNS:
        warnings.filterwarnings("ignore", pattern)


def _fail_rank(error: object) -> int:
    """Report an error that may have occurred on this rank only. Its exit makes the launcher end the other ranks."""
    _print_error(error)
    if is_distributed():  # they wait in an all-reduce, so closing NCCL's group, as a normal exit does, would hang
        os._exit(1)
    return 1


def _print_error(error: object) -> None:
    print(f"Error: {error}", file=sys.stderr, flush=True)
