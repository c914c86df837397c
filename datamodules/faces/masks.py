"""Operations on face-parsing masks in MT's labels, and the makeup regions derived from them."""

import numpy as np
from numpy.typing import NDArray

from datamodules.images import Pixels

# The MT data set's labels. Left and right are the image's.
FACE = 1
LEFT_BROW = 2
RIGHT_BROW = 3
LEFT_EYE = 4
RIGHT_EYE = 5
NOSE = 6
UPPER_LIP = 7
INNER_MOUTH = 8
LOWER_LIP = 9
HAIR = 10
NECK = 13

SHADOW_MARGIN = 10 / 256  # around an eye's bounding box, as a fraction of the image size


def get_makeup_regions(labels: Pixels) -> NDArray[np.bool_]:
    """Convert (H, W) labels to (4, H, W) masks of the lips, the left eye shadow, the right eye shadow and the skin."""
    face = (labels == FACE) | (labels == NOSE)
    lips = (labels == UPPER_LIP) | (labels == LOWER_LIP)
    left_shadow = _compute_shadow_box(labels == LEFT_EYE) & face
    right_shadow = _compute_shadow_box(labels == RIGHT_EYE) & face
    return np.stack([lips, left_shadow, right_shadow, face | (labels == NECK)])


def swap_left_right_labels(labels: Pixels) -> Pixels:
    """Swap the left and right eye and brow labels of an (H, W) mask, as a horizontal flip requires."""
    lookup_table = np.arange(256, dtype=np.uint8)
    lookup_table[[LEFT_BROW, RIGHT_BROW, LEFT_EYE, RIGHT_EYE]] = [RIGHT_BROW, LEFT_BROW, RIGHT_EYE, LEFT_EYE]
    return lookup_table[labels]


def assign_eye_labels_by_position(labels: Pixels) -> Pixels:
    """Return (H, W) labels in which the eye on the image's left is LEFT_EYE, and the other is RIGHT_EYE.

    Parsers swap the two labels, or give both eyes the same one.
    """
    is_eye = (labels == LEFT_EYE) | (labels == RIGHT_EYE)
    if not is_eye.any():
        return labels
    width = labels.shape[1]
    column_areas = is_eye.sum(0)
    eye_columns = np.flatnonzero(column_areas)
    left_areas = column_areas.cumsum()
    right_areas = left_areas[-1] - left_areas
    # Split at the gap with the most eye area on both sides, so that a few mislabeled pixels do not count as an eye.
    gap_scores = (np.diff(eye_columns) - 1) * (left_areas * right_areas)[eye_columns[:-1]]
    if gap_scores.any():
        is_left = np.arange(width) <= eye_columns[gap_scores.argmax()]
    else:  # there is only one eye, so compare its position with the nose's
        nose_columns = np.nonzero(labels == NOSE)[1]
        center_x = nose_columns.mean() if len(nose_columns) else width / 2
        is_left = np.full(width, eye_columns.mean() < center_x)
    return np.where(is_eye, np.where(is_left, LEFT_EYE, RIGHT_EYE), labels).astype(np.uint8)


def _compute_shadow_box(eye_mask: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Return an (H, W) mask of the eye's bounding box, enlarged by SHADOW_MARGIN."""
    box_mask = np.zeros_like(eye_mask)
    rows = np.flatnonzero(eye_mask.any(1))
    columns = np.flatnonzero(eye_mask.any(0))
    if len(rows):  # a closed eye has no pixels
        margin = max(1, round(SHADOW_MARGIN * len(eye_mask)))
        top = max(0, rows[0] - margin)
        left = max(0, columns[0] - margin)
        box_mask[top : rows[-1] + margin + 1, left : columns[-1] + margin + 1] = True
    return box_mask
