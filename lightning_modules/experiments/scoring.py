"""Scoring a checkpoint on a split, and writing its report."""

import logging
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any, Literal

from lightning import Fabric

from datamodules.base import StreamDataModule
from datamodules.utils.checksums import compute_digest
from datamodules.utils.options import contains_class_path
from lightning_modules.checkpointing.hub import is_hub_uri, parse_hub_uri
from lightning_modules.checkpointing.io import read_checkpoint
from lightning_modules.checkpointing.loading import restore_model
from lightning_modules.checkpointing.provenance import restore_trained_on
from lightning_modules.checkpointing.schema import Checkpoint
from lightning_modules.errors import RunError, UsageError
from lightning_modules.evaluation.cases import CaseWriter, OutputReader
from lightning_modules.evaluation.reporting.console import print_report
from lightning_modules.evaluation.reporting.files import check_report_path, write_report
from lightning_modules.evaluation.reporting.report import Report
from lightning_modules.experiments.config.loading import CHECKPOINT_HINT
from lightning_modules.experiments.config.run_config import RunConfig
from lightning_modules.experiments.config.sources import ConfigSources
from lightning_modules.experiments.config.stored import select_model_arguments
from lightning_modules.experiments.experiment import build_experiment
from lightning_modules.experiments.recipe import SEED_KEY, extract_recipe
from lightning_modules.experiments.run_directory import RunDirectory
from lightning_modules.experiments.trainer import resolve_device
from lightning_modules.training.distributed.launchers import add_cluster_environment, check_process_count
from lightning_modules.training.gan import GAN

log = logging.getLogger(__name__)

REPORT_NAMES = {"val": "validation", "test": "report"}
STAGES = {"val": "validate", "test": "test"}  # Lightning's names
BUDGET_OPTIONS = ("max_steps", "max_epochs", "max_time", "precision")  # hashed, in this order, into a report's "recipe"


def score_checkpoint(
    config: RunConfig,
    split: Literal["val", "test"],
    report_directory: str | None = None,
    save_images_directory: str | None = None,
    outputs_directory: str | None = None,
) -> None:
    """Score the checkpoint at `config.sources.ckpt_path`, print the report, and write its files from rank 0.

    Args:
        config: The result of `parse_scoring_config`.
        split: The split to score on.
        report_directory: Where to write. By default, the checkpoint's run directory, or a new one beside it.
        save_images_directory: A new directory for the evaluation cases and the model's outputs.
        outputs_directory: Score the images in this directory, made for the saved cases, instead of the model's.

    Raises:
        UsageError: If there is no checkpoint, or an override would change the model.
        RunError: If the report would overwrite a user's file, or the training images cannot be identified.
    """
    path = config.sources.ckpt_path
    if path is None:
        raise UsageError(f"scoring needs {CHECKPOINT_HINT}.")
    checkpoint = read_checkpoint(path, verify=False)  # verified when the config was parsed
    experiment = build_experiment(config, partial(_restore_configured_model, checkpoint, path, config.sources))
    model = experiment.model
    data = experiment.data
    writer = CaseWriter(Path(save_images_directory).expanduser()) if save_images_directory else None
    reader = OutputReader(Path(outputs_directory).expanduser()) if outputs_directory else None
    report_path = Path(report_directory or _choose_report_directory(config, path, reader)).expanduser()
    report_path /= REPORT_NAMES[split]
    check_report_path(report_path)

    data.setup(STAGES[split])
    model.trained_on = restore_trained_on(checkpoint, data)
    if "data" in checkpoint and checkpoint["trained_on"] is None and not model.trained_on.complete:
        raise RunError(
            f"{path} is from release 0.1, which identified its training images only by their index in its data, and "
            "that data has changed or moved.\nSet --data.root to a directory with the original data."
        )
    fabric = _launch_ranks(experiment.trainer_options)
    report = model.to(fabric.device).create_evaluator(data, split).run(writer, reader)
    if not fabric.is_global_zero:
        return
    facts = {"outputs": reader.name, "step": 0} if reader else _describe_checkpoint(checkpoint, path, model, data)
    if config.sources.hub_uri and not reader:
        facts["checkpoint"] = config.sources.hub_uri
    publish_report(report, data, facts, report_path)
    if writer:
        log.info(f"{writer.directory / 'cases.csv'} lists the saved images.")


def get_default_report_directory(source: str | Path) -> Path:
    """Return a checkpoint's run directory; else NAME-scores beside it, or in the working directory for a Hub URI."""
    if is_hub_uri(source):
        repository, _ = parse_hub_uri(str(source))
        return Path(f"{repository.partition('/')[2]}-scores")
    path = Path(source).expanduser()
    if run_directory := RunDirectory.from_checkpoint(path.resolve()):
        return run_directory.path
    if path.is_dir():
        return Path(f"{path.resolve()}-scores")
    return path.with_name(f"{path.stem}-scores")


def describe_run(checkpoint: Checkpoint, model: GAN[Any, Any], data: StreamDataModule[Any]) -> dict[str, Any]:
    """Return a run's seed, and a digest of all else that determined its result. `compare` groups seeds by these."""
    if "data" not in checkpoint:
        return {}
    recipe = extract_recipe(checkpoint, model, data)
    seed = recipe.pop(SEED_KEY)
    recipe.pop("data.seed", None)
    budget = [checkpoint.get("trainer_options", {}).get(name) for name in BUDGET_OPTIONS]
    return {"run_seed": seed, "recipe": compute_digest(recipe, budget, checkpoint.get("started_from"))}


def publish_report(report: Report, data: StreamDataModule[Any], facts: dict[str, Any], path: Path) -> None:
    """Add `facts` and the data's own to `report`, print it, and write it to `path` with each report suffix."""
    report.facts |= facts | {
        "data": data.root.resolve().name,
        "image_size": data.image_size,
        "image_format": Path(data.images.samples[0][0]).suffix[1:].lower(),
    }
    print_report(report)
    write_report(report, path)
    log.info(f"Open {path}.html for the images.")


def _restore_configured_model(
    checkpoint: Checkpoint,
    path: Path,
    sources: ConfigSources,
    model_class: type[GAN[Any, Any]],
    arguments: dict[str, Any],
    _data: StreamDataModule[Any],
) -> GAN[Any, Any]:
    """Return the checkpoint's model, with only those of the configured `arguments` that are paths or objects."""
    stored = checkpoint["hyper_parameters"]
    names = set(select_model_arguments(sources, checkpoint, model_class))
    for name, value in arguments.items():
        if not sources.overrides.has_option(f"model.{name}"):
            continue
        if name in model_class.path_options or contains_class_path(stored.get(name)):
            names.add(name)
        elif name not in model_class.runtime_options and value != stored.get(name):
            raise UsageError(f"model.{name} is {stored.get(name)} in {path}, and scoring cannot change it.")
    return restore_model(checkpoint, path, **{name: arguments[name] for name in names})


def _choose_report_directory(config: RunConfig, checkpoint_path: Path, reader: OutputReader | None) -> Path:
    if config.sources.overrides.has_option("trainer.default_root_dir") and config.trainer["default_root_dir"]:
        return Path(config.trainer["default_root_dir"])
    if reader:
        return reader.directory.with_name(f"{reader.directory.name}-scores")
    return get_default_report_directory(config.sources.hub_uri or checkpoint_path)


def _launch_ranks(trainer_options: Mapping[str, Any]) -> Fabric:
    resolve_device(trainer_options["accelerator"])  # for its error message
    options = {name: trainer_options[name] for name in ("accelerator", "devices", "num_nodes")}
    fabric = Fabric(**options, plugins=add_cluster_environment([]))
    check_process_count(fabric.strategy, options["num_nodes"])
    fabric.launch()
    return fabric


def _describe_checkpoint(
    checkpoint: Checkpoint, path: Path, model: GAN[Any, Any], data: StreamDataModule[Any]
) -> dict[str, Any]:
    name = path.name  # no absolute path, because reports are shared
    if run_directory := RunDirectory.from_checkpoint(path.resolve()):
        name = f"{run_directory.path.name}/checkpoints/{path.name}"
        if "started_from" not in checkpoint:  # before format version 3, only run.json had it
            checkpoint["started_from"] = run_directory.read_origin_digest()
    return {"checkpoint": name, "step": checkpoint["global_step"]} | describe_run(checkpoint, model, data)
