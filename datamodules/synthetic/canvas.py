"""A small vector canvas that renders an image and its parsing mask together."""

import colorsys
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np
from PIL import Image, ImageDraw

Color = tuple[int, int, int]
Point = tuple[float, float]

IMAGE_SIZE = 128
OVERSAMPLING = 2
ARC_POINT_COUNT = 28


def convert_hsv(hue: float, saturation: float, value: float) -> Color:
    """Convert HSV components in [0, 1] to 8-bit RGB. `hue` wraps around."""
    red, green, blue = (round(255 * channel) for channel in colorsys.hsv_to_rgb(hue % 1, saturation, value))
    return red, green, blue


def blend_colors(start: Color, end: Color, weight: float) -> Color:
    """Interpolate linearly from `start`, at `weight` 0, to `end`, at `weight` 1."""
    red, green, blue = (round(a + (b - a) * weight) for a, b in zip(start, end, strict=True))
    return red, green, blue


def trace_arc(x: float, y: float, x_radius: float, y_radius: float, start: float = 0, end: float = 360) -> list[Point]:
    """Return points on the ellipse centered at (x, y), from `start` to `end` in degrees clockwise from the right."""
    angles = np.radians(np.linspace(start, end, ARC_POINT_COUNT))
    return list(zip(x + x_radius * np.cos(angles), y + y_radius * np.sin(angles), strict=True))


@dataclass(frozen=True)
class Pose:
    """The position of a head on the canvas, in canvas coordinates."""

    x: float
    y: float
    scale: float
    rotation: float  # in radians
    feature_shift: float  # the horizontal offset of the facial features, which imitates a turned head

    @classmethod
    def sample_random(cls, rng: np.random.Generator, magnitude: float = 1) -> Self:
        """Sample a pose. `magnitude` scales the range of every component."""
        x, y, scale, rotation, feature_shift = rng.uniform(-magnitude, magnitude, 5)
        return cls(0.05 * x, 0.04 * y, 1 + 0.05 * scale, 0.12 * rotation, 0.05 * feature_shift)


class Canvas:
    """An image and its mask. Coordinates range from −1 to 1, with y downward, and are transformed by the pose."""

    def __init__(self, background: Color, pose: Pose) -> None:
        size = IMAGE_SIZE * OVERSAMPLING
        self._image = Image.new("RGB", (size, size), background)
        self._mask = Image.new("L", (size, size))
        self._image_draw = ImageDraw.Draw(self._image)
        self._mask_draw = ImageDraw.Draw(self._mask)
        self._pixels_per_unit = size / 2 * pose.scale
        cos = np.cos(pose.rotation)
        sin = np.sin(pose.rotation)
        self._matrix = self._pixels_per_unit * np.array([[cos, sin], [-sin, cos]])
        self._center = size / 2 * (1 + np.array([pose.x, pose.y]))

    def fill_polygon(self, outline: Iterable[Point], color: Color, label: int | None = None) -> None:
        """Fill a polygon with `color` in the image, and with `label` in the mask if it is given."""
        coordinates = self._to_pixel_coordinates(outline)
        self._image_draw.polygon(coordinates, color)
        if label is not None:
            self._mask_draw.polygon(coordinates, label)

    def draw_line(self, points: Iterable[Point], color: Color, width: float, label: int | None = None) -> None:
        """Draw a polyline with `color` in the image, and with `label` in the mask if it is given."""
        coordinates = self._to_pixel_coordinates(points)
        pixel_width = round(width * self._pixels_per_unit)
        self._image_draw.line(coordinates, color, pixel_width, joint="curve")
        if label is not None:
            self._mask_draw.line(coordinates, label, pixel_width, joint="curve")

    def render_image(self) -> Image.Image:
        """Return the antialiased RGB image, IMAGE_SIZE × IMAGE_SIZE."""
        return self._image.reduce(OVERSAMPLING)

    def render_mask(self) -> Image.Image:
        """Return the mode L mask, IMAGE_SIZE × IMAGE_SIZE."""
        return self._mask.resize((IMAGE_SIZE, IMAGE_SIZE), Image.Resampling.NEAREST)

    def _to_pixel_coordinates(self, points: Iterable[Point]) -> list[float]:
        return (np.array(list(points)) @ self._matrix + self._center).ravel().tolist()
