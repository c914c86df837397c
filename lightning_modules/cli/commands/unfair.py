"""The `unfair` command."""

from lightning_modules.cli.parser import prepare_config_parser
from lightning_modules.experiments.config.loading import parse_training_config
from lightning_modules.experiments.unfair import run_unfair_baseline


def run_command(arguments: list[str]) -> int:
    """Train and score FUNIT's Unfair-K baseline, and return the exit code."""
    parser, sources = prepare_config_parser("unfair", arguments)
    parser.add_argument("--classes", type=list[str] | None, help="The target classes. By default, all.")
    config, options = parse_training_config(parser, sources)
    return run_unfair_baseline(config, options.classes)
