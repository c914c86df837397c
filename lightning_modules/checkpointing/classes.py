"""Resolving the class names in a checkpoint. A name only selects among classes that are already imported."""

import re
from importlib import import_module

import datamodules
from lightning_modules.errors import RunError

PROJECT_PACKAGES = ("lightning_modules.", "datamodules.")
MODELS_PACKAGE = "lightning_modules"  # imported dynamically, because the models are layers above this package


def find_subclasses[T](base: type[T]) -> list[type[T]]:
    """Return every imported subclass of `base`, depth first, after importing this project's models."""
    package = import_module(MODELS_PACKAGE)
    for name in package.__all__:  # the package imports each model on first access
        getattr(package, name)
    return [cls for child in base.__subclasses__() for cls in (child, *find_subclasses(child))]


def get_class_name(cls: type) -> str:
    """Return the name of `cls` for reports and checkpoints.

    A user's class that has the same name as one of this project's is qualified with its module.
    """
    is_reserved = cls.__name__ in (*import_module(MODELS_PACKAGE).__all__, *datamodules.__all__)
    if is_reserved and not _is_project_module(cls.__module__):
        return f"{cls.__module__}.{cls.__name__}"
    return cls.__name__


def find_class[T](name: str, module: str | None, base: type[T], source: object) -> type[T]:
    """Return the imported subclass of `base` that a checkpoint names.

    Args:
        name: The stored result of `get_class_name`.
        module: The stored module, or None in format version 1. A user's class may have moved to another module, but
            never into this project or out of it.
        base: The base class to search.
        source: The checkpoint's path, for the error message.

    Raises:
        RunError: If no such class is imported.
    """
    candidates = [cls for cls in find_subclasses(base) if cls.__name__ == name.rpartition(".")[2]]
    if module is not None:
        candidates = [cls for cls in candidates if _is_project_module(cls.__module__) == _is_project_module(module)]
    if not candidates:
        import_name = module if module and re.fullmatch(r"(?!__main__)[\w.]+", module) else "MODULE"
        raise RunError(
            f"{source} was saved from the class {name}, which is not part of this project.\n"
            f"If you trust its code, add --import {import_name}; in Python, import it first."
        )
    # Ties go to the latest definition, because a notebook redefines a class each time that its cell runs.
    return max(reversed(candidates), key=lambda cls: (cls.__module__ == module, _is_project_module(cls.__module__)))


def _is_project_module(module: str) -> bool:
    return module.startswith(PROJECT_PACKAGES)
