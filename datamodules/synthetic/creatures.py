"""Synthetic creatures: the species determines the appearance, and each individual has its own pose."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from datamodules.synthetic.canvas import Canvas, Color, Pose, blend_colors, convert_hsv, trace_arc

BLACK: Color = (40, 32, 38)
CREAM: Color = (255, 248, 236)
BACKGROUND: Color = (226, 232, 228)
EAR_SHAPES = ("pointed", "round", "floppy")
MARKINGS = ("plain", "stripes", "patches", "blaze")


@dataclass(frozen=True)
class Species:
    """The appearance that all creatures of one class share."""

    fur_color: Color
    ear_shape: str
    markings: str

    @classmethod
    def sample_random(cls, rng: np.random.Generator) -> Self:
        """Sample a species."""
        fur_color = convert_hsv(rng.uniform(), rng.uniform(0.45, 0.85), rng.uniform(0.55, 0.95))
        return cls(fur_color, str(rng.choice(EAR_SHAPES)), str(rng.choice(MARKINGS)))

    @property
    def dark_color(self) -> Color:
        return blend_colors(self.fur_color, BLACK, 0.45)

    @property
    def light_color(self) -> Color:
        return blend_colors(self.fur_color, CREAM, 0.75)

    def draw(self, pose: Pose) -> Canvas:
        """Draw one individual in `pose` on a new canvas."""
        canvas = Canvas(BACKGROUND, pose)
        canvas.fill_polygon(trace_arc(0, 1.1, 0.55, 0.7), blend_colors(self.fur_color, BLACK, 0.18))  # the body
        for side in (-1, 1):
            self._draw_ear(canvas, side)
        canvas.fill_polygon(trace_arc(0, 0.04, 0.66, 0.58), self.fur_color)  # the head
        self._draw_face(canvas, pose.feature_shift)
        return canvas

    def _draw_ear(self, canvas: Canvas, side: int) -> None:
        """`side` is −1 for the image's left, and 1 for its right."""
        if self.ear_shape == "pointed":
            canvas.fill_polygon([(side * 0.16, -0.44), (side * 0.6, -0.82), (side * 0.64, -0.12)], self.dark_color)
            canvas.fill_polygon([(side * 0.32, -0.42), (side * 0.54, -0.64), (side * 0.56, -0.26)], self.light_color)
        elif self.ear_shape == "round":
            canvas.fill_polygon(trace_arc(side * 0.48, -0.46, 0.22, 0.22), self.dark_color)
            canvas.fill_polygon(trace_arc(side * 0.48, -0.46, 0.12, 0.12), self.light_color)
        else:
            canvas.fill_polygon(trace_arc(side * 0.64, -0.06, 0.17, 0.38), self.dark_color)

    def _draw_face(self, canvas: Canvas, shift: float) -> None:
        if self.markings == "stripes":
            for x in (-0.18, 0, 0.18):
                canvas.fill_polygon([(x - 0.06, -0.5), (x + 0.06, -0.5), (x + shift / 2, -0.22)], self.dark_color)
        elif self.markings == "blaze":
            canvas.fill_polygon(trace_arc(shift, -0.12, 0.09, 0.38), self.light_color)
        canvas.fill_polygon(trace_arc(shift * 1.2, 0.3, 0.29, 0.22), self.light_color)  # the muzzle
        for side in (-1, 1):
            eye_x = side * 0.27 + shift
            if self.markings == "patches":
                canvas.fill_polygon(trace_arc(eye_x, -0.06, 0.17, 0.19), self.dark_color)
            canvas.fill_polygon(trace_arc(eye_x, -0.06, 0.105, 0.115), CREAM)
            canvas.fill_polygon(trace_arc(eye_x + shift / 4, -0.05, 0.07, 0.08), BLACK)
            canvas.draw_line(trace_arc(side * 0.08 + shift * 1.4, 0.3, 0.08, 0.07, 10, 170), BLACK, 0.028)  # the mouth
        canvas.fill_polygon(trace_arc(shift * 1.4, 0.2, 0.09, 0.065), BLACK)  # the nose


def sample_pose(rng: np.random.Generator) -> Pose:
    """Sample a creature's pose, which varies more than a face's."""
    return Pose.sample_random(rng, magnitude=2.2)
