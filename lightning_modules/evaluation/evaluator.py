"""The evaluation driver (batches → model → metrics → report), and the hooks that each task implements."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, ClassVar, cast

import numpy as np
from torch import Tensor

from datamodules.base import StreamDataModule
from datamodules.batches import to_model_range
from datamodules.stream import Draw
from datamodules.utils.checksums import compute_digest
from lightning_modules.checkpointing.classes import get_class_name
from lightning_modules.errors import RunError
from lightning_modules.evaluation.cases import (
    Case,
    CaseWriter,
    InvalidOutputError,
    OutputReader,
    build_example_grid,
    select_examples,
)
from lightning_modules.evaluation.classifiers.collection import ClassifierCollection, load_cached_feature_extractor
from lightning_modules.evaluation.classifiers.features import load_feature_extractor
from lightning_modules.evaluation.loading import PretrainedLoader, gather_first_error
from lightning_modules.evaluation.metrics.accumulator import ROLES, MetricAccumulator
from lightning_modules.evaluation.metrics.backbones import get_backbone_suffix, load_backbone
from lightning_modules.evaluation.metrics.distribution import DISTANCES, TOO_FEW_SAMPLES_REASON, compute_role_distances
from lightning_modules.evaluation.metrics.failure_modes import detect_failure_modes
from lightning_modules.evaluation.metrics.image import quantize_images
from lightning_modules.evaluation.metrics.overall import compute_overall
from lightning_modules.evaluation.model import TranslationModel
from lightning_modules.evaluation.options import CNN_CLASSIFIER, Evaluation
from lightning_modules.evaluation.precision import use_fp32
from lightning_modules.evaluation.reporting.report import Report, Score
from lightning_modules.evaluation.reporting.summary import format_common_summary
from lightning_modules.training.distributed import collectives
from lightning_modules.training.gan import GAN
from lightning_modules.training.image_grid import ImageGrid
from lightning_modules.training.progress import track_progress
from lightning_modules.training.samples import build_sample_grid

PROTOCOL_VERSION = 2  # increment it when cases or scores change, so that `compare` separates older reports
UNKNOWN_TRAINING_DATA_WARNING = (
    "These weights come from a source with no record of its training images. "
    "If it trained on any of the evaluated images, the scores are too optimistic."
)
EXTERNAL_OUTPUTS_WARNING = (
    "These outputs were generated externally. If their method trained on the inputs, the scores are too optimistic."
)


class Evaluator[Data: StreamDataModule[Any]]:
    """Scores a model's EMA generator on one split. Every rank takes part, and gets the same report.

    A subclass must implement `measure`, `summarise` and `progress`. The other hooks have defaults.

    Attributes:
        second_floor: The name of the task's second baseline, if it has one besides copying the input.
        names_cases: Whether every output passes through `outputs`, which `--save_images` and `--outputs` require.
        pretrained_factories: The loaders of its pretrained networks. `prepare` calls them to fill the caches.
        undefined_score_reason: The report's explanation for a score whose value is NaN.
        sample_limit: `evaluation.samples`, or its default for the model's device.
        case_count: The number of cases that `run` passes to `measure`.
        backbone: The feature extractor for FID and KID, or None if it is unavailable.
        classifiers: The evaluation classifiers, which `setup` adds.
    """

    second_floor: ClassVar[str | None] = None
    names_cases: ClassVar[bool] = False
    pretrained_factories: ClassVar[tuple[Callable[[Evaluation], object], ...]] = ()
    undefined_score_reason: ClassVar[str] = "It is undefined for every sample. Check the data with `prepare`."

    def __init__(
        self, model: TranslationModel, data: Data, split: str, options: Evaluation | None = None, quick: bool = False
    ) -> None:
        """Load the pretrained networks and fit the classifiers. Every rank must call this.

        Args:
            model: The model to score.
            data: Its data module.
            split: "val" or "test".
            options: The evaluation options; None for the defaults.
            quick: Use the reduced options of validation during `fit`.
        """
        options = options or Evaluation()
        self.model = model
        self.data = data
        self.split = split
        self.options = self.create_quick_options(options) if quick else options
        self.sample_limit = self.options.get_sample_limit(model.device.type)
        self.options = replace(self.options, samples=self.sample_limit)
        self.warnings: list[str] = []
        self._writer: CaseWriter | None = None
        self._reader: OutputReader | None = None
        self._example_candidates: list[tuple[Case, Tensor]] = []
        if not quick:
            self._exclude_training_images()
        self.case_count = min(self.sample_limit, len(self.data.splits[split]))
        self.loader = PretrainedLoader(self.options, model.device)
        with use_fp32(model.device):
            self.backbone = (
                self.loader.load_network("FID", load_backbone) if load_backbone in self.pretrained_factories else None
            )
            extractor = None
            if load_feature_extractor in self.pretrained_factories:
                extractor = load_cached_feature_extractor(self.loader, self.data)
            self.classifiers = ClassifierCollection(extractor, self.data, self.options, model.device)
            self._check_training_backbones()
            self.setup()

    def run(self, writer: CaseWriter | None = None, reader: OutputReader | None = None) -> Report:
        """Score all cases and return the report. Every rank must call this.

        Args:
            writer: Saves the cases and their outputs.
            reader: Supplies the outputs to score instead of the model's.

        Raises:
            RunError: If `writer` or `reader` is given and `names_cases` is false.
            InvalidOutputError: On every rank, if `reader` fails on any rank.
        """
        if (writer or reader) and not self.names_cases:
            raise RunError(f"--save_images and --outputs require {type(self).__name__}.names_cases, which is False.")
        self._writer = writer
        self._reader = reader
        self._example_candidates = []
        tally = MetricAccumulator()
        local_error = None
        try:
            with use_fp32(self.model.device):
                for draw in self.iter_draws(self.case_count, "Scoring"):
                    self.measure(draw, tally)
        except InvalidOutputError as error:
            local_error = str(error)
        if message := gather_first_error(local_error):
            raise InvalidOutputError(message)
        if writer:
            writer.write_csv()

        with use_fp32(self.model.device):
            self.measure_real_images(tally)
            self.classifiers.save_feature_cache()
            report = self._create_report()
            tally = tally.gather_ranks()
            self.summarise(tally, report)
        self._finalize_report(tally, report)
        return report

    # Hooks

    def create_quick_options(self, options: Evaluation) -> Evaluation:
        """Return the options for validation during `fit`."""
        return options.to_quick_options()

    def setup(self) -> None:
        """Set `case_count`, add the classifiers, and load the task's own pretrained networks."""

    def measure(self, draw: Draw, tally: MetricAccumulator) -> None:
        """Translate the batch of cases that `draw` selects, and add their measurements to `tally`."""
        raise NotImplementedError

    def measure_real_images(self, tally: MetricAccumulator) -> None:
        """Add the measurements of real images that belong to no case, such as the ceiling's."""

    def summarise(self, tally: MetricAccumulator, report: Report) -> None:
        """Add the scores to `report`, from the measurements of all ranks. One named "structure" enters `overall`."""
        raise NotImplementedError

    def progress(self, report: Report) -> float:
        """Return the main score, normalized so that copying the input is 0 and a perfect result is 1."""
        raise NotImplementedError

    def format_summary(self, report: Report) -> list[str]:
        """Return the task's own sentences for the start of the report."""
        return []

    def build_sample_grid(self) -> ImageGrid:
        """Return the report's grid of inputs and translations."""
        return build_sample_grid(cast(GAN[Any, Any], self.model), self.data, self.split)

    def get_held_out_mask(self) -> Any:
        """Return a boolean array that selects, among the data set's images, those that the cases are sampled from."""
        return self.data.split_names == self.split

    # Methods for the hooks to call

    def iter_draws(self, count: int, description: str) -> Iterator[Draw]:
        """Yield this rank's batches of the indices below `count`, under a progress bar titled `description`."""
        rank, world_size = collectives.get_rank_and_world_size()
        rank_start = count * rank // world_size
        rank_stop = count * (rank + 1) // world_size
        batch_size = self.options.batch_size
        for start in track_progress(range(rank_start, rank_stop, batch_size), description):
            yield Draw(self.options.seed, start, min(batch_size, rank_stop - start))

    def images(self, pixels: Tensor) -> Tensor:
        """Convert uint8 (…, H, W, 3) pixels to (…, 3, H, W) images in [−1, 1] on the model's device."""
        return to_model_range(pixels.to(self.model.device))

    def translate(self, *inputs: Tensor, **options: Any) -> Tensor:
        """Call the model in its own device and dtype, and return its (batch, 3, H, W) output quantized to 8 bits."""
        dtype = next(self.model.averaged_generator.parameters()).dtype
        converted = (tensor.to(self.model.device, dtype if tensor.is_floating_point() else None) for tensor in inputs)
        return quantize_images(self.model(*converted, **options))

    def outputs(self, cases: Sequence[Case], translate: Callable[[], Tensor]) -> Tensor:
        """Return the (cases, 3, H, W) images to score, and save them if `--save_images` is set.

        Args:
            cases: The batch of cases.
            translate: Computes the model's outputs. It is not called if `--outputs` supplies them.
        """
        images = self._reader.read_outputs(cases).to(self.model.device) if self._reader else translate()
        if self._writer:
            self._writer.write_cases(cases, images)
        for case, image in zip(cases, images, strict=True):
            if case.is_example_candidate:
                self._example_candidates.append((case.copy_to_cpu(), image.cpu().clone()))
        return images

    def store_backbone_features(
        self, tally: MetricAccumulator, role: str, images: Tensor, group: str | None = None
    ) -> None:
        """Store the features of (batch, 3, H, W) `images` for `add_distance_scores`, if there is a backbone."""
        if self.backbone:
            tally.store_features(role, self.backbone(images), group)

    def add_distance_scores(
        self, tally: MetricAccumulator, report: Report, description: str, group: str | None = None
    ) -> None:
        """Add FID and KID from each role's stored features to those of the role "real", if there is a backbone.

        Args:
            tally: Holds the features.
            report: Receives the scores, or the reason why they are missing.
            description: Which images are compared. It follows "FID" or "KID" in the score's meaning.
            group: The group of features, whose name is appended to the score's.
        """
        if not self.backbone:
            return
        for metric in DISTANCES:
            distances, sample_count = compute_role_distances(tally, ROLES, group, metric)
            if not distances:
                report.missing["FID"] = TOO_FEW_SAMPLES_REASON
                continue
            name = f"{metric}_{group}" if group else metric
            fields: dict[str, Any] = {"samples": sample_count, "backbone": self.options.backbone, **distances}
            report.scores[name + get_backbone_suffix(self.options)] = Score(
                meaning=f"{metric.upper()} {description}", higher_is_better=False, **fields
            )

    def compute_common_scores(self, tally: MetricAccumulator, background: str = "the top corners") -> dict[str, Score]:
        """Return `realism`, `structure` and `background`, which `measure_realism` and `measure_preservation` feed.

        Args:
            tally: Holds the measurements.
            background: A description of the region that was measured as the background.
        """
        scores = {}
        if extractor := self.classifiers.extractor:
            scores["realism"] = tallied(
                tally,
                "realism",
                "Similarity to the nearest real images",
                higher_is_better=True,
                backbone=extractor.name,
            )
        scores["structure"] = tallied(
            tally, "structure", "Correlation of the edges with the input's", higher_is_better=True
        )
        scores["background"] = tallied(
            tally, "background", f"Change in {background}, in 8-bit levels", higher_is_better=False
        )
        return scores

    def _exclude_training_images(self) -> None:
        record = self.model.trained_on
        self.data, excluded_count = self.data.exclude_trained(self.split, record.checksums, self.model.labels)
        if excluded_count:
            self.warnings.append(
                f"{excluded_count:,} images are excluded, because the model trained on them or on their class."
            )
        if not record.complete:
            self.warnings.append(UNKNOWN_TRAINING_DATA_WARNING)

    def _check_training_backbones(self) -> None:
        """Warn if the model trained with the architecture of an evaluation network, with any weights.

        Raises:
            RunError: If that is its `feature_discriminator`, whose features the generator was trained to match.
        """
        model_settings = " ".join(map(str, [*self.model.training_backbones, *self.model.hparams.values()]))
        feature_discriminator = self.model.hparams.get("feature_discriminator") or ""
        for option, network in (("judge", self.classifiers.extractor), ("backbone", self.backbone)):
            if not network:
                continue
            name = getattr(self.options, option)
            architecture = name.rpartition("/")[2].partition(".")[0]
            if architecture == feature_discriminator.partition(".")[0]:
                raise RunError(
                    f"The model trained against model.feature_discriminator={feature_discriminator}, so "
                    f"evaluation.{option}={name} cannot score it.\nChoose another --evaluation.{option}."
                )
            if architecture in model_settings:
                self.warnings.append(
                    f"The model uses {name}, so that network's scores are biased in its favor. "
                    f"Choose another --evaluation.{option}."
                )

    def _create_report(self) -> Report:
        """Return a report with the images and warnings, and no scores yet."""
        candidates_by_rank = collectives.all_gather_object(self._example_candidates)
        examples = select_examples(candidate for candidates in candidates_by_rank for candidate in candidates)
        if self._reader:
            name = self._reader.name
            grid = build_example_grid(examples)
            warnings = [EXTERNAL_OUTPUTS_WARNING]
        else:
            name = get_class_name(type(cast(GAN[Any, Any], self.model)))
            grid = self.build_sample_grid()
            warnings = self.warnings + detect_failure_modes(grid)
        report = Report(name, self.split, self.options.seed, self.second_floor, grid, examples)
        report.missing = dict(self.loader.missing)
        report.warnings = warnings
        return report

    def _finalize_report(self, tally: MetricAccumulator, report: Report) -> None:
        """Add what follows from the task's scores: `overall`, the summary, and the digest of the cases."""
        report.classifiers = self.classifiers.describe_classifiers()
        structure = report.scores["structure"].value if "structure" in report.scores else 1.0
        report.scores["overall"] = Score(
            compute_overall(self.progress(report), structure, tally),
            "Progress from a copy to a perfect score that the request causes, times structure",
            self.case_count,
            floor=0.0,
            backbone=self.classifiers.backbone_name,
            higher_is_better=True,
        )
        report.drop_undefined_scores(self.undefined_score_reason)
        report.summary = self.format_summary(report) + format_common_summary(report)
        if self.classifiers.backbone_name == CNN_CLASSIFIER and self.options.judge != CNN_CLASSIFIER:
            report.mark_fallback_scores(CNN_CLASSIFIER)
        report.facts["cases"] = self._compute_cases_digest(report)

    def _compute_cases_digest(self, report: Report) -> str:
        """Return a digest that is equal for two reports only if they made the same requests on the same images."""
        options = self.options
        checksums = np.sort(self.data.images.file_checksums[self.get_held_out_mask()])
        labels = [next(iter(row.values())) for row in report.by_label]
        classifier_budget = options.judge_examples if self.classifiers.extractor else options.judge_steps
        sizes = (self.data.image_size, options.judge_size, classifier_budget, options.backbone_size)
        return compute_digest(checksums.tobytes(), labels, self.case_count, options.seed, sizes, PROTOCOL_VERSION)


def tallied(tally: MetricAccumulator, name: str, meaning: str, **fields: Any) -> Score:
    """Return a score with each role's mean of the measurement `name`.

    Args:
        tally: Holds the measurements.
        name: The name under which they were added.
        meaning: A description for the report. A final ↑ or ↓ sets `higher_is_better`.
        fields: Other fields of the Score. They override the means.
    """
    means: dict[str, Any] = {role: tally.compute_mean(role, name) for role in ROLES}
    means["margin"] = tally.compute_margin("value", name)
    return Score(meaning=meaning, samples=tally.count_samples("value", name), **(means | fields))


def share_gained(score: Score, best: float) -> float:
    """Return the score's value, normalized so that its floor is 0 and `best` is 1; or 0 if those two are equal."""
    return (score.value - score.floor) / (best - score.floor) if best != score.floor else 0.0
