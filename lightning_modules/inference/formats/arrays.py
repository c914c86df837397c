"""NumPy arrays and tensors as images.

An array is (H, W) or (H, W, C), and a tensor is (H, W) or (C, H, W). A batch has one more leading axis, and always has
the axis C. C is 1, 2, 3 or 4, for gray, gray and alpha, RGB, or RGBA. Values are uint8, or floats from 0 to 1.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from datamodules.utils.errors import UnusableImage

Array = np.ndarray | Tensor
BATCH_NDIM = 4
MAX_CHANNEL_COUNT = 4
RANGE_TOLERANCE = 1 / 255  # for the rounding errors of the code that computed a float image


def is_batch(value: object) -> bool:
    """Return whether `value` is an array or a tensor of several images."""
    return isinstance(value, Array) and value.ndim == BATCH_NDIM


def convert_from_array(array: Array) -> Image.Image:
    """Return one image with 8 bits per channel.

    Raises:
        UnusableImage: If the shape, the dtype or the value range is not supported.
    """
    is_tensor = isinstance(array, Tensor)
    description = f"The {'tensor' if is_tensor else 'array'} of shape {tuple(array.shape)}"
    channel_count = array.shape[0 if is_tensor else -1] if array.ndim == 3 else 1
    if array.ndim not in (2, 3) or 0 in array.shape or channel_count > MAX_CHANNEL_COUNT:
        layout = "(C, H, W) or (batch, C, H, W)" if is_tensor else "(H, W, C) or (batch, H, W, C)"
        raise UnusableImage(f"{description} is not an image. Expected (H, W), {layout}, with C from 1 to 4.")
    if isinstance(array, Tensor):
        tensor = array.detach().cpu()
        tensor = tensor.movedim(0, -1) if tensor.ndim == 3 else tensor
        array = (tensor.float() if tensor.is_floating_point() else tensor).numpy()
    if array.dtype.kind == "f":
        if not (array.min() >= -RANGE_TOLERANCE and array.max() <= 1 + RANGE_TOLERANCE):  # also true for NaN
            raise UnusableImage(
                f"{description} has values from {array.min():g} to {array.max():g}, but a float image must be in "
                "[0, 1]. Convert from [-1, 1] with (x + 1) / 2, or from [0, 255] with x / 255."
            )
        array = (array.astype(np.float32).clip(0, 1) * 255).round().astype(np.uint8)
    if array.dtype != np.uint8:
        raise UnusableImage(f"{description} has dtype {array.dtype}. Expected uint8, or floats in [0, 1].")
    return Image.fromarray(array.reshape(array.shape[:2]) if channel_count == 1 else array)


def convert_like_input(image: Image.Image, source: object) -> Any:
    """Return `image` with the type, dtype, device and layout of `source` if that is an array, or else unchanged."""
    if not isinstance(source, Array):
        return image
    pixels = np.array(image) if source.ndim == 2 else np.atleast_3d(np.array(image))
    if isinstance(source, np.ndarray):
        return pixels if source.dtype == np.uint8 else (pixels / 255).astype(source.dtype)
    tensor = torch.from_numpy(pixels)
    if tensor.ndim == 3:
        tensor = tensor.movedim(-1, 0).contiguous()
    return (tensor / 255 if source.is_floating_point() else tensor).to(source)


def stack_like_input(outputs: Sequence[Any], batch: Array) -> Array:
    """Stack the outputs for the images of `batch`. An empty batch is returned as it is."""
    if not outputs:
        return batch
    return torch.stack(list(outputs)) if isinstance(batch, Tensor) else np.stack(outputs)
