"""FUNIT's evaluation protocol: translate held-out source images into each target class, from K references."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import cosine_similarity

from datamodules.animal_faces import AnimalFaces, EpisodeSplit
from datamodules.stream import Draw, Indices
from lightning_modules.evaluation.cases import MAX_EXAMPLES, Case
from lightning_modules.evaluation.classifiers.base import Classifier, ClassifierData
from lightning_modules.evaluation.classifiers.features import load_feature_extractor
from lightning_modules.evaluation.classifiers.linear_probe import LinearProbe
from lightning_modules.evaluation.evaluator import Evaluator, share_gained
from lightning_modules.evaluation.metrics.accumulator import MetricAccumulator
from lightning_modules.evaluation.metrics.backbones import get_backbone_suffix, load_backbone, load_dipd_features
from lightning_modules.evaluation.metrics.distribution import (
    DISTANCES,
    MIN_FID_SAMPLES,
    TOO_FEW_SAMPLES_REASON,
    compute_role_distances,
)
from lightning_modules.evaluation.metrics.image import measure_preservation
from lightning_modules.evaluation.metrics.overall import add_gains
from lightning_modules.evaluation.options import Evaluation
from lightning_modules.evaluation.reporting.report import Chart, Report, Score, TaskSetting
from lightning_modules.evaluation.reporting.summary import format_baselines
from lightning_modules.tasks.few_shot.scores import (
    ALL_CLASSES_SUFFIX,
    MAIN_SCORES,
    PAPER_SCORES,
    ScoreDefinition,
    compute_score_value,
    tint_to_references,
)
from lightning_modules.training.image_grid import ImageGrid, build_reference_grid
from lightning_modules.training.samples import GRID_ROW_COUNT

HEADLINE_SHOT_COUNT = 5  # scores without a `_k` suffix use the evaluated K that is nearest to this
QUICK_SHOT_COUNT = 1  # for validation during `fit`
CLASSIFIER_HOLDOUT_STRIDE = 5  # every fifth image of a target class is held out from the classifiers
BASELINE_ROLES = ("floor", "second_floor", "ceiling")
DIPD_BACKBONE_NAME = "vgg16.tv_in1k conv5_3"


class TargetClassifier(NamedTuple):
    """A classifier, with the index of its logit for each target class."""

    classifier: Classifier
    logit_indices: Tensor


class FewShotEvaluator(Evaluator[AnimalFaces]):
    """Each case is one content image and one target class, translated at every K of `evaluation.shots`.

    The targets are the unseen classes on the test split, and the source classes on the validation split. Instead of
    the role "value", the model's outputs have one role for each K, such as "k5".

    Attributes:
        target_labels: The target classes, as indices into the data's `all_classes`. A "target" is an index into this.
        target_names: Their names.
    """

    second_floor = "tinting the input"
    names_cases = True
    pretrained_factories = (load_backbone, load_dipd_features, load_feature_extractor)

    @property
    def trained_classes(self) -> Sequence[str]:
        """The names of the classes that the model was trained on."""
        return self.model.labels

    def select_targets(self, labels: Indices) -> Indices:
        """Return those of the split's class `labels` to translate into."""
        return labels

    def translate_to_targets(self, content: Tensor, references: Tensor, targets: Indices) -> Tensor:
        """Translate (batch, 3, H, W) `content` by (batch, K, 3, H, W) `references` of the (batch,) `targets`."""
        return self.translate(content, references, self._get_model_labels(targets))

    def create_quick_options(self, options: Evaluation) -> Evaluation:
        return replace(super().create_quick_options(options), shots=[QUICK_SHOT_COUNT])

    def setup(self) -> None:
        self.episodes: EpisodeSplit = self.data.splits[self.split]
        self.target_labels = self.select_targets(np.array(list(self.episodes.by_class)))
        self.target_names = [self.data.all_classes[label] for label in self.target_labels]
        self.contents_per_target = min(max(1, self.sample_limit // len(self.target_labels)), len(self.episodes))
        self.case_count = self.contents_per_target * len(self.target_labels)
        order = Draw(self.options.seed, 0, len(self.episodes)).indices("content", len(self.episodes))
        self.shuffled_contents = self.episodes.contents[order]
        self.shot_counts = sorted(set(self.options.shots))
        self.headline_shot_count = min(self.shot_counts, key=lambda count: abs(count - HEADLINE_SHOT_COUNT))
        self.headline_role = _format_role(self.headline_shot_count)
        self.roles = [*map(_format_role, self.shot_counts), *BASELINE_ROLES]
        self.dipd_network = self.loader.load_network("DIPD", load_dipd_features)

        self.classifiers_by_suffix: dict[str, TargetClassifier] = {}  # by the suffix of their scores' names
        if self.split == "test" and self.data.unseen_classes:
            self._add_unseen_class_classifiers()
        else:
            self.ceiling_indices = self.episodes.references
            self._add_classifier("", "source classes", self.data.members("train"), self.ceiling_indices)

    def measure(self, draw: Draw, tally: MetricAccumulator) -> None:
        rows, targets = np.divmod(np.arange(draw.start, draw.start + draw.size), len(self.target_labels))
        # Each target takes its own block of contents. With enough samples, every content is paired with every target.
        content = self._load_contents((rows + targets * self.contents_per_target) % len(self.episodes))
        seeds = draw.sample_seeds("shots")
        references = torch.stack(
            [self._sample_references(target, seed) for target, seed in zip(targets.tolist(), seeds, strict=True)]
        )
        images_by_role = {
            _format_role(count): self._translate_cases(draw, content, references[:, :count], targets)
            for count in self.shot_counts
        }
        images_by_role["floor"] = content
        images_by_role["second_floor"] = tint_to_references(content, references[:, : self.headline_shot_count])

        probabilities = {}
        for role, images in images_by_role.items():
            probabilities[role] = self._classify_images(tally, role, images, targets)
            self._store_features_by_target(tally, [role] * len(images), images, targets)
            tally.add(role, measure_preservation(images, content))
        self._measure_dipd(tally, images_by_role, content)
        # Every class is a target equally often, so an output that ignores its references scores the same as a copy.
        add_gains(tally, probabilities[self.headline_role], probabilities["floor"], probabilities["floor"])

    def measure_real_images(self, tally: MetricAccumulator) -> None:
        ceiling_indices = self._filter_target_images(self.ceiling_indices)
        for draw in self.iter_draws(len(ceiling_indices), "Classifying real images"):
            images, targets = self._load_real_images(ceiling_indices[draw.start : draw.start + draw.size])
            self._classify_images(tally, "ceiling", images, targets)
        if not self.backbone:
            return
        real_indices = self._filter_target_images(self.episodes.references)
        for draw in self.iter_draws(len(real_indices), "Reading real images"):
            indices = real_indices[draw.start : draw.start + draw.size]
            images, targets = self._load_real_images(indices)
            # A class's images alternate between the set that outputs are compared with, and the ceiling.
            positions = [np.searchsorted(self.episodes.by_class[self.data.labels[index]], index) for index in indices]
            roles = ["ceiling" if position % 2 else "real" for position in positions]
            self._store_features_by_target(tally, roles, images, targets)

    def summarise(self, tally: MetricAccumulator, report: Report) -> None:
        mean_distances = {f"m{metric}": self._compute_mean_distances(tally, report, metric) for metric in DISTANCES}
        common_scores = self.compute_common_scores(tally)
        common_definitions = {
            name: ScoreDefinition(score.meaning, score.higher_is_better) for name, score in common_scores.items()
        }
        backbones = {name: score.backbone for name, score in common_scores.items()}
        backbones |= dict.fromkeys(mean_distances, self.options.backbone) | {"dipd": DIPD_BACKBONE_NAME}
        chart = Chart("By the number of class images", "K, the number of class images", "accuracy", (0, 1.02))

        for name, definition in (MAIN_SCORES | common_definitions | PAPER_SCORES).items():
            if reason := self._explain_uninformative_score(name):
                report.missing[name] = reason
                continue
            if name in mean_distances:
                values = mean_distances[name]
                full_name = name + get_backbone_suffix(self.options)
            else:
                values = {role: compute_score_value(tally, role, name) for role in self.roles}
                full_name = name
            if math.isnan(values.get(self.headline_role, math.nan)):
                continue
            margins = {role: tally.compute_margin(role, name) for role in self.roles}
            backbone = backbones.get(name, self.classifiers.backbone_name)
            report.scores |= self._create_scores(full_name, definition, values, margins, backbone)
            if name.startswith("top"):
                chart.curves[name] = {count: values[_format_role(count)] for count in self.shot_counts}

        report.chart = chart if chart.curves else None
        report.task_settings["shots"] = TaskSetting("Class images (K)", self.headline_shot_count)
        self._add_class_rows(tally, report)

    def progress(self, report: Report) -> float:
        # The probability has less variance than the accuracy when there are few samples.
        score = report.scores.get("probability") or report.scores["top1_all"]
        return share_gained(score, best=1.0)

    def format_summary(self, report: Report) -> list[str]:
        classifier = self.classifiers_by_suffix[self._main_suffix].classifier
        top1 = report.scores[f"top1{self._main_suffix}"]
        return [
            f"Among {classifier.data.output_count} classes, the classifier predicts the requested one for "
            f"{top1.value:.0%} of the model's outputs, each generated from K = {self.headline_shot_count} references.",
            format_baselines(report, top1, ".0%"),
        ]

    def get_held_out_mask(self) -> NDArray[np.bool_]:
        """Include all images of each target class, so that a baseline that trained on K of them stays comparable."""
        is_target = np.isin(self.data.labels, self.target_labels) & self.data.is_unseen
        return is_target | np.isin(np.arange(len(is_target)), [*self.episodes.contents, *self.episodes.references])

    def build_sample_grid(self) -> ImageGrid:
        targets = np.unique(np.linspace(0, len(self.target_labels) - 1, GRID_ROW_COUNT + 2).astype(int))
        references = torch.stack(
            [self._sample_references(target, seed=0)[: self.headline_shot_count] for target in targets]
        )
        contents = self._load_contents(np.arange(min(GRID_ROW_COUNT, len(self.episodes))))
        captions = ["input", *(self.target_names[target] for target in targets)]

        def translate_column(content: Tensor, column_references: Tensor, column_targets: Tensor) -> Tensor:
            return self.translate_to_targets(content, column_references, column_targets.numpy())

        conditions = (references, torch.from_numpy(targets))
        return build_reference_grid(translate_column, contents, conditions, references[:, 0], captions)

    # Classifiers

    @property
    def _main_suffix(self) -> str:
        """The suffix of the first classifier, which is that of all classes only if there is one target class."""
        return next(iter(self.classifiers_by_suffix))

    def _add_unseen_class_classifiers(self) -> None:
        """Add the paper's two classifiers: of the target classes, and of all classes."""
        unseen_indices = self.episodes.references
        self.ceiling_indices = np.concatenate(
            [indices[::CLASSIFIER_HOLDOUT_STRIDE] for indices in self.episodes.by_class.values()]
        )
        train_indices = unseen_indices
        if len(self.ceiling_indices) < len(unseen_indices):
            train_indices = np.setdiff1d(unseen_indices, self.ceiling_indices)
        if len(self.episodes.by_class) > 1:
            self._add_classifier("", "target classes", train_indices, self.ceiling_indices)
        if leaked_names := sorted(set(self.target_names) & set(self.trained_classes)):
            self.warnings.append(
                f"The model trained on {len(leaked_names)} of these target classes, such as {leaked_names[0]}."
            )
        self._add_classifier(
            ALL_CLASSES_SUFFIX,
            "all classes",
            np.concatenate([self.data.members("train"), train_indices]),
            np.concatenate([self.episodes.contents, self.ceiling_indices]),
        )

    def _add_classifier(self, suffix: str, name: str, train_indices: Indices, held_out_indices: Indices) -> None:
        labels = np.unique(self.data.labels[np.concatenate([train_indices, held_out_indices])])
        logit_indices = torch.from_numpy(np.searchsorted(labels, self.data.labels))
        classifier = self.classifiers.add_classifier(
            ClassifierData(name, self.episodes.load_crops, logit_indices, len(labels), train_indices, held_out_indices)
        )
        target_logit_indices = torch.from_numpy(np.searchsorted(labels, self.target_labels))
        self.classifiers_by_suffix[suffix] = TargetClassifier(classifier, target_logit_indices)

    # Loading images

    def _load_contents(self, positions: Indices) -> Tensor:
        return self.images(self.episodes.load_crops(self.shuffled_contents[positions]))

    def _sample_references(self, target: int, seed: int) -> Tensor:
        """Return images of the class for the largest K, repeated only if it has too few. Each K takes the first K."""
        shuffled = np.random.default_rng(seed).permutation(self.episodes.by_class[self.target_labels[target]])
        return self.images(self.episodes.load_crops(np.resize(shuffled, self.shot_counts[-1])))

    def _filter_target_images(self, indices: Indices) -> Indices:
        return indices[np.isin(self.data.labels[indices], self.target_labels)]

    def _load_real_images(self, indices: Indices) -> tuple[Tensor, Indices]:
        """Return the images at `indices`, and the target that each belongs to."""
        targets = np.searchsorted(self.target_labels, self.data.labels[indices])
        return self.images(self.episodes.load_crops(indices)), targets

    # Translating and measuring

    def _get_model_labels(self, targets: Indices) -> Tensor:
        """Return each target's index in the model's labels, or their number for a class that it never saw."""
        labels = self.model.labels
        names = [self.target_names[target] for target in targets]
        return torch.tensor([labels.index(name) if name in labels else len(labels) for name in names])

    def _translate_cases(self, draw: Draw, content: Tensor, references: Tensor, targets: Indices) -> Tensor:
        target_count = len(self.target_labels)
        shot_count = references.shape[1]
        cases = []
        for row, target in enumerate(targets):
            case_index = draw.start + row
            name = self.target_names[target]
            # The examples are the first contents, each with a different target class.
            content_position = case_index // target_count
            example_target = content_position * max(1, target_count // MAX_EXAMPLES) % target_count
            is_candidate = (
                content_position < MAX_EXAMPLES and target == example_target and shot_count == self.headline_shot_count
            )
            details: dict[str, str | int] = {"class": name, "shots": shot_count}
            request = f"{name}, K={shot_count}"
            cases.append(Case(case_index, request, content[row], references[row], details, is_candidate))
        return self.outputs(cases, lambda: self.translate_to_targets(content, references, targets))

    def _classify_images(self, tally: MetricAccumulator, role: str, images: Tensor, targets: Indices) -> Tensor:
        """Add all classifiers' measurements, and return the main one's (batch,) probabilities of the targets."""
        # Per-class measurements are (batch, targets), with NaN outside the column of each image's own target.
        target_mask = torch.where(torch.eye(len(self.target_labels), dtype=torch.bool)[targets], 1.0, math.nan)
        encoded = self.classifiers.encode_images(images, real=role in ("floor", "ceiling"))
        tally.add(role, self.classifiers.measure_realism(encoded))
        classifier, logit_indices = self.classifiers_by_suffix[self._main_suffix]
        if isinstance(classifier, LinearProbe):
            similarity = cosine_similarity(encoded, classifier.mean_features[logit_indices[targets]])
            tally.add(role, {"likeness": target_mask * similarity[:, None]})

        probabilities = {}
        for suffix, (classifier, logit_indices) in self.classifiers_by_suffix.items():
            distribution = classifier(encoded).softmax(1)
            probability = distribution.gather(1, logit_indices[targets, None])
            target_rank = (distribution >= probability).sum(1, keepdim=True)
            measurements = {
                "top1": target_mask * (target_rank <= 1),
                "top5": target_mask * (target_rank <= 5),
                "probability": target_mask * probability,
                "distribution": distribution,
                "entropy": torch.special.entr(distribution).sum(1),
            }
            tally.add(role, {name + suffix: values for name, values in measurements.items()})
            probabilities[suffix] = probability[:, 0]
        return probabilities[self._main_suffix]

    def _measure_dipd(self, tally: MetricAccumulator, images_by_role: dict[str, Tensor], content: Tensor) -> None:
        if not self.dipd_network:
            return
        content_features = self.dipd_network(content)
        for role, images in images_by_role.items():
            features = content_features if role == "floor" else self.dipd_network(images)
            tally.add(role, {"dipd": (features - content_features).square().mean((1, 2, 3))})

    def _store_features_by_target(
        self, tally: MetricAccumulator, roles: list[str], images: Tensor, targets: Indices
    ) -> None:
        if self.backbone:
            for role, target, features in zip(roles, targets.tolist(), self.backbone(images), strict=True):
                tally.store_features(role, features[None], group=target)

    # Building the report

    def _create_scores(
        self,
        name: str,
        definition: ScoreDefinition,
        values: dict[str, float],
        margins: dict[str, float],
        backbone: str | None,
    ) -> dict[str, Score]:
        """Return the headline score from each role's value and margin, and one score per K if there are several."""
        headline = Score(
            values[self.headline_role],
            definition.meaning,
            self.case_count,
            floor=values["floor"],
            second_floor=values["second_floor"],
            ceiling=values["ceiling"],
            backbone=backbone,
            higher_is_better=definition.higher_is_better,
            margin=margins[self.headline_role],
        )
        scores = {name: headline}
        if len(self.shot_counts) > 1:
            for role in map(_format_role, self.shot_counts):
                scores[f"{name}_{role}"] = replace(
                    headline, value=values[role], margin=margins[role], second_floor=math.nan, headline=False
                )
        return scores

    def _add_class_rows(self, tally: MetricAccumulator, report: Report) -> None:
        """Add each target class's top-1 accuracy to `report.by_label`."""
        name = f"top1{self._main_suffix}"
        columns = {name: tally.compute_column_means(self.headline_role, name)}
        columns |= {role: tally.compute_column_means(role, name) for role in BASELINE_ROLES}
        for target, class_name in enumerate(self.target_names):
            cells = {column: float(values[target]) for column, values in columns.items()}
            report.by_label.append({"class": class_name} | cells)

    def _explain_uninformative_score(self, name: str) -> str | None:
        """Return why every model would get the same value for this score, or None if it is informative."""
        entry = self.classifiers_by_suffix.get(ALL_CLASSES_SUFFIX if name.endswith(ALL_CLASSES_SUFFIX) else "")
        lacks_classifier = name in ("top1", "top5", "probability") and entry is None
        if (name.startswith("inception_score") or lacks_classifier) and len(self.target_labels) == 1:
            return "It requires two or more target classes, and there is only one."
        if name.startswith("top5") and entry and entry.classifier.data.output_count <= 5:
            return f"Its classifier has only {entry.classifier.data.output_count} classes, so any image would pass."
        return None

    def _compute_mean_distances(self, tally: MetricAccumulator, report: Report, metric: str) -> dict[str, float]:
        """Return each role's FID or KID, averaged over the classes that have enough images; empty if none has."""
        included = []
        excluded_names = []
        for target, class_name in enumerate(self.target_names):
            distances, _ = compute_role_distances(tally, self.roles, target, metric)
            if len(distances) == len(self.roles):
                included.append(distances)
            else:
                excluded_names.append(class_name)
        if not included:
            if self.backbone:
                report.missing["mfid"] = (
                    f"{TOO_FEW_SAMPLES_REASON} That applies to each class, which needs as many again to compare with."
                )
            return {}
        if excluded_names:
            report.warnings.append(
                f"m{metric} covers {len(included)} of {len(self.target_names)} classes. "
                f"These have fewer than {2 * MIN_FID_SAMPLES} images: {', '.join(excluded_names)}."
            )
        return {role: float(np.mean([distances[role] for distances in included])) for role in self.roles}


def _format_role(shot_count: int) -> str:
    """Return the role of the model's outputs from `shot_count` references. It is also the suffix of their scores."""
    return f"k{shot_count}"
