"""Lightning's validation and test loops, which pass each split to the evaluator of the model's task."""

import math
from collections.abc import Mapping
from typing import Any, ClassVar, Protocol, cast

import torch
from PIL import Image

from datamodules.base import StreamDataModule
from lightning_modules.errors import RunError
from lightning_modules.training.data_binding import DataBoundModule
from lightning_modules.training.samples import PreviewModel, build_sample_grid

DEFAULT_VALIDATION_INTERVAL = 1000


class EvaluationReport(Protocol):
    """What logging needs of a report."""

    @property
    def split(self) -> str: ...

    @property
    def scores(self) -> Mapping[str, Any]: ...


class SplitEvaluator(Protocol):
    """Scores a model on one split. Every rank calls `run`, and gets the same report."""

    def run(self) -> EvaluationReport: ...


class EvaluatedModule(DataBoundModule):
    """A module whose validation and test loops have one batch: the name of the split to score.

    Attributes:
        task: The `Task` subclass of the model's family.
        evaluation: An `Evaluation` with the scoring options; None for the defaults.
        report: The latest validation's or test's report.
    """

    evaluates_whole_split: ClassVar[bool] = True  # read by StreamDataModule
    task: ClassVar[Any] = None
    evaluation: Any = None
    report: Any = None
    _validation_evaluator: SplitEvaluator | None = None

    def create_evaluator(self, data: object, split: str, quick: bool = False) -> Any:
        """Return the task's evaluator of this model.

        Args:
            data: The data module.
            split: "val" or "test".
            quick: Use the small sample and classifier of validation during `fit`.

        Raises:
            RunError: If the model has no evaluator, or `data` is not a StreamDataModule.
        """
        if not self._can_evaluate(data):
            raise RunError(
                f"{type(self).__name__} cannot be scored: scoring requires a task with an evaluator, and a "
                "StreamDataModule."
            )
        return self.task.create_evaluator(self, data, split, quick)

    def sample_grid(self, data: StreamDataModule[Any], split: str = "val") -> Image.Image:
        """Return a captioned image of the EMA generator's translations of the first samples of `split`."""
        data.setup("validate")
        return build_sample_grid(cast(PreviewModel, self), data, split).render_image()

    def run_validation(self) -> None:
        """Score the validation split during `fit`, if the model has an evaluator."""
        if evaluator := self._get_validation_evaluator():
            self._log_report(evaluator.run())

    def record_metrics(self, metrics: dict[str, float], step: int) -> None:
        """Log `metrics` like `log_dict`, but at `step` and without a reduction: they must be equal on all ranks."""
        self.trainer.callback_metrics.update({name: torch.tensor(value) for name, value in metrics.items()})
        for logger in self.trainer.loggers:
            logger.log_metrics(metrics, step)

    def setup(self, stage: str) -> None:
        super().setup(stage)
        trainer = self.trainer
        is_default = isinstance(trainer.val_check_interval, float) and trainer.val_check_interval == 1
        is_stream = isinstance(self._get_datamodule(), StreamDataModule)
        if stage == "fit" and is_default and is_stream and trainer.max_epochs in (None, -1):  # no epoch will ever end
            trainer.val_check_interval = DEFAULT_VALIDATION_INTERVAL

    def on_fit_start(self) -> None:
        if self.trainer.limit_val_batches:  # so that a failure comes before any training
            self._get_validation_evaluator()

    def teardown(self, stage: str) -> None:
        self._validation_evaluator = None

    def on_validation_model_zero_grad(self) -> None:
        """Keep the gradients, which Lightning would set to None. They are views of each network's gradient buffer."""

    def validation_step(self, split: str) -> None:
        if self.trainer.state.fn != "fit":
            self.test_step(split)
        elif not self.trainer.sanity_checking:
            self.run_validation()

    def test_step(self, split: str) -> None:
        self._log_report(self.create_evaluator(self._get_datamodule(), split).run())

    def _get_datamodule(self) -> object:
        return self.trainer.datamodule  # type: ignore[attr-defined]

    def _can_evaluate(self, data: object) -> bool:
        return bool(self.task and self.task.evaluator and isinstance(data, StreamDataModule))

    def _get_validation_evaluator(self) -> SplitEvaluator | None:
        data = self._get_datamodule()
        if self._validation_evaluator is None and self._can_evaluate(data):
            self._validation_evaluator = self.create_evaluator(data, "val", quick=True)
        return self._validation_evaluator

    def _log_report(self, report: EvaluationReport) -> None:
        self.report = report
        scores = {f"{report.split}/{name}": score.value for name, score in report.scores.items()}
        scores |= {f"{report.split}_floor/{name}": score.floor for name, score in report.scores.items()}
        scores = {name: value for name, value in scores.items() if not math.isnan(value)}
        if self.trainer.state.fn == "fit":
            self.record_metrics(scores, self.global_step)
        else:
            self.log_dict(scores, sync_dist=True, batch_size=1)
