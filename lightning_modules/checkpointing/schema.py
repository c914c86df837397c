"""The keys of a checkpoint. docs/reference.md lists them too."""

from typing import Any, TypedDict

from torch import Tensor

FORMAT_VERSION = 3


class DataRecord(TypedDict):
    """Identifies a data module's class, its contents and its sample order."""

    name: str
    module: str | None
    accepted_options: list[str]
    fingerprint: str
    seed: int


class TrainedOnRecord(TypedDict):
    """The serialized form of `provenance.TrainedOn`."""

    checksums: Tensor
    complete: bool


class ValidationRecord(TypedDict):
    """The validation interval in steps, and the latest `val/overall`; None if it is not comparable with new ones."""

    interval: int
    score: float | None


# The functional syntax, because one of Lightning's keys is not an identifier. No key is declared as required, because
# slim checkpoints, a stock Trainer's and those of earlier versions each have a subset.
Checkpoint = TypedDict(
    "Checkpoint",
    {
        # The model
        "format_version": int,
        "migrated_from": int,
        "model": str,
        "module": str | None,
        "labels": list[str],
        "hyper_parameters": dict[str, Any],
        "accepted_options": list[str],
        "state_dict": dict[str, Tensor],
        "trained_on": TrainedOnRecord | None,
        # The data
        "data": DataRecord,
        "datamodule_hyper_parameters": dict[str, Any],
        "preprocessing": dict[str, Any],
        # The run's options
        "trainer_options": dict[str, Any],
        "evaluation": dict[str, Any],
        "started_from": str | None,
        # The training state
        "global_step": int,
        "optimizer_states": list[dict[str, Any]],
        "micro_batch_size": int | None,
        "unlogged_terms": dict[str, float],
        "validation": ValidationRecord,
        # Read only by Lightning
        "pytorch-lightning_version": str,
        "epoch": int,
        "loops": dict[str, Any],
        "callbacks": dict[str, Any],
        "lr_schedulers": list[dict[str, Any]],
        "hparams_name": str,
        "datamodule_hparams_name": str,
    },
    total=False,
)

# The keys that every format version has. A file without them is not a checkpoint of this project.
REQUIRED_KEY_TYPES = {
    "format_version": int,
    "model": str,
    "labels": list,
    "hyper_parameters": dict,
    "state_dict": dict,
}
