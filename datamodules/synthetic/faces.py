"""Synthetic faces, with attributes and makeup."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from datamodules.faces import masks
from datamodules.synthetic.canvas import Canvas, Color, Pose, blend_colors, convert_hsv, trace_arc

HAIR_COLORS = {"Black_Hair": (38, 34, 44), "Blond_Hair": (238, 200, 104), "Brown_Hair": (140, 78, 44)}
BINARY_ATTRIBUTES = ("Bangs", "Eyeglasses", "Mouth_Slightly_Open", "Mustache")
ATTRIBUTES = (*HAIR_COLORS, *BINARY_ATTRIBUTES)
BLACK: Color = (44, 34, 40)
WHITE: Color = (252, 250, 246)


@dataclass(frozen=True)
class Makeup:
    """The colors of the lipstick and the eye shadow."""

    lipstick: Color
    shadow: Color

    @classmethod
    def sample_random(cls, rng: np.random.Generator) -> Self:
        """Sample makeup colors."""
        return cls(
            lipstick=convert_hsv(rng.uniform(0.76, 1.06), rng.uniform(0.75, 1), rng.uniform(0.45, 0.95)),
            shadow=convert_hsv(rng.uniform(0.42, 0.95), rng.uniform(0.5, 0.8), rng.uniform(0.55, 0.85)),
        )


@dataclass(frozen=True)
class Face:
    """The parameters of one face. `attributes` has exactly one hair color, and any of BINARY_ATTRIBUTES."""

    pose: Pose
    background: Color
    skin: Color
    shirt: Color
    iris: Color
    width: float
    hair_length: float
    attributes: frozenset[str]
    makeup: Makeup | None = None

    @classmethod
    def sample_random(cls, rng: np.random.Generator) -> Self:
        """Sample a face without makeup."""
        return cls(
            pose=Pose.sample_random(rng),
            background=convert_hsv(rng.uniform(0.3, 0.75), rng.uniform(0.12, 0.3), rng.uniform(0.86, 0.97)),
            skin=blend_colors((255, 222, 196), (176, 120, 86), rng.uniform()),
            shirt=convert_hsv(rng.uniform(), 0.5, rng.uniform(0.5, 0.8)),
            iris=convert_hsv(float(rng.choice([0.07, 0.33, 0.58])), 0.65, 0.42),
            width=rng.uniform(0.54, 0.6),
            hair_length=float(rng.choice([0.1, 0.45, 0.8])),
            attributes=frozenset(
                [str(rng.choice(list(HAIR_COLORS))), *(name for name in BINARY_ATTRIBUTES if rng.uniform() < 0.4)]
            ),
        )

    def with_attribute(self, name: str) -> Self:
        """Return this face with the attribute `name` inverted. A hair color replaces the current one instead."""
        if name in HAIR_COLORS:
            return replace(self, attributes=(self.attributes - set(HAIR_COLORS)) | {name})
        return replace(self, attributes=self.attributes ^ {name})

    def draw(self) -> Canvas:
        """Draw the face and its parsing mask, in MT's labels, on a new canvas."""
        canvas = Canvas(self.background, self.pose)
        shift = self.pose.feature_shift
        hair_color = next(color for name, color in HAIR_COLORS.items() if name in self.attributes)
        shaded_skin = blend_colors(self.skin, (120, 60, 50), 0.22)
        cheek_color = blend_colors(self.skin, (240, 110, 110), 0.2)

        self._draw_back_hair(canvas, hair_color)
        canvas.fill_polygon(trace_arc(0, 1.25, 0.85, 0.45), self.shirt, 0)
        canvas.fill_polygon(trace_arc(0, 0.68, 0.22, 0.3), shaded_skin, masks.NECK)
        canvas.fill_polygon(trace_arc(0, 0.03, self.width, 0.7), self.skin, masks.FACE)
        for side in (-1, 1):
            canvas.fill_polygon(trace_arc(side * 0.34 + shift, 0.24, 0.1, 0.065), cheek_color)
            self._draw_eye(canvas, side)
        canvas.draw_line(trace_arc(shift * 1.3, 0.15, 0.06, 0.05, 10, 170), shaded_skin, 0.035, masks.NOSE)
        self._draw_mouth(canvas)
        self._draw_front_hair(canvas, hair_color)
        return canvas

    def _draw_back_hair(self, canvas: Canvas, color: Color) -> None:
        top_edge = trace_arc(0, -0.2, self.width + 0.15, 0.68, 180, 360)
        bottom_edge = trace_arc(0, self.hair_length - 0.1, self.width + 0.15, 0.2, 0, 180)
        canvas.fill_polygon([*top_edge, *bottom_edge], blend_colors(color, BLACK, 0.15), masks.HAIR)

    def _draw_front_hair(self, canvas: Canvas, color: Color) -> None:
        top_edge = trace_arc(0, -0.2, self.width + 0.08, 0.62, 180, 360)
        if "Bangs" in self.attributes:
            hairline = trace_arc(0, -0.2, self.width, 0.06, 360, 180)
        else:
            right_half = trace_arc(0, -0.14, self.width, 0.48, 360, 272)
            left_half = trace_arc(0, -0.14, self.width, 0.48, 268, 180)
            hairline = [*right_half, *left_half]
        canvas.fill_polygon([*top_edge, *hairline], color, masks.HAIR)
        highlight = trace_arc(0, -0.25, self.width - 0.08, 0.47, 228, 262)
        canvas.draw_line(highlight, blend_colors(color, WHITE, 0.3), 0.04)

    def _draw_eye(self, canvas: Canvas, side: int) -> None:
        """`side` is −1 for the image's left, and 1 for its right."""
        shift = self.pose.feature_shift
        x = side * 0.25 + shift
        y = -0.04
        eye_label = masks.LEFT_EYE if side < 0 else masks.RIGHT_EYE
        brow_label = masks.LEFT_BROW if side < 0 else masks.RIGHT_BROW
        if self.makeup:
            canvas.fill_polygon(trace_arc(x, y - 0.015, 0.185, 0.14), self.makeup.shadow)
        canvas.fill_polygon(trace_arc(x, y, 0.11, 0.07), WHITE, eye_label)
        canvas.fill_polygon(trace_arc(x + shift / 2, y, 0.058, 0.066), self.iris)
        canvas.fill_polygon(trace_arc(x + shift / 2, y, 0.03, 0.034), BLACK)
        canvas.draw_line(trace_arc(x, y, 0.115, 0.07, 185, 355), BLACK, 0.024)
        brow_color = blend_colors(self.skin, BLACK, 0.7)
        canvas.draw_line(trace_arc(x, y - 0.15, 0.13, 0.06, 205, 335), brow_color, 0.035, brow_label)
        if "Eyeglasses" in self.attributes:
            canvas.draw_line(trace_arc(x, y + 0.01, 0.19, 0.16, 0, 375), BLACK, 0.06)
            canvas.draw_line([(shift, y - 0.02), (x - side * 0.18, y - 0.01)], BLACK, 0.05)

    def _draw_mouth(self, canvas: Canvas) -> None:
        x = self.pose.feature_shift
        y = 0.43
        half_width = 0.22
        lip_color = self.makeup.lipstick if self.makeup else blend_colors(self.skin, (200, 90, 90), 0.4)
        opening = 0.11 if "Mouth_Slightly_Open" in self.attributes else 0.0
        canvas.fill_polygon(trace_arc(x, y, half_width, 0.115 + opening * 0.6, 0, 180), lip_color, masks.LOWER_LIP)
        for side in (-1, 1):
            upper_lip_half = trace_arc(x + side * 0.09, y + 0.005, half_width - 0.09, 0.075, 180, 360)
            canvas.fill_polygon(upper_lip_half, lip_color, masks.UPPER_LIP)
        if opening:
            inner_mouth = trace_arc(x, y, half_width - 0.04, opening + 0.01, 0, 180)
            canvas.fill_polygon(inner_mouth, (84, 24, 36), masks.INNER_MOUTH)
            canvas.fill_polygon(trace_arc(x, y, half_width - 0.08, 0.04, 0, 180), WHITE)  # the teeth
        else:
            lip_line = trace_arc(x, y - 0.01, half_width - 0.02, 0.04, 15, 165)
            canvas.draw_line(lip_line, blend_colors(lip_color, BLACK, 0.45), 0.018)
        if "Mustache" in self.attributes:
            for side in (-1, 1):
                mustache_half = trace_arc(x + side * 0.14, y - 0.06, 0.17, 0.125, 170, 370)
                canvas.fill_polygon(mustache_half, (62, 44, 40), masks.HAIR)
