"""Warping a face to a data set's framing, and back."""

import math

import numpy as np
from PIL import Image

from datamodules.faces.landmarks import EYES, MOUTH, Framing, Points
from datamodules.images import Box

BOUNDS_MARGIN = 2  # pixels


class FaceFrame:
    """The rotated square of an image in which a face has a given framing.

    Points are complex numbers, x + iy. The point p of the unit square is at `origin + top_edge × p` in the image.

    Attributes:
        origin: The square's top left corner.
        top_edge: The vector from there to its top right corner, which gives both the scale and the rotation.
    """

    def __init__(self, points: Points, framing: Framing) -> None:
        """Fit the square to one face.

        Args:
            points: The face's landmarks, shape (68, 2).
            framing: The target positions of the eyes and the mouth.
        """
        anchor_points = np.array([points[feature].mean(0) for feature in (*EYES, MOUTH)])
        # Over complex numbers, the least-squares similarity transform is a linear fit.
        self.top_edge, self.origin = np.polyfit(_to_complex(np.array(framing)), _to_complex(anchor_points), 1)

    def warp(self, image: Image.Image, size: int) -> Image.Image:
        """Return the square of the RGB `image`, at `size` × `size`. Outside the image, its edge pixels repeat."""
        left, top, right, bottom = self.get_bounds()
        crop_left = max(left, 0)
        crop_top = max(top, 0)
        crop_right = min(right, image.width)
        crop_bottom = min(bottom, image.height)
        # An affine transform does not antialias, so reduce first, warp at twice the size, and then resize.
        reduction = max(1, int(abs(self.top_edge) / size / 2))
        reduced = image.reduce(reduction, (crop_left, crop_top, crop_right, crop_bottom))

        pad_left = math.ceil((crop_left - left) / reduction)
        pad_top = math.ceil((crop_top - top) / reduction)
        pad_right = math.ceil((right - crop_right) / reduction)
        pad_bottom = math.ceil((bottom - crop_bottom) / reduction)
        padded = np.pad(np.asarray(reduced), [(pad_top, pad_bottom), (pad_left, pad_right), (0, 0)], "edge")
        padded_origin = complex(crop_left - pad_left * reduction, crop_top - pad_top * reduction)

        oversampled = _apply_similarity_transform(
            Image.fromarray(padded),
            (2 * size, 2 * size),
            scale=self.top_edge / (2 * size * reduction),
            offset=(self.origin - padded_origin) / reduction,
        )
        return oversampled.resize((size, size), Image.Resampling.BICUBIC)

    def inverse_warp(self, layer: Image.Image, box: Box) -> Image.Image:
        """Map an aligned image back to the original image's coordinates.

        Args:
            layer: A square image of any size that covers the frame.
            box: The region of the original image to return.

        Returns:
            An image of the size of `box`, which is 0 outside the frame.
        """
        left, top, right, bottom = box
        scale = layer.width / self.top_edge
        offset = (complex(left, top) - self.origin) * scale
        return _apply_similarity_transform(layer, (right - left, bottom - top), scale, offset)

    def transform_points(self, points: Points, size: int) -> Points:
        """Map (n, 2) points of the original image to their (n, 2) coordinates in the output of `warp` at `size`."""
        transformed = (_to_complex(points) - self.origin) / self.top_edge * size
        return np.column_stack([transformed.real, transformed.imag])

    def get_bounds(self) -> Box:
        """Return the square's axis-aligned bounding box plus a margin. It may extend outside the image."""
        corners = self.origin + self.top_edge * np.array([0, 1, 1j, 1 + 1j])
        return (
            math.floor(corners.real.min()) - BOUNDS_MARGIN,
            math.floor(corners.imag.min()) - BOUNDS_MARGIN,
            math.ceil(corners.real.max()) + BOUNDS_MARGIN,
            math.ceil(corners.imag.max()) + BOUNDS_MARGIN,
        )


def _to_complex(points: Points) -> np.ndarray:
    return points @ [1, 1j]


def _apply_similarity_transform(
    image: Image.Image, size: tuple[int, int], scale: complex, offset: complex
) -> Image.Image:
    """Return an image of `size` whose point p samples `image` at `offset + scale × p`."""
    matrix = (scale.real, -scale.imag, offset.real, scale.imag, scale.real, offset.imag)
    return image.transform(size, Image.Transform.AFFINE, matrix, Image.Resampling.BICUBIC)
