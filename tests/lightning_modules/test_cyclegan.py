import numpy as np
import pytest
import torch

from lightning_modules.cyclegan import ImagePool


def test_image_pool_fills_and_then_swaps_half_of_the_fakes():
    pool = ImagePool(pool_size=5, crop_shape=(1, 1))
    seeds = torch.tensor(np.random.default_rng(0).integers(2**32, size=(200, 2)))
    fakes = torch.arange(400.0).view(200, 2, 1, 1, 1).expand(-1, -1, 3, 1, 1)  # each pixel is its image's index
    returned = torch.cat([pool.exchange_images(fakes[step], seeds[step], step) for step in range(200)])[:, 0, 0, 0]
    assert returned[:5].tolist() == [0, 1, 2, 3, 4]
    assert (returned < torch.arange(400)).float().mean() == pytest.approx(0.5, abs=0.08)
    # No fake is lost. The first five are returned when they are stored, and again when they are replaced.
    assert sorted([*returned[5:].tolist(), *pool.images[:, 0, 0, 0].tolist()]) == list(range(400))
