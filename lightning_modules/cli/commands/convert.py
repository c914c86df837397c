"""The `convert` command."""

from pathlib import Path

from lightning_modules.checkpointing.slim import write_slim_checkpoint
from lightning_modules.cli.parser import parse_function_arguments
from lightning_modules.conversion.reading import read_reference_weights
from lightning_modules.training.file_names import require_unused_path


def run_command(arguments: list[str]) -> None:
    """Parse the options of `convert_weights`, and call it."""
    convert_weights(**parse_function_arguments("convert", convert_weights, arguments))


def convert_weights(input: str, output: str) -> None:
    """Write the weights of a reference implementation as a slim checkpoint.

    Args:
        input: The gen_*.pt of FUNIT, UNIT or MUNIT, the .pth of BeautyGAN or CycleGAN, or STGAN's directory.
        output: The new checkpoint.
    """
    output_path = require_unused_path(output)
    model, preprocessing = read_reference_weights(Path(input).expanduser())
    write_slim_checkpoint(model, {"global_step": 0, "preprocessing": preprocessing}, output_path)
    print(f"Wrote {type(model).__name__} to {output_path}.")
