"""The unparsed inputs of a config: files, a checkpoint's path and overrides."""

import json
import re
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path, PurePath
from typing import Any, NamedTuple, Self

import yaml

from datamodules.utils.errors import format_suggestion
from lightning_modules.checkpointing.hub import is_hub_uri
from lightning_modules.checkpointing.io import resolve_checkpoint_path
from lightning_modules.checkpointing.migration import migrate_config
from lightning_modules.errors import UsageError
from lightning_modules.experiments.config.validation import reject_url

ConfigDict = dict[str, Any]  # a config file's contents

PROJECT_ROOT = Path(__file__).parents[3]  # holds configs/, in a checkout and in site-packages alike


class Override(NamedTuple):
    """One option, as the command-line arguments that set it: ("--data.root=DIR",) or ("--data.root", "DIR")."""

    arguments: tuple[str, ...]

    @property
    def name(self) -> str:
        """The option's name, such as "data.root"; empty for arguments that precede any long option."""
        flag = self.arguments[0].partition("=")[0]
        return flag.removeprefix("--") if flag.startswith("--") else ""

    @property
    def value(self) -> str | None:
        """The text of the option's first value, if it has one."""
        _, separator, text = self.arguments[0].partition("=")
        return text if separator else next(iter(self.arguments[1:]), None)


@dataclass(frozen=True)
class Overrides:
    """Options that take precedence over config files, in order."""

    items: tuple[Override, ...] = ()

    @classmethod
    def from_arguments(cls, arguments: Iterable[str]) -> Self:
        """Group command-line arguments by the long option that they follow."""
        groups: list[list[str]] = []
        for argument in arguments:
            if argument.startswith("--") or not groups:
                groups.append([])
            groups[-1].append(argument)
        return cls(tuple(Override(tuple(group)) for group in groups))

    @classmethod
    def from_mapping(cls, values: Mapping[str, Any]) -> Self:
        """Convert values by option name, such as {"trainer.max_steps": 100}. Each is a path or JSON-serializable."""
        texts = {
            name: value if isinstance(value, str | PurePath) else json.dumps(value, default=str)
            for name, value in values.items()
        }
        return cls.from_arguments(f"--{name}={text}" for name, text in texts.items())

    def to_arguments(self, exclude: Collection[str] = ()) -> list[str]:
        """Return the command-line arguments, without those of the options named in `exclude`."""
        return [argument for item in self.items if item.name not in exclude for argument in item.arguments]

    def has_option(self, name: str) -> bool:
        """Return whether the option `name`, such as "data.root", or any option below it is set."""
        pattern = re.escape(name).replace(r"\.", r"\.(init_args\.)?", 1) + r"\b"
        return any(re.match(pattern, item.name) for item in self.items)

    def get_values(self, *names: str) -> list[str]:
        """Return the text of each value that is given for any of `names`, in order."""
        return [item.value for item in self.items if item.name in names and item.value is not None]


class ConfigFile(NamedTuple):
    path: Path
    contents: ConfigDict


@dataclass(frozen=True)
class ConfigSources:
    """What a RunConfig is parsed from.

    Attributes:
        files: The config files. Later ones take precedence.
        ckpt_path: The checkpoint to resume from, branch from or score.
        overrides: All other options.
        imports: The values of `--import`, which are already imported. A subprocess needs them again.
        hub_uri: The hf://USER/REPO that `ckpt_path` was downloaded from, if any.
    """

    files: tuple[ConfigFile, ...]
    ckpt_path: Path | None
    overrides: Overrides
    imports: tuple[str, ...] = ()
    hub_uri: str | None = None

    def to_arguments(self, exclude: Collection[str] = ()) -> list[str]:
        """Return a command line with these sources, without the overrides named in `exclude`."""
        arguments = [f"--import={name}" for name in self.imports]
        arguments += [f"--config={file.path}" for file in self.files]
        if self.ckpt_path:
            arguments.append(f"--ckpt_path={self.hub_uri or self.ckpt_path}")
        return arguments + self.overrides.to_arguments(exclude)


def read_sources(
    config_names: Iterable[str | Path],
    ckpt_path: str | Path | None,
    overrides: Overrides,
    imports: Iterable[str] = (),
) -> ConfigSources:
    """Read the config files, and import the modules of their model and data classes, which define options.

    Raises:
        UsageError: If a file is missing or is not a YAML mapping, or `ckpt_path` is a URL other than hf://.
    """
    paths = [_find_config_file(str(name)) for name in config_names]
    files = tuple(ConfigFile(path, _read_config_file(path)) for path in paths)
    reject_url("ckpt_path", ckpt_path)
    checkpoint_path = None if ckpt_path is None or ckpt_path == "null" else resolve_checkpoint_path(ckpt_path)
    hub_uri = str(ckpt_path) if is_hub_uri(ckpt_path) else None
    return ConfigSources(files, checkpoint_path, overrides, tuple(imports), hub_uri)


def _find_config_file(name: str) -> Path:
    """Return the file `name`, or else the shipped config of that name."""
    for path in (Path(name).expanduser(), PROJECT_ROOT / name):
        if path.is_file():
            return path
    shipped_names = [path.relative_to(PROJECT_ROOT).as_posix() for path in (PROJECT_ROOT / "configs").rglob("*.yaml")]
    raise UsageError(f"the config file {name} does not exist.{format_suggestion(name, shipped_names)}")


def _read_config_file(path: Path) -> ConfigDict:
    try:
        config = yaml.safe_load(path.read_bytes()) or {}
    except yaml.YAMLError as error:
        raise UsageError(f"{path} is not valid YAML: {error}") from error
    if not isinstance(config, dict):
        raise UsageError(f"{path} must be a mapping of options, such as `model:` and `data:`.")
    for section in ("model", "data", "trainer", "evaluation"):
        value = config.get(section)
        if isinstance(value, str) and (path.parent / value).is_file():  # a section in a file of its own
            config[section] = _read_config_file(path.parent / value)
    for section in ("model", "data"):
        with suppress(ImportError, ValueError, KeyError, TypeError, AttributeError):  # the parser reports these
            import_module(config[section]["class_path"].rpartition(".")[0])
    return migrate_config(config)
