"""The `fit` command."""

from lightning_modules.cli.parser import prepare_config_parser
from lightning_modules.experiments.config.loading import parse_training_config
from lightning_modules.experiments.config.run_config import RunConfig
from lightning_modules.experiments.fitting import fit


def run_command(arguments: list[str]) -> int:
    """Start or resume a run, and return the exit code."""
    return fit(parse_arguments(arguments)).exit_code


def parse_arguments(arguments: list[str]) -> RunConfig:
    """Parse the command's arguments."""
    parser, sources = prepare_config_parser("fit", arguments)
    config, _ = parse_training_config(parser, sources)
    return config
