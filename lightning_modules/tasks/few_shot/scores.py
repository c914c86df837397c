"""The definitions of the few-shot scores, and the baseline that only tints the input."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from lightning_modules.evaluation.metrics.accumulator import MetricAccumulator
from lightning_modules.evaluation.metrics.image import quantize_images

ALL_CLASSES_SUFFIX = "_all"  # of the scores from the classifier of both source and target classes


class ScoreDefinition(NamedTuple):
    """The fields of a Score that do not depend on the measurements."""

    meaning: str
    higher_is_better: bool | None


MAIN_SCORES = {
    "top1": ScoreDefinition("The target class is the classifier's top prediction", True),
    "likeness": ScoreDefinition("Feature similarity to the target class's images", True),
}
PAPER_SCORES = {  # the other scores of FUNIT's paper
    "top5": ScoreDefinition("The target class is among the classifier's top five predictions", True),
    "probability": ScoreDefinition("The classifier's probability of the target class", True),
    "inception_score": ScoreDefinition("The effective number of classes that are recognized in the outputs", True),
    "top1_all": ScoreDefinition("As top1, by the classifier of all classes", True),
    "top5_all": ScoreDefinition("As top5, by the classifier of all classes", True),
    "inception_score_all": ScoreDefinition("As inception_score, by the classifier of all classes", True),
    "dipd": ScoreDefinition("Domain-invariant perceptual distance from the content's pose", False),
    "mfid": ScoreDefinition("FID to the target class's images, averaged over classes", False),
    "mkid": ScoreDefinition("KID to the target class's images, averaged over classes", False),
}


def compute_score_value(tally: MetricAccumulator, role: str, name: str) -> float:
    """Return a role's value of the score `name`: its measurement's mean, except for the inception scores."""
    if not name.startswith("inception_score"):
        return tally.compute_mean(role, name)
    suffix = name.removeprefix("inception_score")
    marginal_entropy = float(torch.special.entr(tally.compute_column_means(role, f"distribution{suffix}")).sum())
    return math.exp(marginal_entropy - tally.compute_mean(role, f"entropy{suffix}"))


def tint_to_references(content: Tensor, references: Tensor) -> Tensor:
    """Shift (batch, 3, H, W) `content` to the mean color of its (batch, K, 3, H, W) `references`."""
    shift = references.mean((1, 3, 4)) - content.mean((2, 3))
    return quantize_images(content + shift[..., None, None])
