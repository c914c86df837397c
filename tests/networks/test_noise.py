import torch
from scipy import stats

from networks.noise import normal_noise


def test_normal_noise_is_normal_and_uncorrelated_across_seeds_purposes_and_positions():
    seeds = torch.tensor([0, 1, 2**32 - 1])
    rows = torch.cat([normal_noise(seeds, purpose, torch.empty(3, 20_000)) for purpose in (0, 1)])
    assert stats.kstest(rows.flatten(), "norm").pvalue > 0.01
    correlations = torch.cat([rows, rows.roll(1, 1)]).corrcoef()
    assert (correlations - torch.eye(12)).abs().max() < 0.03
