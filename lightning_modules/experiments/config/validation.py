"""Checks of option values that their types do not express."""

import math
import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

from jsonargparse import Namespace

from lightning_modules.checkpointing.hub import is_hub_uri
from lightning_modules.errors import UsageError

SIGNED_OPTIONS = ("data.true_values", "data.false_values", "data.unknown_values", "data.value_range")
OPTIONS_ACCEPTING_MINUS_ONE = ("trainer.max_steps", "trainer.max_epochs", "trainer.devices")  # as "no limit"
SEED_LIMIT = 2**32  # NumPy's


class UnsupportedOption(NamedTuple):
    """A Trainer option that would have no effect here."""

    accepted_values: tuple[object, ...]
    advice: str


UNSUPPORTED_TRAINER_OPTIONS = {
    "accumulate_grad_batches": UnsupportedOption((1,), "Raise data.batch_size, and set model.micro_batch_size."),
    "overfit_batches": UnsupportedOption((0,), "Point data.root at a few images."),
    "check_val_every_n_epoch": UnsupportedOption((1, None), "Set trainer.val_check_interval, in steps."),
    "limit_val_batches": UnsupportedOption((None, 0, 1.0), "Validation uses a fixed sample; 0 turns it off."),
    "num_sanity_val_steps": UnsupportedOption((None, 0), "Validation first runs at trainer.val_check_interval."),
}


def check_trainer_options(options: Mapping[str, Any]) -> None:
    """Raise UsageError for a Trainer option that would be ignored."""
    for name, (accepted_values, advice) in UNSUPPORTED_TRAINER_OPTIONS.items():
        value = options[name]
        is_one_batch = name == "limit_val_batches" and isinstance(value, int) and value == 1  # 1.0 means all batches
        if value not in accepted_values or is_one_batch:
            raise UsageError(f"trainer.{name}={value} is not supported. {advice}")
    interval = options["val_check_interval"]
    if interval is not None and (not isinstance(interval, int) or interval < 1):
        raise UsageError(f"trainer.val_check_interval must be a number of steps, not {interval}.")


def reject_urls(values: Namespace, option_names: Collection[str]) -> None:
    """Raise UsageError if any of `option_names` is a URL. A user's own class, callback or logger may take one."""
    for name, value in _iterate_options(values, option_names):
        if not name.startswith("wandb."):
            reject_url(name, value)


def reject_url(name: str, value: object) -> None:
    """Raise UsageError if `value` is or lists a URL. pathlib would read s3://bucket as a local directory `s3:`."""
    if name in ("ckpt_path", "init_from") and is_hub_uri(value):
        return
    items = value if isinstance(value, list) else [value]
    for item in items:
        if isinstance(item, str) and re.match(r"[a-zA-Z][\w+.-]+://", item):
            raise UsageError(f"{name} is the URL {item}, and must be a local path. Mount or copy remote storage.")


def check_ranges(values: Namespace, option_names: Collection[str]) -> None:
    """Raise UsageError if any of `option_names` is negative or not finite. A user's own class may take such numbers."""
    for name, value in _iterate_options(values, option_names):
        if name in SIGNED_OPTIONS or (name in OPTIONS_ACCEPTING_MINUS_ONE and value == -1):
            continue
        items = value if isinstance(value, list | tuple) else [value]
        for item in items:
            if isinstance(item, int | float):
                _check_number(name, item)


def _check_number(name: str, number: float) -> None:
    if name.endswith(("seed", "seed_everything")) and not 0 <= number < SEED_LIMIT:
        raise UsageError(f"{name} must be from 0 to {SEED_LIMIT - 1}, not {number}.")
    if number < 0:
        raise UsageError(f"{name} must be 0 or more, not {number}.")
    if not number < math.inf:  # true for NaN
        raise UsageError(f"{name} must be a finite number, not {number}.")


def _iterate_options(values: Namespace, option_names: Collection[str]) -> Iterator[tuple[str, Any]]:
    """Yield the name, as a user types it, and the value of each of `option_names` in `values`."""
    for key, value in values.items():
        name = key.replace(".init_args.", ".", 1)
        if name in option_names:
            yield name, value
