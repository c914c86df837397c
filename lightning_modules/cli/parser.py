"""The commands' parsers."""

from collections.abc import Callable
from typing import Any

from lightning_modules.cli.arguments import IMPORT_HELP, scan_arguments
from lightning_modules.cli.help import build_page, format_page
from lightning_modules.cli.main import COMMANDS, PROGRAM
from lightning_modules.experiments.config.parser import OptionParser
from lightning_modules.experiments.config.sources import ConfigSources, read_sources

CLASS_HELP = "--model.help FUNIT and --data.help AnimalFaces list a class's options."


class CommandParser(OptionParser):
    """An OptionParser with a short `--help`."""

    def format_help(self, formatter: object = None) -> str:
        return format_page(build_page(self, self.command))


def create_parser(command: str, epilog: str | None = None) -> CommandParser:
    """Return a parser for `command`, without options."""
    return CommandParser(command=command, prog=f"{PROGRAM} {command}", description=COMMANDS[command], epilog=epilog)


def prepare_config_parser(command: str, arguments: list[str]) -> tuple[CommandParser, ConfigSources]:
    """Return a parser with the options of `fit`, to which `command` may add its own, and the sources to parse."""
    scanned = scan_arguments(arguments, takes_config=True)
    sources = read_sources(scanned.config_names, scanned.ckpt_path, scanned.overrides, scanned.imports)
    parser = create_parser(command, f"{CLASS_HELP}\n{IMPORT_HELP}")
    parser.add_run_options()
    return parser, sources


def create_function_parser(command: str, function: Callable[..., object]) -> CommandParser:
    """Return a parser whose options are the parameters of `function`, with the help in its docstring."""
    parser = create_parser(command, IMPORT_HELP)
    parser.add_function_arguments(function, as_group=False)
    return parser


def parse_function_arguments(command: str, function: Callable[..., object], arguments: list[str]) -> dict[str, Any]:
    """Parse a command line into the keyword arguments of `function`."""
    overrides = scan_arguments(arguments, takes_config=False).overrides
    return create_function_parser(command, function).parse_args(overrides.to_arguments()).as_dict()
