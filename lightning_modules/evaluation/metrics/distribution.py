"""FID and KID between sets of features."""

import math
import warnings
from collections.abc import Hashable, Sequence

import torch
from torch import Tensor, nn
from torchmetrics.image.fid import FrechetInceptionDistance
from torchmetrics.image.kid import KernelInceptionDistance

from lightning_modules.evaluation.metrics.accumulator import MetricAccumulator

MIN_FID_SAMPLES = 50
MAX_KID_SUBSET_COUNT = 100
MAX_KID_SUBSET_SIZE = 1000
TOO_FEW_SAMPLES_REASON = (
    f"It needs at least {MIN_FID_SAMPLES} outputs and as many held-out real images; with fewer it is mostly noise."
)


class _PrecomputedFeatures(nn.Identity):
    """Passes features to torchmetrics, which expects a feature extractor."""

    def __init__(self, feature_count: int) -> None:
        super().__init__()
        self.num_features = feature_count


def compute_fid(first: Tensor, second: Tensor) -> float:
    """Return the FID between two (samples, features) sets, or NaN if either has fewer than two samples."""
    if min(len(first), len(second)) < 2:
        return math.nan
    features = torch.cat([first, second]).double()
    if len(features) < features.shape[1]:
        # Projecting onto the span of the samples preserves the distance, and shrinks the eigenvalue problem.
        features = torch.linalg.qr(features.T, mode="r").R.T
    metric = FrechetInceptionDistance(_PrecomputedFeatures(features.shape[1]), sync_on_compute=False)
    metric.update(features[: len(first)], real=True)
    metric.update(features[len(first) :], real=False)
    return float(metric.compute())


def compute_kid(first: Tensor, second: Tensor) -> float:
    """Return the KID between two (samples, features) sets. The estimate is unbiased, so it can be slightly negative."""
    subset_size = min(len(first), len(second), MAX_KID_SUBSET_SIZE)
    # With few samples, more subsets than this would repeat each other.
    subset_count = min(math.ceil(max(len(first), len(second)) / subset_size) ** 2, MAX_KID_SUBSET_COUNT)
    # torchmetrics warns that the metric keeps all features in memory.
    with warnings.catch_warnings(action="ignore"), torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        metric = KernelInceptionDistance(nn.Identity(), subset_count, subset_size, sync_on_compute=False)
        metric.update(first.double(), real=True)
        metric.update(second.double(), real=False)
        return float(metric.compute()[0])


DISTANCES = {"fid": compute_fid, "kid": compute_kid}


def compute_distances(real: Tensor, candidates: dict[str, Tensor], metric: str) -> tuple[dict[str, float], int]:
    """Compute the distance from each candidate set to the real one.

    All candidates are truncated to the same number of samples, because FID increases as that number decreases.

    Args:
        real: (samples, features).
        candidates: By name, (samples, features).
        metric: "fid" or "kid".

    Returns:
        The distances by name, which are empty if any set has fewer than MIN_FID_SAMPLES samples, and the number of
        samples in each truncated candidate.
    """
    sample_count = min(map(len, candidates.values()), default=0)
    if min(sample_count, len(real)) < MIN_FID_SAMPLES:
        return {}, sample_count
    distances = {name: DISTANCES[metric](real, features[:sample_count]) for name, features in candidates.items()}
    return distances, sample_count


def compute_role_distances(
    tally: MetricAccumulator, roles: Sequence[str], group: Hashable, metric: str
) -> tuple[dict[str, float], int]:
    """Apply `compute_distances` to a group's features: from each of `roles` that has any, to the role "real"."""
    features_by_role = {role: tally.get_features(role, group) for role in roles}
    candidates = {role: features for role, features in features_by_role.items() if len(features)}
    return compute_distances(tally.get_features("real", group), candidates, metric)
