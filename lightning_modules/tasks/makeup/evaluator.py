"""Evaluation of makeup transfer. BeautyGAN's paper has no metric, so these scores measure what its losses optimize."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F
from torchvision.ops import masks_to_boxes
from torchvision.transforms.v2.functional import autocontrast, rgb_to_grayscale

from datamodules.batches import MakeupBatch, convert_batch, find_enclosed_pixels, replace_tensors
from datamodules.makeup import MakeupSplit, MakeupTransfer
from datamodules.stream import Draw, Indices
from lightning_modules.evaluation.cases import MAX_EXAMPLES, Case
from lightning_modules.evaluation.classifiers.features import load_feature_extractor
from lightning_modules.evaluation.classifiers.linear_probe import shuffle_indices
from lightning_modules.evaluation.evaluator import Evaluator, share_gained, tallied
from lightning_modules.evaluation.metrics.accumulator import MetricAccumulator
from lightning_modules.evaluation.metrics.backbones import load_backbone
from lightning_modules.evaluation.metrics.image import measure_preservation, quantize_images, to_lab
from lightning_modules.evaluation.metrics.overall import add_gains
from lightning_modules.evaluation.metrics.retrieval import CANDIDATE_COUNT, compute_retrieval_rates
from lightning_modules.evaluation.metrics.seams import measure_seams
from lightning_modules.evaluation.reporting.report import Report
from lightning_modules.tasks.makeup.summary import format_makeup_summary
from losses.histogram import match_histograms

SCORED_REGIONS = ("lips", "shadow", "skin")
EYES_GROUP = "eyes"
EXAMPLE_CANDIDATE_COUNT = 4 * MAX_EXAMPLES  # pairs share faces, and the examples must not


class MakeupEvaluator(Evaluator[MakeupTransfer]):
    """Each case is a pair of a source face without makeup and a reference face with makeup."""

    second_floor = "histogram matching"
    names_cases = True
    pretrained_factories = (load_backbone, load_feature_extractor)
    undefined_score_reason = "No sample has the region that it measures. Check with `prepare` whether masks are blank."

    def setup(self) -> None:
        self.faces: MakeupSplit = self.data.splits[self.split]
        self.case_count = min(self.sample_limit, len(self.faces.bare) * len(self.faces.made_up))
        if extractor := self.classifiers.extractor:  # this task has no classifier, but realism needs real features
            train = self.data.splits["train"]
            groups = [
                shuffle_indices(indices, self.options.seed)[: self.options.judge_examples]
                for indices in (train.bare, train.made_up)
            ]
            self.classifiers.real_features = extractor.extract_real_features(self._load_pixels, np.concatenate(groups))

    def measure(self, draw: Draw, tally: MetricAccumulator) -> None:
        pairs = self.faces.get_distinct_pairs(draw)
        batch = convert_batch(replace_tensors(pairs, [tensor.to(self.model.device) for tensor in pairs]))
        cases = [
            Case(index, "makeup", source, [reference], is_example_candidate=index < EXAMPLE_CANDIDATE_COUNT)
            for index, (source, reference) in enumerate(zip(batch.source, batch.reference, strict=True), draw.start)
        ]
        outputs = self.outputs(cases, lambda: self.translate(batch.source, batch.reference))
        control_cases = [Case(case.index, "unchanged", case.image, [case.image]) for case in cases]
        controls = self.outputs(control_cases, lambda: self.translate(batch.source, batch.source))
        value, control, copy = (
            -_compute_color_errors(images, batch).nanmean(1) for images in (outputs, controls, batch.source)
        )
        add_gains(tally, value, control, copy)
        self._store_eye_features(tally, batch, outputs, controls)

        images_by_role = {"value": outputs, "floor": batch.source, "second_floor": _match_region_histograms(batch)}
        for role, images in images_by_role.items():
            tally.add(role, _measure_transfer(images, batch))
            encoded = self.classifiers.encode_images(images, real=role == "floor")
            tally.add(role, self.classifiers.measure_realism(encoded))
            self.store_backbone_features(tally, role, images)

    def measure_real_images(self, tally: MetricAccumulator) -> None:
        references = self.faces.made_up
        for draw in self.iter_draws(min(self.sample_limit, len(references)), "Measuring real images"):
            pixels = self._load_pixels(references[draw.indices("reference", len(references))])
            encoded = self.classifiers.encode_images(self.images(pixels), real=True)
            tally.add("ceiling", self.classifiers.measure_realism(encoded))
        if not self.backbone:
            return
        unaugmented = replace(self.data.splits["train"], flip=False)
        for role, split in (("real", unaugmented), ("ceiling", self.faces)):
            for draw in self.iter_draws(min(self.sample_limit, len(split.made_up)), "Reading real images"):
                self.store_backbone_features(tally, role, self.images(split.batch(draw).reference))

    def summarise(self, tally: MetricAccumulator, report: Report) -> None:
        for region in SCORED_REGIONS:
            meaning = "Distance from the reference's mean color in the region, in ΔE; 2 is just noticeable"
            score = tallied(tally, region, meaning, higher_is_better=False, ceiling=0.0)
            report.scores[region] = score
            report.by_label.append(
                {"region": region, "ΔE": score.value, "floor": score.floor, "second_floor": score.second_floor}
            )
        meaning = "Patches and seams: the strongest step edges added to the skin, in ΔE"
        report.scores["seams"] = tallied(tally, "seams", meaning, higher_is_better=False)
        if tally.count_samples("value", "teeth"):
            meaning = "Change between the lips of an open mouth, in ΔE"
            report.scores["teeth"] = tallied(tally, "teeth", meaning, higher_is_better=False)
        self._add_eye_retrieval(tally, report)
        report.scores |= self.compute_common_scores(tally, background="all but the skin and lips")
        self.add_distance_scores(tally, report, "from the outputs to training faces with makeup")

    def progress(self, report: Report) -> float:
        gains = [share_gained(report.scores[region], best=0.0) for region in SCORED_REGIONS]
        return float(torch.tensor(gains).nanmean())

    def format_summary(self, report: Report) -> list[str]:
        return format_makeup_summary(report)

    def _store_eye_features(
        self, tally: MetricAccumulator, batch: MakeupBatch, outputs: Tensor, controls: Tensor
    ) -> None:
        """Store the features of the references' eyes, and what the outputs' eyes gain over the controls'."""
        extractor = self.classifiers.extractor
        source_masks = batch.source_regions[:, 1:3].any(1)
        reference_masks = batch.reference_regions[:, 1:3].any(1)
        has_eyes = source_masks.any((1, 2)) & reference_masks.any((1, 2))
        if not extractor or not has_eyes.any():
            return
        output_features, control_features, reference_features = (
            extractor(_crop_to_grayscale(images[has_eyes], masks[has_eyes]))
            for images, masks in ((outputs, source_masks), (controls, source_masks), (batch.reference, reference_masks))
        )
        tally.store_features("value", output_features - control_features, EYES_GROUP)
        tally.store_features("real", reference_features, EYES_GROUP)

    def _add_eye_retrieval(self, tally: MetricAccumulator, report: Report) -> None:
        changes = tally.get_features("value", EYES_GROUP)
        if not self.classifiers.extractor or not len(changes):
            return
        tally.add("value", {"eye_retrieval": compute_retrieval_rates(changes, tally.get_features("real", EYES_GROUP))})
        if tally.count_samples("value", "eye_retrieval"):
            report.scores["eye_retrieval"] = tallied(
                tally,
                "eye_retrieval",
                f"Outputs whose eye makeup identifies their reference among {CANDIDATE_COUNT}",
                higher_is_better=True,
                floor=1 / CANDIDATE_COUNT,
                backbone=self.classifiers.extractor.name,
            )

    def _load_pixels(self, indices: Indices) -> Tensor:
        """Return uint8 (batch, H, W, 3) images, without the mask that is stored as their fourth channel."""
        return torch.from_numpy(np.stack([self.data.images[index][..., :3] for index in indices]))


def _measure_transfer(images: Tensor, batch: MakeupBatch) -> dict[str, Tensor]:
    """Return each region's color error, the seams, the teeth's change, and much is preserved; all (batch,)."""
    lips, left_shadow, right_shadow, skin = batch.source_regions.unbind(1)
    measurements = dict(zip(SCORED_REGIONS, _compute_color_errors(images, batch).unbind(1), strict=True))
    measurements["seams"] = measure_seams(images, batch.source, skin, left_shadow | right_shadow)
    mouth = find_enclosed_pixels(lips, batch.source_regions)
    color_changes = (to_lab(images) - to_lab(batch.source)).norm(dim=1)
    measurements["teeth"] = (color_changes * mouth).sum((1, 2)) / mouth.sum((1, 2))
    return measurements | measure_preservation(images, batch.source, background_mask=~batch.source_regions.any(1))


def _crop_to_grayscale(images: Tensor, masks: Tensor) -> Tensor:
    """Return each mask's bounding box at the images' size, in gray at full contrast, so that skin color is no cue."""
    crops = []
    for image, (left, top, right, bottom) in zip(images, masks_to_boxes(masks).int().tolist(), strict=True):
        crop = image[None, :, top : bottom + 1, left : right + 1]
        crops.append(F.interpolate(crop, images.shape[2:], mode="bilinear"))
    return 2 * autocontrast(rgb_to_grayscale((torch.cat(crops) + 1) / 2, num_output_channels=3)) - 1


def _compute_color_errors(images: Tensor, batch: MakeupBatch) -> Tensor:
    """Return the ΔE between each image's mean color and its reference's, as (batch, SCORED_REGIONS)."""
    colors = _compute_mean_colors(images, batch.source_regions)
    reference_colors = _compute_mean_colors(batch.reference, batch.reference_regions)
    lips, left_shadow, right_shadow, skin = (colors - reference_colors).norm(dim=2).unbind(1)
    return torch.stack([lips, torch.stack([left_shadow, right_shadow]).nanmean(0), skin], 1)


def _compute_mean_colors(images: Tensor, regions: Tensor) -> Tensor:
    """Return the (batch, regions, 3) mean CIELAB colors; NaN for an empty region."""
    return torch.einsum("bchw,brhw->brc", to_lab(images), regions.float()) / regions.sum((2, 3))[..., None]


def _match_region_histograms(batch: MakeupBatch) -> Tensor:
    """Return the sources with each region's histogram matched to the reference's: the skin first, the lips last."""
    matched = match_histograms(*batch) / 127.5 - 1
    masks = batch.source_regions & batch.reference_regions.any(dim=(2, 3), keepdim=True)
    result = batch.source
    for region in reversed(range(masks.shape[1])):
        result = torch.where(masks[:, region, None], matched[:, region], result)
    return quantize_images(result)
