"""Constructor options, recorded as serializable data that a checkpoint can store."""

import inspect
from pathlib import PurePath
from typing import Any, ClassVar, Self

import numpy as np
from lightning.pytorch.core.mixins import HyperparametersMixin


class Configurable(HyperparametersMixin):
    """A model or data module that can be reconstructed from its `hparams`."""

    # Neither group of options affects what a run learns.
    path_options: ClassVar[tuple[str, ...]] = ()  # paths, whose files may move
    runtime_options: ClassVar[tuple[str, ...]] = ()  # any others, such as num_workers
    _arguments: dict[str, Any]  # of the outermost constructor, defaults included

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        self = super().__new__(cls)
        parameters = list(inspect.signature(cls.__init__).parameters.values())[1:]
        positional_names = [
            parameter.name for parameter in parameters if parameter.kind is parameter.POSITIONAL_OR_KEYWORD
        ]
        defaults = {
            parameter.name: parameter.default for parameter in parameters if parameter.default is not parameter.empty
        }
        self._arguments = defaults | dict(zip(positional_names, args, strict=False)) | kwargs
        return self

    @property
    def accepted_options(self) -> list[str]:
        """The names in `hparams` that the outermost constructor received. It may hard-code the others for its base."""
        return list(self._arguments)

    def record_options(self) -> None:
        """Store the constructor's original arguments in `hparams`, in serializable form.

        Call it after `save_hyperparameters`, which stores objects as they are, and stores the new value of an
        argument that a constructor has reassigned.
        """
        options = {**self.hparams, **self._arguments}
        self.hparams.update({name: to_serializable(value) for name, value in options.items()})
        self._arguments = dict.fromkeys(self._arguments)


def to_serializable(value: object) -> Any:
    """Convert `value` recursively to types that load with `weights_only=True`.

    Any other object, such as an optimizer class, becomes `{"class_path": its name}`. No loader imports that name.
    """
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, list):
        return [to_serializable(item) for item in value]
    if isinstance(value, tuple):
        return tuple(to_serializable(item) for item in value)
    if isinstance(value, dict):
        return {key: to_serializable(item) for key, item in value.items()}
    if isinstance(value, PurePath):
        return str(value)
    return {"class_path": getattr(value, "__qualname__", None) or repr(value)}


def contains_class_path(value: object) -> bool:
    """Return whether `value` has a "class_path" key at any depth, which a parser would import."""
    if isinstance(value, dict):
        return "class_path" in value or any(map(contains_class_path, value.values()))
    return isinstance(value, list | tuple) and any(map(contains_class_path, value))


def get_option_defaults(cls: type) -> dict[str, Any]:
    """Return the default of each constructor parameter of `cls` and its bases, by name."""
    return {name: parameter.default for name, parameter in get_option_parameters(cls).items()}


def get_option_parameters(cls: type) -> dict[str, inspect.Parameter]:
    """Return the named constructor parameters of `cls` and its bases. A subclass's parameter overrides its base's."""
    parameters = {}
    for base in reversed(cls.__mro__):
        if "__init__" not in vars(base):
            continue
        for parameter in list(inspect.signature(vars(base)["__init__"]).parameters.values())[1:]:
            if parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                parameters[parameter.name] = parameter
    return parameters
