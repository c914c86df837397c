"""Formatting `--help`. jsonargparse's own has hundreds of lines, and lists Trainer options that `fit` rejects."""

import argparse
import json
import shutil
import textwrap
from fnmatch import fnmatch
from pathlib import Path
from typing import TypedDict

# Building a command's parser imports PyTorch, which takes seconds. `UPDATE_HELP=1 pytest -k stored_help` writes this.
STORED_PAGES_FILE = Path(__file__).with_name("help_pages.json")
NAME_COLUMN_WIDTH = 35
MAX_LINE_WIDTH = 120

# For options that a parser has only once it knows the data's class, and for Lightning's, in this project's terms
HELP_OVERRIDES = {
    "data.root": "The data set's directory.",
    "data.manifest": "A CSV, JSON Lines or Parquet file with a row for each image, instead of detecting a layout.",
    "data.batch_size": "The total over all devices.",
    "trainer.default_root_dir": "The run directory. By default one under runs/, named after the options.",
    "trainer.max_steps": "The step to train to. Raise it to train a finished run further.",
    "trainer.max_time": "A limit over all of the run's jobs, as DD:HH:MM:SS.",
    "trainer.val_check_interval": "Steps between validations.",
    "trainer.log_every_n_steps": "Steps between rows of metrics.csv.",
    "trainer.accelerator": "cpu, cuda or mps. By default, a GPU if there is one.",
    "trainer.devices": "How many GPUs to use on each node, or which, as in [0,2].",
    "trainer.num_nodes": "How many nodes the job has.",
    "trainer.precision": "32-true, bf16-mixed or 64-true. By default, bf16-mixed where the hardware has it.",
    "trainer.logger": "false turns W&B off, and a logger's class replaces it.",
    "print_config": "Print every option's value, and exit.",
}
TRAINING_PATTERNS = (
    "seed_everything",
    "data.root",
    "data.manifest",
    "data.batch_size",
    "trainer.*",
    "checkpoints.*",
    "wandb.*",
    "print_config",
)
SCORING_PATTERNS = ("ckpt_path", "data.root", "trainer.accelerator", "trainer.devices", "evaluation.*")
# These commands accept all options of `fit`. Each lists those that it uses, besides --config and its own options.
PATTERNS_BY_COMMAND = {
    "fit": ("ckpt_path", "init_from", *TRAINING_PATTERNS),
    "unfair": TRAINING_PATTERNS,
    "prepare": ("data.root", "data.manifest"),
    "benchmark": ("data.root", "data.batch_size", "trainer.devices", "trainer.precision"),
    "validate": SCORING_PATTERNS,
    "test": SCORING_PATTERNS,
}
RUN_OPTION_NAMES = {*PATTERNS_BY_COMMAND["fit"], "trainer", "data", "model", "evaluation", "checkpoints", "wandb"}


class HelpPage(TypedDict):
    """A help text before line wrapping. `options` has each one's description."""

    usage: str | None
    description: str | None
    options: dict[str, str]
    epilog: str | None


def read_stored_page(command: str) -> HelpPage:
    """Return what `build_page` gives for the parser of `command`, without building that parser."""
    return json.loads(STORED_PAGES_FILE.read_text(encoding="utf-8"))[command]


def format_page(page: HelpPage) -> str:
    """Return the page, wrapped to the terminal's width."""
    width = min(shutil.get_terminal_size((MAX_LINE_WIDTH, 0)).columns, MAX_LINE_WIDTH)
    rows = [_format_row(name, text, width) for name, text in page["options"].items()]
    return "\n\n".join(filter(None, [page["usage"], page["description"], "\n".join(rows), page["epilog"]])) + "\n"


def build_page(parser: argparse.ArgumentParser, command: str | None) -> HelpPage:
    """Return the help of `command`, or with None that of one class's options, as for `--model.help`."""
    actions = {_get_option_name(action): action for action in parser._actions if action.help != argparse.SUPPRESS}
    descriptions = {
        name: _describe_option(action) for name, action in actions.items() if name.rpartition(".")[2] != "help"
    }
    positionals = [name for name, action in actions.items() if not action.option_strings]
    if command in PATTERNS_BY_COMMAND:
        descriptions = _select_used_options(command, descriptions)
    return {
        "usage": " ".join(["usage:", parser.prog, *positionals, "[OPTIONS]"]) if command else None,
        "description": parser.description,
        "options": {name if name in positionals else f"--{name}": text for name, text in descriptions.items()},
        "epilog": parser.epilog,
    }


def _get_option_name(action: argparse.Action) -> str:
    return next((flag[2:] for flag in action.option_strings if flag.startswith("--")), action.dest.upper())


def _select_used_options(command: str, descriptions: dict[str, str]) -> dict[str, str]:
    selected = {name: text for name, text in descriptions.items() if "." not in name and name not in RUN_OPTION_NAMES}
    candidates = {name: text for name, text in descriptions.items() if not name.startswith("trainer.")} | HELP_OVERRIDES
    for pattern in PATTERNS_BY_COMMAND[command]:
        selected |= {name: text for name, text in candidates.items() if fnmatch(name, pattern)}
    return selected


def _describe_option(action: argparse.Action) -> str:
    text = (action.help or "").replace("%%", "%")
    if action.required:
        return f"{text} Required."
    default = str(action.default).lower() if isinstance(action.default, bool) else action.default
    return text if default in (None, argparse.SUPPRESS) else f"{text} Default: {default}.".lstrip()


def _format_row(name: str, text: str, width: int) -> str:
    name_column = f"  {name}  ".ljust(NAME_COLUMN_WIDTH)
    indent = " " * NAME_COLUMN_WIDTH
    row = textwrap.fill(text, width, initial_indent=name_column, subsequent_indent=indent, break_on_hyphens=False)
    return row or name_column
