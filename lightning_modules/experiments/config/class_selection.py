"""Selecting the model and data module classes, when several configs and overrides name one."""

from contextlib import suppress
from pydoc import ErrorDuringImport, locate
from typing import Any

import yaml
from jsonargparse import ArgumentParser

from datamodules.base import StreamDataModule
from datamodules.utils.options import Configurable
from lightning_modules.checkpointing.classes import find_subclasses
from lightning_modules.experiments.config.sources import ConfigDict, Overrides
from lightning_modules.training.gan import GAN

SECTION_BASES: dict[str, type[Configurable]] = {"model": GAN, "data": StreamDataModule}


def find_selected_class_path(section: str, configs: list[ConfigDict], overrides: Overrides) -> str | None:
    """Return the last class path that `configs` and then `overrides` give for `section`."""
    values = [config.get(section) for config in configs]
    for text in overrides.get_values(section, f"{section}.class_path"):
        with suppress(yaml.YAMLError):  # the parser reports it
            values.append(yaml.safe_load(text))
    return next(filter(None, map(_get_class_path, reversed(values))), None)


def resolve_class(section: str, class_path: str | None) -> type | None:
    """Return the class of an import path or a bare name, or None if the parser will reject it."""
    if class_path and "." in class_path:
        with suppress(ErrorDuringImport):
            located = locate(class_path)
            return located if isinstance(located, type) else None
    return next((cls for cls in find_subclasses(SECTION_BASES[section]) if cls.__name__ == class_path), None)


def get_accepted_options(cls: type) -> list[str]:
    """Return the names of the options that a class takes, with those that it passes on to its bases."""
    return ArgumentParser().add_class_arguments(cls, fail_untyped=False)


def list_linked_options() -> set[str]:
    """Return the names of the model arguments that any imported data module provides, such as `image_size`."""
    return {name for cls in find_subclasses(StreamDataModule) for name in cls.model_options}


def apply_selected_class(section: str, class_path: str | None, configs: list[ConfigDict]) -> list[ConfigDict]:
    """Return `configs` with the selected class in each, and without the options that only a replaced class takes.

    jsonargparse drops all earlier options when a class path changes, even if only in its spelling.
    """
    result = []
    for config in configs:
        own_class_path = _get_class_path(config.get(section))
        is_replaced = own_class_path not in (None, class_path)
        selected_class = resolve_class(section, class_path) if is_replaced else None
        if selected_class:
            options = config[section].get("init_args") if isinstance(config[section], dict) else None
            if resolve_class(section, own_class_path) is not selected_class:
                accepted_names = get_accepted_options(selected_class)
                options = {name: value for name, value in (options or {}).items() if name in accepted_names}
            config = config | {section: {"class_path": class_path, "init_args": options or {}}}
        result.append(config)
    return result


def _get_class_path(value: Any) -> str | None:
    class_path = value.get("class_path") if isinstance(value, dict) else value
    return class_path if isinstance(class_path, str) else None
