"""The jsonargparse parser, which reports a mistake in a line or two instead of printing the whole usage."""

import re
from collections.abc import Mapping, Set
from typing import Any, NoReturn

from lightning import Trainer
from lightning.pytorch.cli import LightningArgumentParser

from datamodules.base import StreamDataModule
from datamodules.utils.errors import format_suggestion
from datamodules.utils.options import get_option_defaults
from lightning_modules.callbacks.checkpoints import CheckpointCallback
from lightning_modules.checkpointing.classes import PROJECT_PACKAGES, find_subclasses
from lightning_modules.errors import UsageError
from lightning_modules.evaluation.options import Evaluation
from lightning_modules.experiments.config.class_selection import (
    SECTION_BASES,
    get_accepted_options,
    list_linked_options,
)
from lightning_modules.experiments.config.validation import check_ranges, reject_urls
from lightning_modules.loggers.wandb import ResilientWandbLogger
from lightning_modules.training.gan import GAN

# jsonargparse's errors name the option only in their text. It nests a parser for each class, and wraps an inner
# one's message in every outer one's.
UNKNOWN_OPTION_PATTERN = re.compile(r"(?:unrecognized arguments: -+|[Oo]ption (?:'|--))([\w+-]+(?:\.[\w+-]+)*)")
SECTION_PATTERN = re.compile(r'(?:Parser key "|Group \')([\w.]+)')
WRAPPER_PATTERN = re.compile(r'.*Parser key "[\w.]+":', re.DOTALL)  # up to the innermost parser's message
MAX_ERROR_LINES = 5


class OptionParser(LightningArgumentParser):
    """A parser that raises UsageError with the option's full name, and rejects URLs and out-of-range numbers.

    Attributes:
        command: The name of the command. None marks an inner parser, which jsonargparse creates for each class.
        selected_classes: The classes of the model and the data module, by section.
        linked_options: The model's options that the data module sets.
    """

    selected_classes: Mapping[str, type | None] = {}
    linked_options: Set[str] = frozenset()

    def __init__(self, *args: Any, command: str | None = None, **kwargs: Any) -> None:
        self.command = command
        if command:
            kwargs["allow_abbrev"] = False
        super().__init__(*args, **kwargs)

    def add_run_options(self) -> None:
        """Add the options of `fit`, spelled as LightningCLI spells them.

        Call this once the user's modules are imported, because their data modules may link more model options.
        """
        linked_names = list_linked_options()
        self.linked_options = {f"model.{name}" for name in linked_names}
        self.add_argument(
            "-c",
            "--config",
            action="config",
            help="A YAML file, such as configs/funit.yaml. Later files and options override it.",
        )
        self.add_argument("--seed_everything", type=int, default=0, help="Seeds the weights and the data order.")
        self.add_argument("--ckpt_path", type=str | None, help="Such as RUN/checkpoints/last.ckpt or hf://USER/REPO.")
        self.add_lightning_class_args(Trainer, "trainer")
        # They are instantiated in this order, because the model's size depends on the data.
        self.add_subclass_arguments(StreamDataModule, "data", required=True, fail_untyped=False)
        self.add_subclass_arguments(GAN, "model", required=True, fail_untyped=False, skip=linked_names)
        self.add_class_arguments(Evaluation, "evaluation")
        self.add_argument("--init_from", type=str | None, help="Start a new run from this checkpoint's weights.")
        self.add_class_arguments(
            CheckpointCallback,
            "checkpoints",
            skip={"directory", "trainer_options", "read_origin_digest"},
            instantiate=False,
        )
        self.add_class_arguments(ResilientWandbLogger, "wandb", skip={"run_directory"}, instantiate=False)

    def parse_args(self, *args: Any, **kwargs: Any) -> Any:
        values = super().parse_args(*args, **kwargs)
        if self.command:
            option_names = self._list_project_options()
            reject_urls(values, option_names)
            if "trainer" in values:
                check_ranges(values, option_names)
        return values

    def error(self, message: str, ex: Exception | None = None) -> NoReturn:
        if not self.command:
            raise UsageError(message)  # an inner parser does not know its options' full names
        if message.startswith('Parser key "config"') and ex and isinstance(ex.__cause__, UsageError):
            raise ex.__cause__  # this method has already formatted it
        sections = SECTION_PATTERN.findall(message)
        if unknown_option := UNKNOWN_OPTION_PATTERN.search(message):
            name = ".".join([*sections, unknown_option[1]]).replace("init_args.", "")
            other_names = [option for option in self._list_valid_options() if option != name]
            raise UsageError(f"there is no option {name}.{format_suggestion(name, other_names)}")
        lines = (line.strip(" -") for line in WRAPPER_PATTERN.sub("", message, count=1).splitlines())
        causes = [line for line in dict.fromkeys(lines) if line not in ("", "Subtype errors:")]
        summary = "\n".join(causes[:MAX_ERROR_LINES])
        raise UsageError(f"{'.'.join(sections)}: {summary}" if sections else summary)

    def _list_valid_options(self) -> list[str]:
        """Return the command's options, with those of only the selected model and data module."""
        names = list(self.get_defaults(skip_validation=True).keys())
        for section, cls in self.selected_classes.items():
            if cls:
                names += [f"{section}.{name}" for name in get_accepted_options(cls)]
        return [name for name in names if name not in self.linked_options]

    def _list_project_options(self) -> list[str]:
        """Return the command's options, with those of every model and data module of this project."""
        names = list(self.get_defaults(skip_validation=True).keys())
        for section, base in SECTION_BASES.items():
            if section in names:
                classes = [cls for cls in find_subclasses(base) if cls.__module__.startswith(PROJECT_PACKAGES)]
                names += [f"{section}.{name}" for cls in classes for name in get_option_defaults(cls)]
        return names


def create_run_parser() -> OptionParser:
    """Return a parser with exactly the options of a RunConfig."""
    parser = OptionParser(command="fit")
    parser.add_run_options()
    return parser
