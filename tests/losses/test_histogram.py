from fractions import Fraction

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from losses.histogram import histogram_loss, match_histograms


def match_levels(levels, reference_levels):
    """Map each level to the first reference level whose cumulative frequency is at least its own."""

    def compute_cdf(values, level):
        return Fraction(int((values <= level).sum()), len(values))

    candidates = np.unique(reference_levels)
    return [
        next(match for match in candidates if compute_cdf(reference_levels, match) >= compute_cdf(levels, level))
        for level in levels
    ]


def add_subpixel_offset(levels):
    """Move integer levels into the interior of their bins, where a generator's output lies."""
    return levels + 0.25 * (levels < 255)


def build_example(seed, low=0, high=256):
    """Return the levels and masks of an image (index 0) and a reference (1), and the same as the loss's arguments."""
    rng = np.random.default_rng(seed)
    levels = rng.integers(low, high, (2, 2, 3, 5, 5))
    regions = rng.random((2, 2, 2, 5, 5)) < 0.6
    arguments = {
        "image": (torch.tensor(add_subpixel_offset(levels[0])) / 127.5 - 1).float(),
        "regions": torch.tensor(regions[0]),
        "reference": (torch.tensor(levels[1]) / 127.5 - 1).float(),
        "reference_regions": torch.tensor(regions[1]),
    }
    return levels, regions, arguments


@given(st.integers(0, 2**32), st.sampled_from([(0, 256), (0, 3), (253, 256)]))
def test_match_histograms_follows_the_definition_including_the_extreme_levels(seed, level_range):
    levels, regions, arguments = build_example(seed, *level_range)
    matched = match_histograms(**arguments).numpy()
    for sample, region, channel in np.ndindex(2, 2, 3):
        mask, reference_mask = regions[:, sample, region]
        expected = match_levels(levels[0, sample, channel][mask], levels[1, sample, channel][reference_mask])
        assert matched[sample, region, channel][mask].tolist() == expected


def test_histogram_loss_averages_over_the_whole_image():
    levels, regions, arguments = build_example(0)
    total = 0
    for sample, channel in np.ndindex(2, 3):
        region_levels = levels[0, sample, channel][regions[0, sample, 1]]
        target = match_levels(region_levels, levels[1, sample, channel][regions[1, sample, 1]])
        total += np.abs(add_subpixel_offset(region_levels) - target).sum()
    assert histogram_loss(**arguments)[1] == pytest.approx(total / (2 * 3 * 5 * 5), rel=1e-5)


@pytest.mark.parametrize("masks_name", ["regions", "reference_regions"])
def test_histogram_loss_skips_only_the_empty_region(masks_name):
    _, _, arguments = build_example(1)
    complete_losses = histogram_loss(**arguments)
    arguments[masks_name][:, 0] = False
    assert histogram_loss(**arguments).tolist() == [0, complete_losses[1]]
