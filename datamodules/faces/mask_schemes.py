"""Inferring the label scheme of a parsing mask, and converting it to MT's.

Face parsers number the facial parts differently, and some use the same set of numbers. Only a mask's geometry
identifies its parser.
"""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from datamodules.faces import masks
from datamodules.images import File, Pixels, open_image
from datamodules.utils.errors import DataError, UnusableImage

# Each scheme's labels for skin, two brows, two eyes, nose, upper lip, inner mouth, lower lip, hair and neck
SCHEMES = {
    "mt": (1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 13),
    "scgan": (4, 7, 2, 6, 1, 8, 9, 11, 13, 12, 10),
    "bisenet": (1, 2, 3, 4, 5, 10, 12, 11, 13, 17, 14),
    "celebamask-hq": (1, 6, 7, 4, 5, 2, 11, 10, 12, 13, 17),
    "lapa": (1, 2, 3, 4, 5, 6, 7, 8, 9, 10),  # MT's, without the neck
}
ANALYSIS_SIZE = 128  # masks are resized to this before their geometry is measured
MAX_LABELS_SHOWN = 20


def read_mask(file: File) -> Image.Image:
    """Read a grayscale or palette mask as a mode L image of labels, with its EXIF orientation applied.

    Raises:
        UnusableImage: If the file cannot be read, is a JPEG, or is in color.
    """
    with open_image(file) as mask:
        if mask.format == "JPEG":
            raise UnusableImage("it is a JPEG, whose compression changes labels. Save masks as PNG.")
        labels = np.asarray(ImageOps.exif_transpose(mask))  # for a palette image, the palette indices
    if labels.ndim == 3:
        if labels.shape[2] > 2 and (labels[..., :3] != labels[..., :1]).any():
            raise UnusableImage(
                f"{file} is a color image. A mask must be a grayscale or palette image, with one value per label."
            )
        labels = labels[..., 0]
    return Image.fromarray(labels.clip(0, 255).astype(np.uint8))


def convert_to_mt_labels(labels: Pixels, scheme: str) -> Pixels:
    """Convert (H, W) labels from `scheme` to MT's, with the eyes labeled by position. Other labels become 0."""
    lookup_table = np.zeros(256, np.uint8)
    lookup_table[list(SCHEMES[scheme])] = SCHEMES["mt"][: len(SCHEMES[scheme])]
    return masks.assign_eye_labels_by_position(lookup_table[labels])


def find_matching_schemes(mask: Image.Image) -> list[str]:
    """Return the schemes under which `mask` has the geometry of a face, in the order of SCHEMES."""
    return [scheme for scheme in SCHEMES if _has_face_geometry(*_measure_labels(mask, scheme))]


def choose_scheme(example_masks: Sequence[Image.Image], configured_scheme: str) -> str:
    """Return the scheme that matches the most masks.

    Args:
        example_masks: A sample of the data set's masks.
        configured_scheme: The value of `data.mask_scheme`. A scheme that it names wins ties.

    Raises:
        DataError: If another scheme matches more masks than the configured one; or, for "auto", if no scheme matches
            a third of the masks.
    """
    votes = Counter(scheme for mask in example_masks for scheme in find_matching_schemes(mask))
    best_scheme = max(SCHEMES, key=lambda scheme: (votes[scheme], scheme == configured_scheme))
    if configured_scheme not in ("auto", best_scheme):
        raise DataError(
            f"data.mask_scheme is {configured_scheme}, but the masks' geometry matches {best_scheme}.\n"
            "Omit data.mask_scheme."
        )
    if configured_scheme == "auto" and votes[best_scheme] * 3 < len(example_masks):
        labels = sorted({int(label) for mask in example_masks for label in np.unique(np.asarray(mask))})
        raise DataError(
            f"The masks' labels ({', '.join(map(str, labels[:MAX_LABELS_SHOWN]))}) match none of the schemes "
            f"{', '.join(SCHEMES)}.\n"
            "Renumber them; remove the masks, so that they are generated; or force a scheme with --data.mask_scheme."
        )
    return best_scheme


def compute_anchor_points(mask: Image.Image, scheme: str) -> NDArray[np.float64]:
    """Return the centers of the left eye, the right eye and the mouth, shape (3, 2), as fractions of the image size."""
    centroids, _ = _measure_labels(mask, scheme)
    mouth = centroids[[masks.UPPER_LIP, masks.LOWER_LIP]].mean(0)
    return np.array([centroids[masks.LEFT_EYE], centroids[masks.RIGHT_EYE], mouth])


def _measure_labels(mask: Image.Image, scheme: str) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return centroids (256, 2) and areas (256,) by MT label, as fractions of the image. An absent centroid is NaN."""
    resized = mask.resize((ANALYSIS_SIZE, ANALYSIS_SIZE), Image.Resampling.NEAREST)
    labels = convert_to_mt_labels(np.asarray(resized), scheme).ravel()
    y, x = (np.indices((ANALYSIS_SIZE, ANALYSIS_SIZE)).reshape(2, -1) + 0.5) / ANALYSIS_SIZE
    pixel_counts = np.bincount(labels, minlength=256)
    coordinate_sums = np.stack([np.bincount(labels, coordinates, 256) for coordinates in (x, y)], 1)
    centroids = coordinate_sums / np.where(pixel_counts, pixel_counts, np.nan)[:, None]
    return centroids, pixel_counts / len(labels)


def _has_face_geometry(centroids: NDArray[np.float64], areas: NDArray[np.float64]) -> bool:
    """Check for small, level eyes, a nose below them, and two small, adjacent lips below that.

    A missing part fails the check, because every comparison with NaN is false.
    """
    x, y = centroids.T
    eyes = [masks.LEFT_EYE, masks.RIGHT_EYE]
    lips = [masks.UPPER_LIP, masks.LOWER_LIP]
    eye_distance = abs(x[masks.LEFT_EYE] - x[masks.RIGHT_EYE])
    eyes_x, eyes_y = centroids[eyes].mean(0)

    are_eyes_level = eye_distance > abs(y[masks.LEFT_EYE] - y[masks.RIGHT_EYE])
    is_ordered_vertically = eyes_y < y[masks.NOSE] < y[masks.UPPER_LIP] < y[masks.LOWER_LIP]
    is_centered = np.abs(x[[masks.NOSE, *lips]] - eyes_x).max() < eye_distance * 0.7
    are_lips_adjacent = (
        y[masks.LOWER_LIP] < y[masks.UPPER_LIP] + eye_distance * 0.7
        and abs(x[masks.UPPER_LIP] - x[masks.LOWER_LIP]) < eye_distance * 0.25
    )
    are_features_small = areas[eyes + lips].max() < areas[masks.FACE] / 4
    return bool(are_eyes_level and is_ordered_vertically and is_centered and are_lips_adjacent and are_features_small)
