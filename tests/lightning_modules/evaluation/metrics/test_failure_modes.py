import numpy as np
import pytest
import torch
from skimage import data

from datamodules.batches import to_model_range
from lightning_modules.evaluation.metrics.failure_modes import detect_failure_modes
from lightning_modules.training.image_grid import ImageGrid


@pytest.mark.parametrize(
    ("translate", "expected"),
    [
        (lambda image, tint: image + 0.01, ["only copies the input"]),
        (lambda image, tint: -image, ["ignores the reference"]),
        (lambda image, tint: 0.01 * image + tint, ["collapsed"]),
        (lambda image, tint: image + tint, []),
    ],
)
def test_detect_failure_modes_names_each_mode(translate, expected):
    pixels = data.astronaut()[::4, ::4]
    inputs = to_model_range(torch.from_numpy(np.stack([pixels, pixels[::-1], pixels[:, ::-1], 255 - pixels])))
    images = torch.stack([inputs, *(translate(inputs, tint) for tint in (-0.3, 0.3))], 1)
    warnings = detect_failure_modes(ImageGrid(["input", "a", "b"], images, has_reference_row=True))
    for phrase, warning in zip(expected, warnings, strict=True):
        assert phrase in warning
