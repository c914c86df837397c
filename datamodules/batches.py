"""The batch types that the loaders pass to the models.

Loaders keep images as uint8 (…, H, W, 3), which takes a quarter of the bytes to transfer. On the device,
`convert_batch` turns them into floats in [−1, 1], (…, 3, H, W). The shapes below are those after the conversion.

Field names are hashed into the augmentation seeds, so renaming one changes a resumed run.
"""

from typing import NamedTuple

import torch
from torch import Tensor

REGIONS = ("lips", "left_shadow", "right_shadow", "skin")


class AttributeBatch(NamedTuple):
    """Images with their own and their target attributes."""

    image: Tensor  # (batch, 3, H, W)
    source: Tensor  # (batch, attributes): the image's own attributes, 0 or 1
    target: Tensor  # (batch, attributes): the attributes to translate to
    mix: Tensor  # (batch,), uniform in [0, 1): the gradient penalty's interpolation weight between real and fake


class EpisodeBatch(NamedTuple):
    """Few-shot episodes: each has one content image and K reference images of one class."""

    content: Tensor  # (batch, 3, H, W)
    content_class: Tensor  # (batch,)
    references: Tensor  # (batch, K, 3, H, W)
    reference_class: Tensor  # (batch,)
    mix: Tensor  # as in AttributeBatch


class MakeupBatch(NamedTuple):
    """Pairs of a face without makeup and a face with makeup."""

    source: Tensor  # (batch, 3, H, W), without makeup
    source_regions: Tensor  # boolean (batch, 4, H, W), in the order of REGIONS
    reference: Tensor  # (batch, 3, H, W), with makeup
    reference_regions: Tensor  # as source_regions


def find_enclosed_pixels(mask: Tensor, regions: Tensor) -> Tensor:
    """Return the pixels in no region that have `mask` above and below them, such as the teeth between the lips.

    Args:
        mask: Boolean (batch, H, W).
        regions: Boolean (batch, 4, H, W), in the order of REGIONS.

    Returns:
        Boolean (batch, H, W).
    """
    counts = mask.cumsum(1)
    return (counts > 0) & (counts < counts[:, -1:]) & ~regions.any(1)


type Tensors = tuple[Tensor, ...]  # the supertype of every batch


def replace_tensors[Batch: Tensors](batch: Batch, tensors: list[Tensor]) -> Batch:
    """Return a batch of the same type as `batch` whose fields are `tensors`, in order."""
    return type(batch)(*tensors)


def to_model_range(pixels: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
    """Convert uint8 pixels (…, H, W, 3) to `dtype` images in [−1, 1], (…, 3, H, W). A float image is only cast."""
    if pixels.is_floating_point():
        return pixels.to(dtype, copy=True)
    return pixels.movedim(-1, -3).to(dtype) / 127.5 - 1


def to_pixels(image: Tensor) -> Tensor:
    """Convert images in [−1, 1], (…, 3, H, W), to uint8 pixels (…, H, W, 3), with rounding and clamping."""
    return ((image + 1) * 127.5).round().clamp(0, 255).to(torch.uint8).movedim(-3, -1)


def convert_batch[Batch: Tensors](batch: Batch, dtype: torch.dtype = torch.float32) -> Batch:
    """Convert a loader's batch to a model's input.

    Args:
        batch: Its uint8 fields are images, (…, H, W, 3).
        dtype: The floating-point type of the result.

    Returns:
        The batch with images in [−1, 1], (…, 3, H, W), and with floats cast to `dtype`. Other fields are unchanged.
    """

    def convert_field(tensor: Tensor) -> Tensor:
        if tensor.dtype == torch.uint8:
            return to_model_range(tensor, dtype)
        return tensor.to(dtype) if tensor.is_floating_point() else tensor

    return replace_tensors(batch, [convert_field(tensor) for tensor in batch])
