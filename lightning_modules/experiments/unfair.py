"""FUNIT's Unfair-K baseline: one two-domain run for each unseen class, scored together."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from datamodules.two_domains import UnfairK
from lightning_modules.checkpointing.io import read_checkpoint
from lightning_modules.checkpointing.loading import restore_model
from lightning_modules.checkpointing.provenance import restore_trained_on
from lightning_modules.errors import UsageError
from lightning_modules.evaluation.options import Evaluation
from lightning_modules.evaluation.reporting.files import check_report_path
from lightning_modules.experiments.config.run_config import RunConfig
from lightning_modules.experiments.experiment import build_experiment
from lightning_modules.experiments.fitting import fit
from lightning_modules.experiments.run_directory import RunDirectory
from lightning_modules.experiments.scoring import REPORT_NAMES, describe_run, publish_report
from lightning_modules.experiments.trainer import resolve_device
from lightning_modules.tasks.two_domain.unfair import UnfairEvaluator

log = logging.getLogger(__name__)


def run_unfair_baseline(config: RunConfig, classes: Sequence[str] | None = None) -> int:
    """Start or resume a run for each class in turn, and then score the runs as one model.

    Args:
        config: A two-domain model on UnfairK. Its `trainer.default_root_dir` receives the runs and the report.
        classes: The target classes. By default, all unseen classes.

    Returns:
        The exit code: that of the interrupted run, or else 0.

    Raises:
        UsageError: If `config` has other data, no directory, several devices, or an option for a single run.
    """
    _check_config(config)
    experiment = build_experiment(config)
    data = experiment.data
    if not isinstance(data, UnfairK):
        raise UsageError("unfair needs datamodules.UnfairK. Add --config configs/overlays/unfair.yaml.")
    class_names = [data.check_target_class(name) for name in classes or data.class_data.unseen_classes]
    root = Path(config.trainer["default_root_dir"]).expanduser()
    check_report_path(root / REPORT_NAMES["test"])

    for number, name in enumerate(class_names, 1):
        log.info(f"Class {number} of {len(class_names)}: {name}.")
        result = fit(
            config.with_data_options(target_class=name).with_trainer_options(default_root_dir=str(root / name))
        )
        if result.interrupted:
            return result.exit_code
    _score_runs(root, class_names, data, experiment.evaluation, config.trainer["accelerator"])
    return 0


def _check_config(config: RunConfig) -> None:
    if not config.trainer["default_root_dir"]:
        raise UsageError("unfair needs --trainer.default_root_dir, which receives a run for each class.")
    has_target_class = config.sources.overrides.has_option("data.target_class")
    if config.sources.ckpt_path or has_target_class or config.trainer["fast_dev_run"]:
        raise UsageError("--ckpt_path, --data.target_class and --trainer.fast_dev_run are for one run. Use `fit`.")
    devices = config.trainer["devices"]
    is_one_device = devices == 1 or (isinstance(devices, list) and len(devices) == 1)
    if not is_one_device:
        raise UsageError(
            f"unfair trains on one device, and trainer.devices is {devices}. "
            "Start one command for each device, with different --classes."
        )


def _score_runs(root: Path, class_names: list[str], data: UnfairK, evaluation: Evaluation, accelerator: object) -> None:
    models: dict[str, Any] = {}
    steps = []
    for name in class_names:
        path = RunDirectory(root / name).checkpoints.last
        checkpoint = read_checkpoint(path)
        model = restore_model(checkpoint, path)
        for module_name in dict(model.named_children()).keys() - set(model.inference_modules):
            delattr(model, module_name)  # thirty models must fit in memory
        model.trained_on = restore_trained_on(checkpoint, None)
        models[name] = model.to(resolve_device(accelerator))
        steps.append(checkpoint["global_step"])
    report = UnfairEvaluator(models, data.class_data, evaluation).run()
    facts = {"checkpoint": f"{root.resolve().name}/*/checkpoints/last.ckpt", "step": min(steps)}
    publish_report(report, data, facts | describe_run(checkpoint, model, data), root / REPORT_NAMES["test"])
