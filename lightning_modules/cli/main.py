"""Dispatching to a command. This module imports nothing slow, so that `--help` is immediate."""

import atexit
import gc
import os
import sys
from difflib import get_close_matches
from functools import cache
from importlib import import_module
from types import ModuleType

from lightning_modules.cli.help import format_page, read_stored_page

PROGRAM = "python -m lightning_modules"
# Each has a module in commands/, with a function `run_command(arguments)` that returns an exit code or None.
COMMANDS = {
    "demo": "Generate synthetic data, train three small models on it and score them, in minutes on a CPU.",
    "prepare": "Check and cache a data set, and fetch pretrained weights.",
    "fit": "Train a model. Repeat the command to resume its run.",
    "unfair": "Run FUNIT's Unfair-K baseline: a two-domain model for each unseen class.",
    "validate": "Score a checkpoint on the validation split, for choosing between runs.",
    "test": "Score a checkpoint on the test split, and write a report with sample images.",
    "compare": "Compare several runs in a table and a figure.",
    "predict": "Translate an image, or a directory of images.",
    "serve": "Try a model on a local web page.",
    "export": "Write a model as safetensors with a model card, as ONNX, or as a slim checkpoint.",
    "convert": "Convert the weights that a paper's authors released to a checkpoint.",
    "benchmark": "Time the training step of a config, and compare it with eager fp32.",
}
COMMAND_LIST = "\n".join(f"  {name:<11}{description}" for name, description in COMMANDS.items())
HELP = f"""usage: {PROGRAM} COMMAND [OPTIONS]

Train, score and use image-translation GANs.

{COMMAND_LIST}

Example: {PROGRAM} fit --config configs/funit.yaml --data.root DIR
COMMAND --help lists a command's options."""


def main(arguments: list[str]) -> int:
    """Run the command line `arguments`, which start with the command's name, and return the exit code."""
    if not arguments:
        print(HELP, file=sys.stderr)
        return 2
    command, *command_arguments = arguments
    if command in ("-h", "--help"):
        print(HELP)
        return 0
    if command not in COMMANDS:
        matches = get_close_matches(command, COMMANDS, n=1)
        suggestion = f" Did you mean {matches[0]}?" if matches else ""
        print(f"Error: there is no command {command}.{suggestion}\nCommands: {', '.join(COMMANDS)}.", file=sys.stderr)
        return 2
    if command_arguments in (["-h"], ["--help"]):
        print(format_page(read_stored_page(command)), end="")
        return 0
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # PyTorch's huge pages: page faults can outlast the arithmetic
    try:
        messages = _import_frozen("lightning_modules.cli.messages")
        module_name = f"lightning_modules.cli.commands.{command}"
        return messages.run_with_error_reporting(lambda: _import_frozen(module_name).run_command(command_arguments))
    except KeyboardInterrupt:
        return 130


@cache
def _import_frozen(module_name: str) -> ModuleType:
    """Import a module, and exempt its objects from garbage collection, which takes a fifth of the import time."""
    atexit.register(gc.unfreeze)  # otherwise Triton's bindings report leaks at exit
    gc.disable()
    try:
        return import_module(module_name)
    finally:
        gc.freeze()
        gc.enable()
