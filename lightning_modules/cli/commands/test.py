"""The `test` command."""

from typing import Literal

from lightning_modules.cli.parser import prepare_config_parser
from lightning_modules.experiments.config.loading import parse_scoring_config
from lightning_modules.experiments.scoring import score_checkpoint


def run_command(arguments: list[str]) -> None:
    """Score a checkpoint on the test split."""
    run_scoring_command("test", "test", arguments)


def run_scoring_command(command: str, split: Literal["val", "test"], arguments: list[str]) -> None:
    """Run `test` or `validate`, which have the same options."""
    parser, sources = prepare_config_parser(command, arguments)
    parser.add_argument("--output", type=str | None, help="The report's directory. By default, the run directory.")
    parser.add_argument("--save_images", type=str | None, help="A new directory for the cases and the outputs.")
    parser.add_argument("--outputs", type=str | None, help="Score this directory's images for the saved cases instead.")
    config, options = parse_scoring_config(parser, sources)
    score_checkpoint(
        config,
        split,
        report_directory=options.output,
        save_images_directory=options.save_images,
        outputs_directory=options.outputs,
    )
