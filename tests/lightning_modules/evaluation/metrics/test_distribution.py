import numpy as np
import pytest
import torch
from scipy.linalg import sqrtm

from lightning_modules.evaluation.metrics.distribution import compute_distances, compute_fid


@pytest.mark.filterwarnings("ignore:Matrix is singular")
@pytest.mark.parametrize("sample_count", [10, 300], ids=["fewer samples than features", "more samples than features"])
def test_fid_matches_the_formula(sample_count):
    rng = np.random.default_rng(0)
    first = rng.normal(size=(sample_count, 48)) * rng.uniform(0.5, 2, 48)
    second = rng.normal(0.3, size=(sample_count + 3, 48))
    first_covariance = np.cov(first.T)
    second_covariance = np.cov(second.T)
    trace = np.trace(first_covariance + second_covariance - 2 * sqrtm(first_covariance @ second_covariance).real)
    expected = np.square(first.mean(0) - second.mean(0)).sum() + trace
    assert compute_fid(torch.tensor(first), torch.tensor(second)) == pytest.approx(expected, rel=1e-5)


def test_kid_matches_the_formula():
    def compute_kernel(first, second):
        return (first @ second.T / 8 + 1) ** 3

    rng = np.random.default_rng(0)
    real = rng.normal(size=(60, 8))
    fake = rng.normal(0.5, size=(60, 8))
    off_diagonal = ~np.eye(60, dtype=bool)
    expected = (
        compute_kernel(real, real)[off_diagonal].mean()
        + compute_kernel(fake, fake)[off_diagonal].mean()
        - 2 * compute_kernel(real, fake).mean()
    )
    distances, _ = compute_distances(torch.tensor(real), {"fake": torch.tensor(fake)}, "kid")
    assert distances == {"fake": pytest.approx(expected)}


def test_compute_distances_truncates_all_candidates_to_the_smallest():
    real, small, large = torch.randn(900, 8, generator=torch.Generator().manual_seed(0)).split([240, 60, 600])
    distances, sample_count = compute_distances(real, {"small": small, "large": large}, "fid")
    assert sample_count == 60
    assert distances["large"] == compute_fid(real, large[:60])
    assert compute_distances(real, {"small": small[:24], "large": large}, "fid") == ({}, 24)
