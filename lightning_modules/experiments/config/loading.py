"""Parsing a config's sources, once, into a RunConfig."""

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from jsonargparse import Namespace

from lightning_modules.checkpointing.arguments import get_model_spec
from lightning_modules.checkpointing.io import read_checkpoint
from lightning_modules.errors import UsageError
from lightning_modules.experiments.config.class_selection import (
    SECTION_BASES,
    apply_selected_class,
    find_selected_class_path,
    list_linked_options,
    resolve_class,
)
from lightning_modules.experiments.config.parser import OptionParser, create_run_parser
from lightning_modules.experiments.config.run_config import RunConfig
from lightning_modules.experiments.config.sources import ConfigDict, ConfigSources, Overrides, read_sources
from lightning_modules.experiments.config.stored import (
    extract_config,
    extract_resume_config,
    read_training_checkpoint,
    select_model_arguments,
)
from lightning_modules.experiments.config.validation import check_trainer_options
from lightning_modules.training.gan import GAN
from lightning_modules.training.precision import check_precision

PRECISION_ALIASES = {"32": "32-true", "64": "64-true", "bf16": "bf16-mixed"}
CHECKPOINT_HINT = "--ckpt_path, such as RUN/checkpoints/last.ckpt"
# Arguments that are worth parsing without any config: a request for help, or a model
STANDALONE_ARGUMENT_PATTERN = re.compile(r"-h|--model|--([\w.]+\.)?help")


def load_config(files: str | Path | Sequence[str | Path] = (), overrides: Mapping[str, Any] | None = None) -> RunConfig:
    """Return the config that the `fit` command parses from the same files and options.

    Args:
        files: One or more YAML files, like `--config`. Later ones take precedence.
        overrides: Values by option name, such as {"data.root": "DIR", "trainer.max_steps": 100}. They take precedence
            over the files. With "ckpt_path" and no files, the checkpoint supplies the other options.

    Raises:
        UsageError: If a file or an option is invalid.
        RunError: If the checkpoint cannot be read, or the precision is not supported.
    """
    values = dict(overrides or {})
    ckpt_path = values.pop("ckpt_path", None)
    config_names = [files] if isinstance(files, str | Path) else files
    sources = read_sources(config_names, ckpt_path, Overrides.from_mapping(values))
    config, _ = parse_training_config(create_run_parser(), sources)
    return config


def parse_training_config(parser: OptionParser, sources: ConfigSources) -> tuple[RunConfig, Namespace]:
    """Parse the options of a run. Without config files, they come from the checkpoint at `sources.ckpt_path`.

    Args:
        parser: A parser with the run options, and any of a command's own.
        sources: What to parse.

    Returns:
        The config, and all parsed values, among which a command finds its own options.
    """
    configs = [file.contents for file in sources.files]
    checkpoint = read_training_checkpoint(sources, verify=True)
    if sources.ckpt_path and checkpoint and not configs:
        configs = [extract_resume_config(checkpoint, sources.ckpt_path)]
    return _parse_config(parser, sources, configs, "--config, such as configs/funit.yaml")


def parse_scoring_config(parser: OptionParser, sources: ConfigSources) -> tuple[RunConfig, Namespace]:
    """Like `parse_training_config`, but the model is always the checkpoint's.

    Config files, including a run's config.yaml, change only the data, the scoring, and the model's paths and objects.
    """
    path = sources.ckpt_path
    if path is None:
        return _parse_config(parser, sources, [], CHECKPOINT_HINT)
    checkpoint = read_checkpoint(path)
    if "data" not in checkpoint and not sources.files:
        raise UsageError(f"{path} does not record its training data. Add a --config.")
    stored_config = extract_config(checkpoint, path)
    model_class, _ = get_model_spec(checkpoint, GAN, path)
    stored_config["model"]["init_args"] |= select_model_arguments(sources, checkpoint, model_class)
    configs = [{key: value for key, value in file.contents.items() if key != "model"} for file in sources.files]
    return _parse_config(parser, sources, [stored_config, *configs], CHECKPOINT_HINT)


def _parse_config(
    parser: OptionParser, sources: ConfigSources, configs: list[ConfigDict], missing_input_hint: str
) -> tuple[RunConfig, Namespace]:
    """Parse `configs` in order, and then `sources.overrides`."""
    arguments = sources.overrides.to_arguments()
    if not configs and not any(map(STANDALONE_ARGUMENT_PATTERN.match, arguments)):
        raise UsageError(f"{parser.command} needs {missing_input_hint}.")
    _reject_linked_options(sources)
    selected_classes = {}
    for section in SECTION_BASES:
        class_path = find_selected_class_path(section, configs, sources.overrides)
        configs = apply_selected_class(section, class_path, configs)
        selected_classes[section] = resolve_class(section, class_path)
    parser.selected_classes = selected_classes
    values = parser.parse_args([f"--config={json.dumps(config, default=str)}" for config in configs] + arguments)
    if values.ckpt_path:
        raise UsageError("give --ckpt_path on the command line, not in a config file.")
    check_trainer_options(values.trainer)
    precision = values.trainer.precision
    if precision is not None:
        values.trainer.precision = PRECISION_ALIASES.get(str(precision), precision)
        check_precision(values.trainer.precision)
    return RunConfig.from_namespace(values, sources), values


def _reject_linked_options(sources: ConfigSources) -> None:
    sections = [file.contents.get("model") for file in sources.files]
    names_in_files = [section.get("init_args", section) for section in sections if isinstance(section, dict)]
    for name in list_linked_options():
        if sources.overrides.has_option(f"model.{name}") or any(name in names for names in names_in_files):
            raise UsageError(f"model.{name} is derived from the data, and cannot be set. See --data.help.")
