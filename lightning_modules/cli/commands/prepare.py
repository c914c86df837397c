"""The `prepare` command."""

from datamodules.downloads.catalog import DOWNLOADS
from lightning_modules.cli.parser import prepare_config_parser
from lightning_modules.experiments.config.loading import parse_training_config
from lightning_modules.experiments.preparation import prepare_inputs


def run_command(arguments: list[str]) -> None:
    """Prepare the data and weights of a run. This accepts any command line that `fit` does."""
    parser, sources = prepare_config_parser("prepare", arguments)
    parser.add_argument("--output", type=str | None, help="The preview's directory. By default the run's, or runs/.")
    parser.add_argument("--download", type=str | None, help=f"Fetch into data.root one of: {', '.join(DOWNLOADS)}.")
    parser.add_argument(
        "--write_manifest", type=str | None, help="Write the images and labels to a new .csv, .jsonl or .parquet file."
    )
    config, options = parse_training_config(parser, sources)
    prepare_inputs(config, options.output, options.download, options.write_manifest)
