"""Leakage on images whose labels have known regions."""

import torch

from lightning_modules.evaluation.metrics.leakage import find_unrelated_regions, measure_leakage


def test_leakage_counts_the_region_of_a_correlated_label():
    torch.manual_seed(0)
    top = torch.rand(500) < 0.5
    bottom = top ^ (torch.rand(500) < 0.1)  # it mostly comes with the other label
    images = 0.02 * torch.randn(500, 3, 32, 32)
    images[top, :, :16] += 0.5
    images[bottom, :, 16:] += 0.1
    regions = find_unrelated_regions(images, torch.stack([top, bottom], 1))

    edits = images[:1, None].repeat(1, 2, 1, 1, 1)
    edits[:, 0, :, :16] += 50 / 127.5  # only its own half
    edits[:, 1] -= 20 / 127.5  # both halves
    torch.testing.assert_close(measure_leakage(edits, images[:1], regions), torch.tensor([[0.0, 20.0]]))
