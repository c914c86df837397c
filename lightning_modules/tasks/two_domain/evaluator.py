"""Two-domain evaluation: translate each domain's held-out images into the other, and classify the results."""

import math

import numpy as np
import torch
from torch import Tensor

from datamodules.stream import Draw, Indices
from datamodules.two_domains import DomainDataModule, DomainSplit
from lightning_modules.errors import RunError
from lightning_modules.evaluation.cases import MAX_EXAMPLES, Case
from lightning_modules.evaluation.classifiers.base import ClassifierData
from lightning_modules.evaluation.classifiers.features import load_feature_extractor
from lightning_modules.evaluation.evaluator import Evaluator, share_gained, tallied
from lightning_modules.evaluation.metrics.accumulator import MetricAccumulator
from lightning_modules.evaluation.metrics.backbones import load_backbone, load_perceptual_distance
from lightning_modules.evaluation.metrics.image import measure_preservation
from lightning_modules.evaluation.metrics.overall import add_gains
from lightning_modules.evaluation.reporting.report import Report
from lightning_modules.evaluation.reporting.summary import format_baselines
from lightning_modules.tasks.two_domain.model import DIRECTIONS, Direction, TwoDomainModel

# Stored: the keys are hashed into the styles' random seeds, and the values are part of the outputs' file names.
REQUEST_SUFFIXES = {"style": "", "second style": ", again", "control": ", already there"}
DIVERSITY_BACKBONE_NAME = "vgg16.tv_in1k"


class TwoDomainEvaluator(Evaluator[DomainDataModule]):
    """Each case is one image of each domain. The directions have equal weight, however many images each has."""

    model: TwoDomainModel
    names_cases = True
    pretrained_factories = (load_backbone, load_feature_extractor)

    def setup(self) -> None:
        if self.model.labels == self.data.domain_names[::-1]:
            raise RunError(
                f"data.domains is [{','.join(self.data.domain_names)}], which is the reverse of the model's order. "
                f"Use --data.domains [{','.join(self.model.labels)}]."
            )
        self.domains: DomainSplit = self.data.splits[self.split]
        train_indices = _balance_domains(self.data.splits["train"].members)
        held_out_indices = _balance_domains(self.data.splits["val"].members)
        is_domain_b = torch.from_numpy(self.data.domain).float()[:, None]
        self.classifier = self.classifiers.add_classifier(
            ClassifierData("domains", self.domains.load_crops, is_domain_b, 1, train_indices, held_out_indices)
        )
        self.perceptual_distance = None
        if load_perceptual_distance in self.pretrained_factories:
            self.perceptual_distance = self.loader.load_network("Diversity", load_perceptual_distance)

    def measure(self, draw: Draw, tally: MetricAccumulator) -> None:
        for source_domain, indices in enumerate(self.domains.members):
            domain_draw = _truncate_draw(draw, len(indices))
            if not domain_draw.size:
                continue
            images = self._sample_images(indices, domain_draw, "case")
            direction = DIRECTIONS[source_domain]
            reverse_direction = DIRECTIONS[1 - source_domain]
            # This domain's real images are the ceiling of the direction that leads into it.
            if reverse_direction in self.model.directions:
                self._classify_images(tally, "ceiling", images, reverse_direction)
            self.store_backbone_features(tally, "ceiling", images, reverse_direction)
            if direction in self.model.directions:
                self._measure_translations(tally, domain_draw, images, direction, reverse_direction)

    def measure_real_images(self, tally: MetricAccumulator) -> None:
        if not self.backbone and not self.perceptual_distance:
            return
        for direction in self.model.directions:
            indices = self.data.splits["train"].members[1 - DIRECTIONS.index(direction)]
            for draw in self.iter_draws(min(self.sample_limit, len(indices)), "Reading real images"):
                images = self._sample_images(indices, draw, "real")
                self.store_backbone_features(tally, "real", images, direction)
                if self.perceptual_distance:
                    distances = self.perceptual_distance(images, self._sample_images(indices, draw, "second real"))
                    tally.add("ceiling", _to_direction_column({"diversity": distances}, direction))

    def summarise(self, tally: MetricAccumulator, report: Report) -> None:
        meaning = "Translations that the classifier assigns to their target domain"
        report.scores["accuracy"] = tallied(
            tally, "accuracy", meaning, higher_is_better=True, backbone=self.classifier.backbone_name
        )
        report.scores |= self.compute_common_scores(tally)
        if self.perceptual_distance:
            meaning = "Perceptual distance between two translations of one image"
            report.scores["diversity_vgg16"] = tallied(
                tally, "diversity", meaning, higher_is_better=True, floor=0.0, backbone=DIVERSITY_BACKBONE_NAME
            )
        columns = {
            "accuracy": tally.compute_column_means("value", "accuracy"),
            "floor": tally.compute_column_means("floor", "accuracy"),
            "ceiling": tally.compute_column_means("ceiling", "accuracy"),
            "structure": tally.compute_column_means("value", "structure"),
        }
        for index, direction in enumerate(self.model.directions):
            target_name = self.data.domain_names[1 - index]
            description = f"from the translations to training images of {target_name}"
            self.add_distance_scores(tally, report, description, direction)
            cells = {name: float(values[index]) for name, values in columns.items()}
            report.by_label.append({"direction": self._format_direction(direction)} | cells)

    def progress(self, report: Report) -> float:
        return share_gained(report.scores["accuracy"], best=1.0)

    def format_summary(self, report: Report) -> list[str]:
        accuracy = report.scores["accuracy"]
        return [
            f"The classifier assigns {accuracy.value:.0%} of the translations to their target domain; chance is 50%.",
            format_baselines(report, accuracy, ".0%"),
        ]

    def _measure_translations(
        self, tally: MetricAccumulator, draw: Draw, inputs: Tensor, direction: Direction, reverse_direction: Direction
    ) -> None:
        outputs = self._translate_cases(inputs, draw, "style", direction)
        is_in_target = {}
        for role, images in (("value", outputs), ("floor", inputs)):
            is_in_target[role] = self._classify_images(tally, role, images, direction)
            self.store_backbone_features(tally, role, images, direction)
            tally.add(role, _to_direction_column(measure_preservation(images, inputs), direction))
        if reverse_direction in self.model.directions:  # the control requests the domain that the input is already in
            controls = self._translate_cases(inputs, draw, "control", reverse_direction)
            is_control_in_target = self._is_in_target_domain(self.classifiers.encode_images(controls), direction)
            add_gains(tally, is_in_target["value"], is_control_in_target, is_in_target["floor"])
        if self.perceptual_distance:
            second_outputs = self._translate_cases(inputs, draw, "second style", direction)
            distances = self.perceptual_distance(outputs, second_outputs)
            tally.add("value", _to_direction_column({"diversity": distances}, direction))

    def _sample_images(self, indices: Indices, draw: Draw, seed_key: str) -> Tensor:
        """Load the images that `draw` selects from `indices`. `seed_key` is hashed into the random seed."""
        return self.images(self.domains.load_crops(indices[draw.indices(seed_key, len(indices))]))

    def _translate_cases(self, images: Tensor, draw: Draw, seed_key: str, direction: Direction) -> Tensor:
        """Return the outputs for one kind of request. `seed_key` is a key of REQUEST_SUFFIXES."""
        style = self.model.sample_style(torch.tensor(draw.sample_seeds(seed_key), device=self.model.device))
        inputs = [images] if style is None else [images, style]
        request = self._format_direction(direction) + REQUEST_SUFFIXES[seed_key]
        cases = []
        for index, image in enumerate(images, draw.start):
            is_candidate = seed_key == "style" and index < MAX_EXAMPLES
            cases.append(
                Case(index, request, image, details={"direction": direction}, is_example_candidate=is_candidate)
            )
        return self.outputs(cases, lambda: self.translate(*inputs, direction=direction))

    def _format_direction(self, direction: Direction) -> str:
        name_a, name_b = self.data.domain_names
        return f"{name_a} to {name_b}" if direction == "AtoB" else f"{name_b} to {name_a}"

    def _classify_images(self, tally: MetricAccumulator, role: str, images: Tensor, direction: Direction) -> Tensor:
        """Add the accuracy and realism, and return whether each image is classified as the target domain."""
        encoded = self.classifiers.encode_images(images, real=role != "value")
        is_in_target = self._is_in_target_domain(encoded, direction)
        measurements = {"accuracy": is_in_target} | self.classifiers.measure_realism(encoded)
        tally.add(role, _to_direction_column(measurements, direction))
        return is_in_target

    def _is_in_target_domain(self, encoded: Tensor, direction: Direction) -> Tensor:
        return (self.classifier(encoded)[:, 0] > 0) == (direction == "AtoB")


class StyledEvaluator(TwoDomainEvaluator):
    """Also measures diversity, for a model that has many translations of one image."""

    pretrained_factories = (*TwoDomainEvaluator.pretrained_factories, load_perceptual_distance)  # type: ignore[assignment]


def _balance_domains(indices_by_domain: tuple[Indices, Indices]) -> Indices:
    """Oversample the smaller domain, so that a classifier cannot score well by always predicting the larger."""
    size = max(map(len, indices_by_domain))
    return np.concatenate([np.resize(indices, size) for indices in indices_by_domain])


def _truncate_draw(draw: Draw, image_count: int) -> Draw:
    """Return the part of `draw` below `image_count`, in which no image of the domain repeats."""
    return Draw(draw.seed, draw.start, max(0, min(draw.size, image_count - draw.start)))


def _to_direction_column(measurements: dict[str, Tensor], direction: Direction) -> dict[str, Tensor]:
    """Expand (batch,) measurements to (batch, 2), with NaN, which is ignored, in the other direction's column."""
    mask = torch.tensor([1.0 if column == direction else math.nan for column in DIRECTIONS])
    return {name: values.cpu()[:, None] * mask for name, values in measurements.items()}
