"""GlazeGAN's transfer of eye makeup, by a warp that aligns the reference's eyelids with the face's. It has no weights.

Positions and lengths are in the coordinates of `grid_sample`, in which an image spans [−1, 1].
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from networks.layers.spatial import build_coordinate_axes, compute_weighted_mean

EYE_THRESHOLD = 0.5
FACE_THRESHOLD = 0.65  # above 0.5, because hair or background that is copied onto the skin is conspicuous
THRESHOLD_RAMP = 0.35  # the range of probabilities over which a thresholded mask rises from 0 to 1
MAX_EYE_RADIUS = 0.2  # a pixel farther than this from the first estimate of an eye's center is an outlier
MIN_EYE_AREA = 3e-4  # as a fraction of the image. Visibility rises from 0 at this area to 1 at twice this area.
MIN_EYE_VARIANCE = 1e-5
MIN_WIDTH_RATIO = 0.8  # a reference's eye that is narrower than this, relative to the other one, is not used
# The squared half-width and half-height of the area between two parabolas, as multiples of its variances
WIDTH_VARIANCE_RATIO = 5
HEIGHT_VARIANCE_RATIO = 35 / 8
BLUR_FRACTION = 6 / 256  # of the image size: the radius of the box filter that is applied twice in COLOR_WINDOW
RIM_FRACTION = 1 / 256  # of the image size: how far eyeliner may extend into the eye mask, which includes the lashes
DARKENING_RAMP = 0.1  # the drop in intensity, in the [−1, 1] range, from which a pixel counts fully as eyeliner


class Window(NamedTuple):
    """A soft ellipse around an eye. Lengths are multiples of the eye's half-width."""

    half_width: float
    half_height: float
    upward_offset: float
    fade_fraction: float  # of the radius

    def compute_radii(self, dx: Tensor, dy: Tensor) -> Tensor:
        """Return the radius, which is 1 on the outline, at these offsets from the eye's center."""
        return ((dx / self.half_width).square() + ((dy + self.upward_offset) / self.half_height).square()).sqrt()

    def compute_weights(self, dx: Tensor, dy: Tensor) -> Tensor:
        """Return the weight, from 1 inside to 0 on the outline, at these offsets from the eye's center."""
        ramp = ((1 - self.compute_radii(dx, dy)) / self.fade_fraction).clamp(0, 1)
        return ramp.square() * (3 - 2 * ramp)


# Pixels are copied only near the lids. Farther out only the blurred difference is, which keeps the face's own texture.
DETAIL_WINDOW = Window(half_width=2.1, half_height=1.15, upward_offset=0.15, fade_fraction=0.45)
COLOR_WINDOW = Window(half_width=2.6, half_height=1.9, upward_offset=0, fade_fraction=0.6)


class EyeWarp(NamedTuple):
    """The alignment of a reference's eyes with a face's."""

    grid: Tensor  # (batch, H, W, 2): the position in the reference of each of the face's pixels
    detail_window: Tensor  # (batch, 1, H, W): the weights of DETAIL_WINDOW around both eyes
    color_window: Tensor  # the same for COLOR_WINDOW


class EyeShapes(NamedTuple):
    """Each eye as the area between two parabolas. Every field is (batch, 2, 1, 1), for the left and the right eye."""

    center_x: Tensor
    center_y: Tensor
    half_width: Tensor
    half_height: Tensor
    slope: Tensor  # dy/dx of the line through the eye's corners
    visibility: Tensor  # from 0, for a closed or occluded eye, to 1


def transfer_eye_makeup(faces: Tensor, masks: Tensor, references: Tensor, reference_masks: Tensor) -> Tensor:
    """Blend the skin around each reference's eyes over the skin around the face's eyes.

    Brows, hair and eyeballs are neither copied nor covered. An eye that is not visible in both images is unchanged.

    Args:
        faces: (batch, 3, H, W) in [−1, 1], with the reference's skin color.
        masks: Soft masks of the skin, the lips and the eyes in `faces`, (batch, 3, H, W).
        references: (batch or 1, 3, H, W) in [−1, 1].
        reference_masks: The same masks of `references`, (batch or 1, 3, H, W).

    Returns:
        (batch, 3, H, W) in [−1, 1]. Only `faces` receives a gradient, because the backward pass of `grid_sample` is
        not deterministic on a GPU.
    """
    face_mask, eyes, shapes = _locate_eyes(masks.detach())
    reference_face_mask, reference_eyes, reference_shapes = _locate_eyes(reference_masks.detach())
    grid, detail_window, color_window = build_eye_warp(shapes, reference_shapes, faces)
    warped = _sample_images(references.detach(), grid, "bicubic").clamp(-1, 1)  # bilinear sampling blurs the lashes
    warped_masks = _sample_images(torch.cat([reference_face_mask, reference_eyes], 1), grid, "bilinear")
    warped_face_mask, warped_eyes = warped_masks.split(1, 1)

    # Eyeliner overlaps the rim of the eye masks. Only darker pixels are copied there, which excludes the sclera.
    radius = round(RIM_FRACTION * faces.shape[-1])
    eyeballs = (2 * F.avg_pool2d(eyes, 2 * radius + 1, 1, radius) - 1).clamp(min=0)
    darkening = ((faces.detach() - warped).mean(1, keepdim=True) / DARKENING_RAMP).clamp(0, 1)
    opacity = ((1 - eyes) * (1 - warped_eyes)).lerp(1 - eyeballs, darkening)
    difference = (warped - faces) * (face_mask * warped_face_mask * opacity)
    color_difference = _blur_images(difference.detach()) * (color_window * face_mask * (1 - eyes))
    return (faces + color_difference.lerp(difference, detail_window)).clamp(-1, 1)


def fit_eye_shapes(eyes: Tensor, lips: Tensor) -> EyeShapes:
    """Fit both eyes to the moments of a mask.

    Args:
        eyes: A soft mask of both eyes, (batch, 1, H, W).
        lips: A soft mask of the lips, (batch, 1, H, W), which locates the face's midline if only one eye is visible.
    """
    y, x = build_coordinate_axes(eyes)
    y = y[:, None]
    midline = (compute_weighted_mean(x, eyes) + compute_weighted_mean(x, lips.square())) / 2
    weights = eyes * (torch.cat([midline - x, x - midline], 1) * x.shape[0] / 2 + 0.5).clamp(0, 1)
    distances = (x - compute_weighted_mean(x, weights)).square() + (y - compute_weighted_mean(y, weights)).square()
    weights = weights * (4 - 4 * distances / MAX_EYE_RADIUS**2).clamp(0, 1)

    center_x = compute_weighted_mean(x, weights)
    center_y = compute_weighted_mean(y, weights)
    dx = x - center_x
    dy = y - center_y
    variance_x = compute_weighted_mean(dx.square(), weights) + MIN_EYE_VARIANCE
    slope = compute_weighted_mean(dx * dy, weights) / variance_x
    variance_y = compute_weighted_mean((dy - slope * dx).square(), weights) + MIN_EYE_VARIANCE
    return EyeShapes(
        center_x,
        center_y,
        half_width=(WIDTH_VARIANCE_RATIO * variance_x).sqrt(),
        half_height=(HEIGHT_VARIANCE_RATIO * variance_y).sqrt(),
        slope=slope,
        visibility=(weights.mean((2, 3), keepdim=True) / MIN_EYE_AREA - 1).clamp(0, 1),
    )


def build_eye_warp(shapes: EyeShapes, reference_shapes: EyeShapes, like: Tensor) -> EyeWarp:
    """Map each eye's corners and lids to the reference's. The skin around an eye is scaled by the ratio of the widths.

    If one of the reference's eyes is foreshortened or occluded, the mirror image of the other one replaces it.

    Args:
        shapes: The eyes of the faces.
        reference_shapes: The eyes of the references, with the same batch size or 1.
        like: A tensor of shape (…, …, H, W), which gives the size.
    """
    visible_widths = reference_shapes.half_width * reference_shapes.visibility
    is_mirrored = visible_widths < MIN_WIDTH_RATIO * visible_widths.flip(1)
    reference_shapes = EyeShapes(*(torch.where(is_mirrored, field.flip(1), field) for field in reference_shapes))

    y, x = build_coordinate_axes(like)
    dx = x - shapes.center_x
    dy = y[:, None] - (shapes.center_y + shapes.slope * dx)
    scale = reference_shapes.half_width / shapes.half_width
    opening_scale = reference_shapes.half_height / shapes.half_height
    lid_offset = shapes.half_height * (1 - (dx / shapes.half_width).square()).clamp(min=0)
    reference_dy = scale * dy + (opening_scale - scale) * dy.minimum(lid_offset).maximum(-lid_offset)
    reference_dx = torch.where(is_mirrored, -scale, scale) * dx
    reference_x = reference_shapes.center_x + reference_dx
    reference_y = reference_shapes.center_y + reference_shapes.slope * reference_dx + reference_dy

    left_grid, right_grid = torch.stack([reference_x.expand_as(reference_y), reference_y], -1).unbind(1)

    visibility = shapes.visibility * reference_shapes.visibility
    offsets = (dx / shapes.half_width, dy / shapes.half_width)
    left_radius, right_radius = DETAIL_WINDOW.compute_radii(*offsets).unbind(1)
    left_window, right_window = (visibility * DETAIL_WINDOW.compute_weights(*offsets)).split(1, 1)
    return EyeWarp(
        grid=torch.where((left_radius < right_radius)[..., None], left_grid, right_grid),
        # The windows may overlap on the nose. Their difference is 0 where the grid switches between the eyes.
        detail_window=(left_window - right_window).abs(),
        color_window=(visibility * COLOR_WINDOW.compute_weights(*offsets)).amax(1, keepdim=True),
    )


def _locate_eyes(masks: Tensor) -> tuple[Tensor, Tensor, EyeShapes]:
    """Return sharpened (batch, 1, H, W) masks of the skin with the eyes and of the eyes alone, and the eyes' shapes."""
    skin, lips, eyes = masks.split(1, 1)
    face_mask = _apply_threshold(skin + eyes, FACE_THRESHOLD)
    eyes = _apply_threshold(eyes, EYE_THRESHOLD)
    return face_mask, eyes, fit_eye_shapes(eyes, lips)


def _apply_threshold(mask: Tensor, threshold: float) -> Tensor:
    return ((mask - threshold) / THRESHOLD_RAMP + 0.5).clamp(0, 1)


def _sample_images(images: Tensor, grid: Tensor, mode: str) -> Tensor:
    """Sample (batch or 1, channels, H, W) images at a (batch, H, W, 2) grid."""
    return F.grid_sample(images.expand(grid.shape[0], -1, -1, -1), grid, mode, align_corners=True)


def _blur_images(images: Tensor) -> Tensor:
    radius = round(BLUR_FRACTION * images.shape[-1])
    for _ in range(2):
        images = F.avg_pool2d(images, (2 * radius + 1, 1), 1, (radius, 0))
        images = F.avg_pool2d(images, (1, 2 * radius + 1), 1, (0, radius))
    return images
