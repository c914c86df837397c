"""The first pass over the arguments, for the options that determine which other options exist.

`--import` is the only way, besides a config's class_path, in which a command runs a user's own code.
"""

import argparse
import sys
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

from lightning_modules.errors import UsageError
from lightning_modules.experiments.config.sources import Overrides

IMPORT_HELP = (
    "--import MODULE imports your own models, tasks and data modules: a name such as my_paper, or its .py file."
)


class ScannedArguments(NamedTuple):
    """The values of `--import`, `--config` and `--ckpt_path`, and all other arguments."""

    imports: list[str]
    config_names: list[str]
    ckpt_path: str | None
    overrides: Overrides


def scan_arguments(arguments: list[str], takes_config: bool) -> ScannedArguments:
    """Separate the options that must be known before parsing, and import the modules of `--import`.

    Args:
        arguments: The command line, without the command.
        takes_config: Whether the command parses a run's config. If not, only `--import` is separated.

    Raises:
        UsageError: If one of these options has no value, or a module cannot be imported.
    """
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    parser.set_defaults(config=[], ckpt_path=None)
    parser.add_argument("--import", dest="imports", action="append", default=[])
    if takes_config:
        parser.add_argument("-c", "--config", action="append")
        parser.add_argument("--ckpt_path")
    try:
        values, other_arguments = parser.parse_known_args(arguments)
    except argparse.ArgumentError as error:
        raise UsageError(error) from None
    for name in values.imports:
        _import_user_module(name)
    return ScannedArguments(values.imports, values.config, values.ckpt_path, Overrides.from_arguments(other_arguments))


def _import_user_module(name: str) -> None:
    if name.endswith(".py"):
        path = Path(name).expanduser().resolve()
        sys.path.insert(0, str(path.parent))
        name = path.stem
    try:
        import_module(name)
    except ImportError as error:
        raise UsageError(f"{name} cannot be imported from {Path.cwd()} or the installed packages: {error}.") from error
