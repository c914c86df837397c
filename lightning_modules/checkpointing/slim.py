"""Exporting slim checkpoints, for sharing."""

from collections.abc import Container, Mapping
from pathlib import Path
from typing import Any, cast

import lightning

from datamodules.makeup import blur_face
from lightning_modules.checkpointing.arguments import get_data_spec
from lightning_modules.checkpointing.io import write_checkpoint
from lightning_modules.checkpointing.loading import get_inference_state
from lightning_modules.checkpointing.module import CheckpointedModule, describe_model
from lightning_modules.checkpointing.schema import Checkpoint

COPIED_KEYS = ("global_step", "preprocessing", "data", "trainer_options", "trained_on", "started_from")


def write_slim_checkpoint(model: CheckpointedModule, source: Checkpoint, path: Path) -> None:
    """Write the result of `create_slim_checkpoint` to the file `path`."""
    write_checkpoint(create_slim_checkpoint(model, source), path)


def create_slim_checkpoint(model: CheckpointedModule, source: Checkpoint) -> Checkpoint:
    """Return what inference and scoring need, without optimizer state, training images or local paths.

    Args:
        model: The model, with its weights loaded.
        source: The checkpoint that it came from. For converted weights, only the step and the preprocessing.
    """
    slim = cast(Checkpoint, {key: value for key, value in source.items() if key in COPIED_KEYS})
    slim.setdefault("trained_on", None)
    slim.update(describe_model(model))
    slim["hyper_parameters"] = _drop_keys(model.hparams, model.path_options)
    slim["state_dict"] = get_inference_state(model, model.state_dict())
    slim["pytorch-lightning_version"] = lightning.__version__
    if "data" in source:
        data_class, data_arguments = get_data_spec(source, "The checkpoint")
        slim["datamodule_hyper_parameters"] = _drop_keys(data_arguments, data_class.path_options)
        evaluation = source.get("evaluation", {})
        slim["evaluation"] = {name: value for name, value in evaluation.items() if not name.endswith("_weights")}
    if "migrated_from" in source:
        slim["preprocessing"] = _blur_bare_face(source.get("preprocessing", {}))
    return slim


def _blur_bare_face(preprocessing: Mapping[str, Any]) -> dict[str, Any]:
    """Blur the mean face without makeup. Format version 1 did not count its faces, so it may show one person."""
    return {name: blur_face(value) if name == "bare_face" else value for name, value in preprocessing.items()}


def _drop_keys(mapping: Mapping[str, Any], names: Container[str]) -> dict[str, Any]:
    return {name: value for name, value in mapping.items() if name not in names}
