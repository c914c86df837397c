"""Approximate parsing masks, drawn from landmarks."""

import numpy as np
from PIL import Image, ImageDraw

from datamodules.faces import masks
from datamodules.faces.landmarks import (
    BROWS,
    BROWS_RIGHT_TO_LEFT,
    CHIN,
    EYES,
    INNER_MOUTH,
    JAW,
    LIPS,
    NOSE_BRIDGE,
    Points,
)

FOREHEAD_HEIGHT = 0.8  # above the brows, as a multiple of the distance between the eyes
OVERSAMPLING = 4


def draw_mask(points: Points, size: int) -> Image.Image:
    """Draw a mask in MT's labels. It has no nose, hair or neck, and the forehead is an estimate.

    Args:
        points: The face's landmarks, shape (68, 2), in the mask's coordinates.
        size: The mask's height and width.

    Returns:
        A mode L image.
    """
    points = points * OVERSAMPLING
    mask = Image.new("L", (size * OVERSAMPLING, size * OVERSAMPLING))
    draw = ImageDraw.Draw(mask)
    eye_distance = np.linalg.norm(points[EYES[0]].mean(0) - points[EYES[1]].mean(0))
    chin_to_nose_bridge = points[NOSE_BRIDGE] - points[CHIN]
    up_vector = chin_to_nose_bridge / np.linalg.norm(chin_to_nose_bridge)

    forehead_offsets = np.sin(np.linspace(0.25, np.pi - 0.25, 10))[:, None] * up_vector * eye_distance * FOREHEAD_HEIGHT
    face_outline = np.concatenate([points[JAW], points[BROWS_RIGHT_TO_LEFT] + forehead_offsets])
    draw.polygon(face_outline.ravel().tolist(), masks.FACE)
    for brow, label in zip(BROWS, (masks.LEFT_BROW, masks.RIGHT_BROW), strict=True):
        brow_line = points[brow] - up_vector * eye_distance * 0.03
        draw.line(brow_line.ravel().tolist(), label, round(eye_distance * 0.1))
    for feature, label in (
        (EYES[0], masks.LEFT_EYE),
        (EYES[1], masks.RIGHT_EYE),
        (LIPS, masks.LOWER_LIP),
        (INNER_MOUTH, masks.INNER_MOUTH),
    ):
        draw.polygon(points[feature].ravel().tolist(), label)
    return mask.resize((size, size), Image.Resampling.NEAREST)
