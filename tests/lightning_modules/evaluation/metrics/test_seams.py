"""On a real face, patches and seams score high, and smooth makeup of the same strength does not."""

import pytest
import torch
from skimage import data
from torchvision.transforms.v2.functional import gaussian_blur

from datamodules.batches import to_model_range
from lightning_modules.evaluation.metrics.image import quantize_images, resize_images
from lightning_modules.evaluation.metrics.seams import measure_seams

FACE = resize_images(to_model_range(torch.tensor(data.astronaut()[None, 60:188, 160:288])), 256)
Y, X = torch.meshgrid(torch.linspace(0, 1, 256), torch.linspace(0, 1, 256), indexing="ij")
TINT = torch.tensor([0.05, -0.15, -0.08])[:, None, None]  # about 12 ΔE on this skin


def compute_ellipse_distance(center_x, center_y, radius_x, radius_y):
    """Return each pixel's squared distance from the center, which is 1 on the ellipse."""
    return ((X - center_x) / radius_x).square() + ((Y - center_y) / radius_y).square()


LIPS_MASK = compute_ellipse_distance(0.5, 0.67, 0.17, 0.07) < 1
LEFT_EYE_MASK = compute_ellipse_distance(0.33, 0.32, 0.12, 0.09) < 1
EYES_MASK = LEFT_EYE_MASK | (compute_ellipse_distance(0.68, 0.34, 0.12, 0.09) < 1)
SKIN_MASK = (compute_ellipse_distance(0.5, 0.45, 0.33, 0.42) < 1) & ~LIPS_MASK
CHEEK_DISTANCE = compute_ellipse_distance(0.3, 0.52, 0.08, 0.07)
SMOOTH_EDITS = {
    "lipstick": FACE + 3 * TINT * LIPS_MASK,
    "foundation": torch.where(SKIN_MASK, 0.8 * FACE + TINT, FACE),
    "blush": FACE + TINT * (-CHEEK_DISTANCE / 2).exp(),
    "eye shadow": FACE + TINT * gaussian_blur(EYES_MASK[None].float(), 41, 8),
}
ARTIFACTS = {
    "patch on the cheek": FACE + TINT * (CHEEK_DISTANCE < 1),
    "band across the nose": FACE + TINT * ((Y - 0.48).abs() < 0.03),
    "seam below the forehead": FACE + TINT * (Y > 0.2),
    "patch on smooth foundation": SMOOTH_EDITS["foundation"] + TINT * (CHEEK_DISTANCE < 1),
}


@pytest.mark.parametrize("size", [64, 256])
def test_measure_seams_is_high_only_for_artifacts(size):
    masks = [resize_images(mask[None, None].float(), size)[0] > 0.5 for mask in (SKIN_MASK, EYES_MASK)]
    source = quantize_images(resize_images(FACE, size))

    def score_image(image):
        return float(measure_seams(quantize_images(resize_images(image, size)), source, *masks))

    assert score_image(FACE) == pytest.approx(0, abs=1e-6)
    for name, image in SMOOTH_EDITS.items():
        assert score_image(image) <= 4, name
    for name, image in ARTIFACTS.items():
        assert score_image(image) >= 6, name
