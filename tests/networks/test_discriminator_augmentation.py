import pytest
import torch
from torch.nn import functional as F

from networks.augmentation import augment_images, augment_with_probability
from networks.noise import generate_uniform_noise


def test_augment_images_matches_grid_sample_and_depends_only_on_each_seed():
    image = torch.rand(8, 3, 12, 12, dtype=torch.float64)
    seeds = torch.arange(8)
    shift_y, shift_x, zoom, flip, brightness, contrast = (2 * generate_uniform_noise(seeds, 1, 6).double() - 1).T
    assert 0 < (flip > 0).sum() < 8
    scale = 1 + 0.1 * zoom
    zero = torch.zeros_like(scale)
    affine = torch.stack([scale * flip.sign(), zero, 0.12 * shift_x, zero, scale, 0.12 * shift_y], 1).view(8, 2, 3)
    warped = F.grid_sample(image, F.affine_grid(affine, [8, 3, 20, 20], False), "bilinear", "border", False)
    expected = warped * (1 + 0.15 * contrast.view(8, 1, 1, 1)) + 0.1 * brightness.view(8, 1, 1, 1)
    torch.testing.assert_close(augment_images(image, seeds, 1, 20), expected, rtol=0, atol=1e-5)
    torch.testing.assert_close(augment_images(image[5:], seeds[5:], 1, 20), expected[5:], rtol=0, atol=1e-5)


def test_augment_with_probability_0_is_the_identity():
    image = torch.rand(8, 3, 12, 10)
    torch.testing.assert_close(augment_with_probability(image, torch.arange(8), torch.tensor(0.0)), image)


def test_augment_with_probability_depends_only_on_each_seed_and_is_differentiable():
    image = torch.rand(3, 3, 4, 4, dtype=torch.float64, requires_grad=True)
    seeds = torch.arange(3)
    probability = torch.tensor(0.8)
    augmented = augment_with_probability(image, seeds, probability)
    torch.testing.assert_close(augment_with_probability(image[2:], seeds[2:], probability), augmented[2:])
    assert torch.autograd.gradcheck(lambda x: augment_with_probability(x, seeds, probability), image, fast_mode=True)


def test_augment_with_probability_skips_each_of_8_transforms_independently():
    image = torch.rand(1, 3, 16, 16).expand(2000, -1, -1, -1)
    augmented = augment_with_probability(image, torch.arange(2000), torch.tensor(0.1))
    unchanged_fraction = float(((augmented - image).abs().amax((1, 2, 3)) < 1e-4).float().mean())
    # A flip is the identity in 1 of 2 cases, a rotation in 1 of 4, and a translation by up to 2 pixels in 1 of 16.
    assert unchanged_fraction == pytest.approx(0.9**5 * 0.95 * 0.925 * (0.9 + 0.1 / 16), abs=0.03)


def test_augment_with_probability_1_keeps_each_hair_color_nearest_to_itself():
    black_brown_blond_gray = torch.tensor([[25, 22, 20], [100, 65, 40], [220, 185, 120], [160, 160, 160]]) / 127.5 - 1
    colors = black_brown_blond_gray.repeat(200, 1)
    augmented = augment_with_probability(
        colors[..., None, None].expand(-1, -1, 4, 4), torch.arange(800), torch.ones(())
    )
    nearest = torch.cdist(augmented.mean((2, 3)), black_brown_blond_gray).argmin(1)
    assert nearest.tolist() == [0, 1, 2, 3] * 200
