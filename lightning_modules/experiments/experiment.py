"""Instantiating a RunConfig."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

from lightning import seed_everything

from datamodules.base import StreamDataModule
from datamodules.utils.errors import DataError
from datamodules.utils.options import Configurable, contains_class_path, to_serializable
from lightning_modules.errors import UsageError
from lightning_modules.evaluation.options import Evaluation
from lightning_modules.experiments.config.class_selection import list_linked_options
from lightning_modules.experiments.config.parser import create_run_parser
from lightning_modules.experiments.config.run_config import ClassConfig, RunConfig
from lightning_modules.training.data_binding import get_data_options
from lightning_modules.training.gan import GAN

# Builds a model from its class, its configured arguments and the data module
ModelFactory = Callable[[type[GAN[Any, Any]], dict[str, Any], StreamDataModule[Any]], GAN[Any, Any]]


@dataclass(frozen=True)
class Experiment:
    """A config and the objects that it describes.

    Attributes:
        trainer_options: `config.trainer`, with its callbacks, loggers and plugins instantiated.
        load_data: Returns the data module with a given `split_version`. Each version is built once.
    """

    config: RunConfig
    model: GAN[Any, Any]
    data: StreamDataModule[Any]
    evaluation: Evaluation
    trainer_options: dict[str, Any]
    load_data: Callable[[int], StreamDataModule[Any]]

    def with_split_version(self, version: int) -> Self:
        """Return a copy whose data is split as in an existing run, unless `data.split_version` is overridden."""
        is_overridden = self.config.sources.overrides.has_option("data.split_version")
        data = self.data if is_overridden else self.load_data(version)
        return replace(self, config=self.config.with_data_options(split_version=data.split_version), data=data)


def create_model(
    model_class: type[GAN[Any, Any]], arguments: dict[str, Any], data: StreamDataModule[Any]
) -> GAN[Any, Any]:
    """Return a newly initialized model, with those of the data's `model_options` that its constructor takes.

    Raises:
        UsageError: If the constructor requires an argument that only another data module provides.
    """
    arguments = arguments | get_data_options(model_class, data)
    missing_names = list_linked_options() - arguments.keys()
    for name, parameter in inspect.signature(model_class).parameters.items():
        if name in missing_names and parameter.default is parameter.empty:
            raise UsageError(f"{model_class.__name__} needs data that has {name}, and {type(data).__name__} has none.")
    return model_class(**arguments)


def build_experiment(config: RunConfig, model_factory: ModelFactory = create_model) -> Experiment:
    """Seed all random generators, and instantiate the data module and then the model.

    Raises:
        DataError: If the data set cannot be read.
        UsageError: If a class rejects one of its options.
    """
    seed_everything(config.seed_everything, workers=True, verbose=False)
    data_factory = _DataFactory(config.data)

    def instantiate_model(model_class: type[GAN[Any, Any]], **arguments: Any) -> GAN[Any, Any]:
        return model_factory(model_class, arguments, data_factory.data)

    instantiators: list[Any] = [(data_factory.instantiate_data, StreamDataModule, True), (instantiate_model, GAN, True)]
    try:
        objects = create_run_parser().instantiate(config.to_namespace(), instantiators=instantiators)
    except DataError:
        raise
    except ValueError as error:
        raise UsageError(error) from error
    objects.model.evaluation = objects.evaluation
    _record_class_options(objects.model, config.model)
    return Experiment(
        config, objects.model, data_factory.data, objects.evaluation, dict(objects.trainer), data_factory.load_data
    )


class _DataFactory:
    """Instantiates the data module for jsonargparse, and keeps its arguments to build other split versions."""

    data: StreamDataModule[Any]  # as configured

    def __init__(self, config: ClassConfig) -> None:
        self._config = config
        self._arguments: dict[str, Any] = {}
        self._data_by_split_version: dict[int, StreamDataModule[Any]] = {}

    def instantiate_data(self, data_class: type[StreamDataModule[Any]], **arguments: Any) -> StreamDataModule[Any]:
        self.data = self._create_data(data_class, arguments)
        self._arguments = arguments
        self._data_by_split_version = {self.data.split_version: self.data}
        return self.data

    def load_data(self, split_version: int) -> StreamDataModule[Any]:
        if split_version not in self._data_by_split_version:
            arguments = self._arguments | {"split_version": split_version}
            self._data_by_split_version[split_version] = self._create_data(type(self.data), arguments)
        return self._data_by_split_version[split_version]

    def _create_data(self, data_class: type[StreamDataModule[Any]], arguments: dict[str, Any]) -> StreamDataModule[Any]:
        data = data_class(**arguments)
        _record_class_options(data, self._config)
        return data


def _record_class_options(instance: Configurable, config: ClassConfig) -> None:
    """Put the config of each argument that is an object in `hparams`, which has only its name. The recipe needs it."""
    init_args = config.to_namespace().as_dict().get("init_args", {})
    instance.hparams.update(
        {name: to_serializable(value) for name, value in init_args.items() if contains_class_path(value)}
    )
