"""The `validate` command."""

from lightning_modules.cli.commands.test import run_scoring_command


def run_command(arguments: list[str]) -> None:
    """Score a checkpoint on the validation split."""
    run_scoring_command("validate", "val", arguments)
