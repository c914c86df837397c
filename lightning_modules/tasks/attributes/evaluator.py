"""STGAN's evaluation protocol: reconstruct each face, and flip each of its attributes in turn."""

import math
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from datamodules.celeba import AttributeSplit, CelebA
from datamodules.stream import Draw
from lightning_modules.errors import RunError
from lightning_modules.evaluation.cases import LIST_SEPARATOR, MAX_EXAMPLES, Case
from lightning_modules.evaluation.classifiers.base import ClassifierData
from lightning_modules.evaluation.classifiers.features import load_feature_extractor
from lightning_modules.evaluation.classifiers.linear_probe import LinearProbe, shuffle_indices
from lightning_modules.evaluation.evaluator import Evaluator, share_gained, tallied
from lightning_modules.evaluation.metrics.accumulator import MetricAccumulator
from lightning_modules.evaluation.metrics.backbones import load_backbone
from lightning_modules.evaluation.metrics.image import compute_psnr, compute_ssim, measure_preservation, resize_images
from lightning_modules.evaluation.metrics.leakage import REGION_GRID_SIZE, find_unrelated_regions, measure_leakage
from lightning_modules.evaluation.metrics.overall import add_gains
from lightning_modules.evaluation.reporting.report import Report, Score
from lightning_modules.evaluation.reporting.summary import format_baselines
from lightning_modules.tasks.attributes.model import AttributeModel

# Sampling noise alone separates two mean features, so `distance` is corrected to these standard sample sizes.
STANDARD_EDIT_COUNT = 40
STANDARD_REAL_COUNT = 100
LEAKAGE_IMAGE_COUNT = 2000  # the training images from which each attribute's region is estimated


class AttributeEvaluator(Evaluator[CelebA]):
    """Each case is one face, with one reconstruction and one edit per attribute."""

    model: AttributeModel
    names_cases = True
    pretrained_factories = (load_backbone, load_feature_extractor)

    def setup(self) -> None:
        if self.model.labels != self.data.attributes:
            raise RunError(
                f"data.attributes is [{','.join(self.data.attributes)}], but the model edits other attributes. "
                f"Use --data.attributes [{','.join(self.model.labels)}]."
            )
        self.faces: AttributeSplit = self.data.splits[self.split]
        train = self.data.splits["train"]
        labels = torch.from_numpy(self.data.labels).float()
        held_out_indices = self.data.splits["val"].members
        self.classifier = self.classifiers.add_classifier(
            ClassifierData("attributes", train.load_pixels, labels, labels.shape[1], train.members, held_out_indices)
        )
        indices = shuffle_indices(train.members, self.options.seed)[:LEAKAGE_IMAGE_COUNT]
        batches = np.array_split(indices, math.ceil(len(indices) / self.options.batch_size))
        thumbnails = [resize_images(self.images(train.load_pixels(batch)), REGION_GRID_SIZE) for batch in batches]
        self.unrelated_regions = find_unrelated_regions(torch.cat(thumbnails), labels[indices])

    def measure(self, draw: Draw, tally: MetricAccumulator) -> None:
        attribute_count = len(self.data.attributes)
        batch = self.faces.batch(draw)
        images = self.images(batch.image)
        source = batch.source.to(self.model.device)
        reconstructions = self._edit_faces(draw, images, source, torch.zeros_like(source))
        # Dimension 1 of `changes` and `edits` is the flipped attribute.
        changes = torch.stack([self.model.build_flip_change(source, index) for index in range(attribute_count)], 1)
        edits = torch.stack(
            [self._edit_faces(draw, images, source, changes[:, index], index) for index in range(attribute_count)], 1
        )

        tally.add("value", {"psnr": compute_psnr(reconstructions, images)})
        tally.add("value", {"ssim": compute_ssim(reconstructions, images)})
        self._classify_edits(tally, images, reconstructions, edits, batch.source.bool(), changes.cpu())
        preservation = measure_preservation(edits.flatten(0, 1), images.repeat_interleave(attribute_count, 0))
        tally.add("value", _group_by_face(preservation, len(images)))
        tally.add("value", {"leakage": measure_leakage(edits, images, self.unrelated_regions)})
        tally.add("floor", measure_preservation(images, images))
        self._store_fid_features(tally, draw, images, edits)

    def measure_real_images(self, tally: MetricAccumulator) -> None:
        """Measure the ceiling, on up to STANDARD_EDIT_COUNT held-out faces that have each attribute."""
        shuffled = shuffle_indices(self.faces.members, self.options.seed)
        indices_by_attribute = [shuffled[column][:STANDARD_EDIT_COUNT] for column in self.data.labels[shuffled].T]
        indices = np.unique(np.concatenate(indices_by_attribute))
        is_selected = torch.from_numpy(np.stack([np.isin(indices, selected) for selected in indices_by_attribute], 1))
        for draw in self.iter_draws(len(indices), "Classifying real images"):
            rows = slice(draw.start, draw.start + draw.size)
            encoded = self.classifiers.encode_images(self.images(self.faces.load_pixels(indices[rows])), real=True)
            tally.add(
                "ceiling", self._measure_presence(encoded[:, None], self.classifier(encoded) > 0, is_selected[rows])
            )
            tally.add("ceiling", self.classifiers.measure_realism(encoded))

    def summarise(self, tally: MetricAccumulator, report: Report) -> None:
        backbone = self.classifier.backbone_name
        scores = report.scores
        scores["seen"] = tallied(
            tally, "seen", "Added attributes that the classifier detects", higher_is_better=True, backbone=backbone
        )
        columns = {
            "seen": tally.compute_column_means("value", "seen"),
            "floor": tally.compute_column_means("floor", "seen"),
            "ceiling": tally.compute_column_means("ceiling", "seen"),
        }
        if isinstance(self.classifier, LinearProbe):
            columns["distance"] = _compute_feature_distances(tally, "value", self.classifier)
            scores["distance"] = Score(
                float(columns["distance"].nanmean()),
                "Feature distance from the edits to real faces that have the attribute",
                scores["seen"].samples,
                floor=float(_compute_feature_distances(tally, "floor", self.classifier).nanmean()),
                ceiling=float(_compute_feature_distances(tally, "ceiling", self.classifier).nanmean()),
                backbone=backbone,
                higher_is_better=False,
            )
        scores |= self.compute_common_scores(tally)
        meaning = "Additions and removals that the classifier detects"
        scores["accuracy"] = tallied(tally, "accuracy", meaning, higher_is_better=True, backbone=backbone)
        meaning = "Other attributes that an edit changes"
        scores["damage"] = tallied(tally, "damage", meaning, higher_is_better=False, backbone=backbone)
        meaning = "Change in the half of the image that the attribute affects least, in 8-bit levels"
        scores["leakage"] = tallied(tally, "leakage", meaning, higher_is_better=False, floor=0.0)
        meaning = "Reconstruction quality when no change is requested, in dB; a copy's is infinite"
        scores["psnr"] = tallied(tally, "psnr", meaning, higher_is_better=True)
        meaning = "Reconstruction quality by structural similarity"
        scores["ssim"] = tallied(tally, "ssim", meaning, higher_is_better=True, floor=1.0)
        self.add_distance_scores(tally, report, "from the edits to training images")

        columns |= {name: tally.compute_column_means("value", name) for name in ("accuracy", "damage", "leakage")}
        for index, attribute in enumerate(self.data.attributes):
            cells = {name: float(values[index]) for name, values in columns.items()}
            report.by_label.append({"attribute": attribute} | cells)

    def progress(self, report: Report) -> float:
        return share_gained(report.scores["accuracy"], best=1.0)

    def format_summary(self, report: Report) -> list[str]:
        score = report.scores.get("seen")
        if score is None:
            return []
        return [
            f"When the model adds an attribute, the classifier detects it in {score.value:.0%} of the outputs.",
            format_baselines(report, score, ".0%"),
        ]

    def _edit_faces(
        self, draw: Draw, images: Tensor, source: Tensor, change: Tensor, flipped_index: int | None = None
    ) -> Tensor:
        """Return the outputs for `change`, which flips the attribute `flipped_index`, or none if that is None."""
        names = np.array(self.data.attributes)
        source_masks = source.cpu().numpy() > 0.5
        target_masks = (source + change).cpu().numpy() > 0.5
        cases = []
        for row, image in enumerate(images):
            case_index = draw.start + row
            if flipped_index is None:
                request = "unchanged"
            else:
                request = f"{'remove' if source_masks[row, flipped_index] else 'add'} {names[flipped_index]}"
            details = {
                "has": LIST_SEPARATOR.join(names[source_masks[row]]),
                "should_have": LIST_SEPARATOR.join(names[target_masks[row]]),
            }
            is_candidate = case_index < MAX_EXAMPLES and flipped_index == case_index % len(names)
            cases.append(Case(case_index, request, image, details=details, is_example_candidate=is_candidate))
        return self.outputs(cases, lambda: self.translate(images, change, source))

    def _classify_edits(
        self,
        tally: MetricAccumulator,
        images: Tensor,
        reconstructions: Tensor,
        edits: Tensor,
        labels: Tensor,
        changes: Tensor,
    ) -> None:
        """Add all measurements that use the classifier.

        Args:
            tally: Receives them.
            images: The inputs, (faces, 3, H, W).
            reconstructions: The outputs when no change is requested, which are the controls.
            edits: (faces, flipped attribute, 3, H, W).
            labels: The inputs' true attributes, boolean (faces, attributes).
            changes: (faces, flipped attribute, attributes).
        """
        encoded_inputs = self.classifiers.encode_images(images, real=True)
        input_predictions = self.classifier(encoded_inputs) > 0
        tally.add("ceiling", {"accuracy": input_predictions == labels})
        encoded_edits = torch.stack([self.classifiers.encode_images(edit) for edit in edits.unbind(1)], 1)
        accuracy_per_face = {}
        for role, encoded in (("value", encoded_edits), ("floor", encoded_inputs[:, None].expand_as(encoded_edits))):
            predictions = torch.stack([self.classifier(column) > 0 for column in encoded.unbind(1)], 1)
            flipped_predictions = predictions.diagonal(dim1=1, dim2=2)
            is_flipped = flipped_predictions != labels
            # A conflicting attribute that the edit clears has a nonzero change, so it does not count as damage.
            is_damaged = torch.where(changes == 0, (predictions != input_predictions[:, None]).float(), math.nan)
            tally.add(role, {"accuracy": is_flipped, "damage": is_damaged.nanmean(2)})
            tally.add(role, self._measure_presence(encoded, flipped_predictions, ~labels))
            tally.add(role, _group_by_face(self.classifiers.measure_realism(encoded.flatten(0, 1)), len(images)))
            accuracy_per_face[role] = is_flipped.float().mean(1)
        is_control_flipped = (self.classifier(self.classifiers.encode_images(reconstructions)) > 0) != labels
        add_gains(tally, accuracy_per_face["value"], is_control_flipped.float().mean(1), accuracy_per_face["floor"])

    def _measure_presence(self, encoded: Tensor, is_detected: Tensor, is_expected: Tensor) -> dict[str, Tensor]:
        """Measure the images that are expected to have an attribute. All three tensors are (faces, attributes, …)."""
        mask = torch.where(is_expected, 1.0, math.nan)
        measurements = {"seen": mask * is_detected}
        if self.classifiers.extractor:
            measurements["features"] = mask[..., None] * encoded
        return measurements

    def _store_fid_features(self, tally: MetricAccumulator, draw: Draw, images: Tensor, edits: Tensor) -> None:
        """Store the features of one edit per face, cycling through the attributes, and of as many training images."""
        if not self.backbone:
            return
        attribute_indices = [(draw.start + row) % len(self.data.attributes) for row in range(draw.size)]
        self.store_backbone_features(tally, "value", edits[range(draw.size), attribute_indices])
        input_features = self.backbone(images)  # the inputs are both the copies and the held-out real images
        tally.store_features("floor", input_features)
        tally.store_features("ceiling", input_features)
        unaugmented = replace(self.data.splits["train"], flip=False, balanced=False)
        self.store_backbone_features(tally, "real", self.images(unaugmented.batch(draw).image))


def _group_by_face(measurements: dict[str, Tensor], face_count: int) -> dict[str, Tensor]:
    """Reshape (faces × attributes,) measurements to (faces, attributes), since one face's edits are not independent."""
    return {name: values.view(face_count, -1) for name, values in measurements.items()}


def _compute_feature_distances(tally: MetricAccumulator, role: str, probe: LinearProbe) -> Tensor:
    """Return each attribute's squared distance between the role's and the real mean features, at the standard sizes."""
    if not tally.count_samples(role, "features"):
        return torch.full((len(probe.mean_features),), math.nan)
    mean_features = tally.compute_column_means(role, "features")
    real_counts = torch.tensor([len(features) for features in probe.features_by_label])
    distances = (mean_features - probe.mean_features).square().sum(1)
    for means, counts, standard_count in (
        (mean_features, tally.get_column_counts(role, "seen"), STANDARD_EDIT_COUNT),
        (probe.mean_features, real_counts, STANDARD_REAL_COUNT),
    ):
        variances = (1 - means.square().sum(1)) * counts / (counts - 1)  # since the features have unit norm
        distances += torch.where(counts > 1, variances * (1 / standard_count - 1 / counts), math.nan)
    return distances
