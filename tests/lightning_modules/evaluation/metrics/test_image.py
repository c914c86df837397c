import numpy as np
import pytest
import torch
from skimage import color, data, metrics

from datamodules import CelebA
from datamodules.batches import to_model_range
from lightning_modules.evaluation.metrics.image import compute_edge_correlation, compute_psnr, compute_ssim, to_lab

ORIGINAL = data.astronaut()[::4, ::4]
NOISY = np.clip(ORIGINAL + np.random.default_rng(0).normal(4, 12, ORIGINAL.shape), 0, 255).astype(np.uint8)


def stack_images(*images):
    return to_model_range(torch.from_numpy(np.stack(images)))


def test_psnr_and_ssim_match_scikit_image():
    distorted = [NOISY, ORIGINAL[::-1]]
    images = stack_images(*distorted)
    originals = stack_images(ORIGINAL, ORIGINAL)
    expected_psnr = [metrics.peak_signal_noise_ratio(ORIGINAL, image) for image in distorted]
    expected_ssim = [metrics.structural_similarity(ORIGINAL, image, channel_axis=2) for image in distorted]
    assert compute_psnr(images, originals).tolist() == pytest.approx(expected_psnr, abs=1e-4)
    assert compute_ssim(images, originals).tolist() == pytest.approx(expected_ssim, abs=1e-4)


def test_to_lab_matches_scikit_image():
    np.testing.assert_allclose(to_lab(stack_images(ORIGINAL))[0].movedim(0, -1), color.rgb2lab(ORIGINAL), atol=0.01)


def test_edge_correlation_is_zero_for_flat_and_inverted_images_but_not_for_a_tint(synthetic_root):
    datamodule = CelebA(str(synthetic_root / "celeba"), image_size=64)
    images = datamodule.get_fixed_batch("train", 8).image.movedim(-1, 1) / 127.5 - 1
    for degraded in (0.02 * images, torch.full_like(images, 0.1), -images):
        assert compute_edge_correlation(degraded, images).abs().max() == 0
    assert compute_edge_correlation(0.6 * images + 0.3, images).min() > 0.999
