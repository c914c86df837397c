"""The parsed options of a run."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from types import MappingProxyType
from typing import Any, Self

from jsonargparse import Namespace

from lightning_modules.experiments.config.parser import create_run_parser
from lightning_modules.experiments.config.sources import ConfigSources

Options = Mapping[str, Any]  # read-only. An option that names a class is a Namespace of class_path and init_args.


@dataclass(frozen=True)
class ClassConfig:
    """A class and its arguments, under jsonargparse's names. The parser does not validate `dict_kwargs`."""

    class_path: str
    init_args: Options
    dict_kwargs: Options

    @classmethod
    def from_namespace(cls, values: Namespace) -> Self:
        """Convert the parser's "model" or "data" section."""
        init_args = _freeze_namespace(values.get("init_args", Namespace()))
        return cls(values.class_path, init_args, MappingProxyType(values.get("dict_kwargs") or {}))

    def to_namespace(self) -> Namespace:
        """Return the inverse of `from_namespace`."""
        values = Namespace(class_path=self.class_path)
        if self.init_args:
            values.init_args = Namespace(dict(self.init_args))
        if self.dict_kwargs:
            values.dict_kwargs = dict(self.dict_kwargs)
        return values


@dataclass(frozen=True)
class RunConfig:
    """Every option of a run, validated and with its defaults. Nothing is instantiated, so a config can be reused.

    Attributes:
        seed_everything: Seeds the weights and the data order.
        trainer: The arguments of Lightning's Trainer.
        data: The data module.
        model: The model, without the arguments that the data module provides.
        evaluation: The arguments of `Evaluation`.
        init_from: A checkpoint whose weights initialize a new run.
        checkpoints: The options of `CheckpointCallback`.
        wandb: The options of `ResilientWandbLogger`.
        sources: What this was parsed from, including `ckpt_path`. The default run directory's name depends on it.
    """

    seed_everything: int
    trainer: Options
    data: ClassConfig
    model: ClassConfig
    evaluation: Options
    init_from: str | None
    checkpoints: Options
    wandb: Options
    sources: ConfigSources

    @classmethod
    def from_namespace(cls, values: Namespace, sources: ConfigSources) -> Self:
        """Convert the result of a parser that has the run options. Any other options in it are ignored."""
        values = values.clone(with_meta=False)
        return cls(
            seed_everything=values.seed_everything,
            trainer=_freeze_namespace(values.trainer),
            data=ClassConfig.from_namespace(values.data),
            model=ClassConfig.from_namespace(values.model),
            evaluation=_freeze_namespace(values.evaluation),
            init_from=values.init_from,
            checkpoints=_freeze_namespace(values.checkpoints),
            wandb=_freeze_namespace(values.wandb),
            sources=sources,
        )

    def to_namespace(self) -> Namespace:
        """Return a copy of the options, in the form that `create_run_parser()` instantiates and dumps."""
        values = Namespace(
            seed_everything=self.seed_everything,
            ckpt_path=None,  # config.yaml resumes from its own run directory
            trainer=Namespace(dict(self.trainer)),
            data=self.data.to_namespace(),
            model=self.model.to_namespace(),
            evaluation=Namespace(dict(self.evaluation)),
            init_from=self.init_from,
            checkpoints=Namespace(dict(self.checkpoints)),
            wandb=Namespace(dict(self.wandb)),
        )
        return values.clone()

    def to_yaml(self) -> str:
        """Return the text of config.yaml."""
        with warnings.catch_warnings():  # YAML has no tuples, and albumentations takes a list for any of its ranges
            warnings.filterwarnings("ignore", r"\s*Dump of a value that does not round-trip: a tuple")
            return create_run_parser().dump(self.to_namespace(), skip_unset=False)

    def with_trainer_options(self, **options: Any) -> Self:
        """Return a copy with these Trainer arguments. They are not validated."""
        return replace(self, trainer=MappingProxyType({**self.trainer, **options}))

    def with_data_options(self, **options: Any) -> Self:
        """Return a copy with these arguments of the data module. They are not validated."""
        return replace(self, data=replace(self.data, init_args=MappingProxyType({**self.data.init_args, **options})))


def _freeze_namespace(values: Namespace) -> Options:
    return MappingProxyType(dict(values.items(branches=True, nested=False)))
