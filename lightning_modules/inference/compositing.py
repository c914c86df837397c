"""Crops of a full-size image at the model's resolution, and compositing the model's edits back into that image."""

from dataclasses import dataclass

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torchvision.transforms.v2.functional import gaussian_blur

from datamodules.animal_faces import MAX_ASPECT
from datamodules.batches import to_model_range
from datamodules.faces.alignment import FaceFrame
from datamodules.faces.landmarks import Points
from datamodules.images import Box, Pixels

FEATHER_FRACTION = 0.12  # of a face crop's size: the width of the border in which the edit fades out
MIN_FEATURE_MAP_SIZE = 4  # a network's smallest feature maps must be large enough for reflection padding
MAX_STRIP_PIXELS = 2**21  # of the full-size image, composited at once in floating point
DETAIL_REPLACEMENT_THRESHOLD = 0.08  # a high-frequency change this large, in [−1, 1] units, removes original detail
DETAIL_BAND_SIGMA = 4.0  # in the model's pixels: the frequencies above this blur show how the model treats detail
DETAIL_WINDOW_SIGMA = 2.0  # of the window in which their gain is estimated
DETAIL_NOISE_VARIANCE = (1 / 127.5) ** 2  # a window with less variance takes the gain of the whole image


@dataclass
class WholeImageFrame:
    """The mapping between a whole image and the model's input, as `FaceFrame` is for the square around a face."""

    width: int
    height: int

    def warp(self, image: Image.Image, size: tuple[int, int], multiple: int, squash: bool = False) -> Image.Image:
        """Resize `image` for the model.

        Args:
            image: The full-size image.
            size: The width and height that the result covers, which give the scale that the model trained at. An image
                that would exceed them by more than MAX_ASPECT gets less, to bound the memory use.
            multiple: Both sides are rounded to a multiple of this.
            squash: Resize to exactly `size`, whatever the aspect ratio.
        """
        scale = min(max(size[0] / image.width, size[1] / image.height), MAX_ASPECT * max(size) / max(image.size))
        lengths = size if squash else (image.width * scale, image.height * scale)
        width, height = (multiple * max(MIN_FEATURE_MAP_SIZE, round(length / multiple)) for length in lengths)
        return image.resize((width, height), Image.Resampling.BICUBIC)

    def inverse_warp(self, layer: Image.Image, box: Box) -> Image.Image:
        """Resample `layer`, which has the model's resolution, to the region `box` of the full-size image."""
        left, right = (x * layer.width / self.width for x in box[::2])
        top, bottom = (y * layer.height / self.height for y in box[1::2])
        return layer.resize((box[2] - box[0], box[3] - box[1]), Image.Resampling.BICUBIC, (left, top, right, bottom))

    def get_bounds(self) -> Box:
        """Return the region of the full-size image that the model sees."""
        return 0, 0, self.width, self.height


@dataclass
class Crop:
    """One input of the model: an aligned face, or a whole resized image.

    Attributes:
        pixels: uint8 (H, W, 3).
        frame: Its location in the full-size image; None if the model's output is returned without compositing.
        landmarks: The face's (68, 2) landmarks in the coordinates of `pixels`, if they were detected.
    """

    pixels: Pixels
    frame: FaceFrame | WholeImageFrame | None = None
    landmarks: Points | None = None


def stack_crops(crops: list[Crop]) -> Tensor:
    """Return crops of one size as a (batch, 3, H, W) tensor in [−1, 1]."""
    return to_model_range(torch.from_numpy(np.stack([crop.pixels for crop in crops])))


def blur_maps(maps: Tensor, sigma: float) -> Tensor:
    """Apply a Gaussian blur to (channels, H, W) `maps`. `sigma` is in pixels."""
    kernel_size = 2 * int(2.5 * sigma + 1) + 1
    return gaussian_blur(maps, [kernel_size] * 2, [sigma] * 2)


def composite_edit(image: Image.Image, crop: Crop, output: Tensor, changes_shapes: bool) -> None:
    """Apply the model's edit to `image`, in place. `image` supplies the detail that is finer than the model's pixels.

    Args:
        image: The full-size image.
        crop: The model's input. It must have a `frame`.
        output: The model's output, (3, H, W) in [−1, 1].
        changes_shapes: Remove the original detail where the model changed the structure. Otherwise an object that the
            model removed, such as glasses, would remain as a ghosting artifact.
    """
    frame = crop.frame
    assert frame
    original = stack_crops([crop])[0]
    is_face = isinstance(frame, FaceFrame)
    change = _feather_border(output - original) if is_face else output - original
    # Each result is the image plus `change`, plus `detail_change` times what the model's input lacks of the image.
    detail_change = None
    if changes_shapes:
        detail_change = -_find_redrawn_regions(change) if is_face else _estimate_detail_gain(original, output) - 1

    for box in _split_into_strips(frame.get_bounds(), image):
        pixels = np.asarray(image.crop(box), np.float32)
        if detail_change is not None:
            detail = pixels - _warp_to_image((original + 1) * 127.5, frame, box)
            detail *= _warp_to_image(detail_change, frame, box).clip(-1, 0)
            pixels += detail
        pixels += _warp_to_image(change * 127.5, frame, box)
        image.paste(Image.fromarray(pixels.round().clip(0, 255).astype(np.uint8)), box)


def _feather_border(change: Tensor) -> Tensor:
    """Fade a square (3, H, W) `change` out toward its border, to hide the seam."""
    crop_size = change.shape[-1]
    border_distance = (1 - torch.linspace(-1, 1, crop_size).abs()) / 2 - 1 / crop_size
    weights = (border_distance / FEATHER_FRACTION).clamp(0, 1)
    return change * weights[:, None] * weights


def _find_redrawn_regions(change: Tensor) -> Tensor:
    """Return a (1, H, W) mask from 0 to 1 of where a local edit, (3, H, W), has high frequencies."""
    high_frequency_change = (change - blur_maps(change, 1.5)).abs().amax(0, keepdim=True)
    return (blur_maps(high_frequency_change, 1.0) / DETAIL_REPLACEMENT_THRESHOLD - 0.5).clamp(0, 1)


def _estimate_detail_gain(original: Tensor, output: Tensor) -> Tensor:
    """Return the (1, H, W) factor by which the model scaled the input's local contrast.

    It is the slope of a local linear regression, as in a guided filter (He et al., ECCV 2010): 1 where the output
    has the input's detail, and 0 where it is flat or shows something else. Both arguments are (3, H, W).
    """
    input_band, output_band = (image - blur_maps(image, DETAIL_BAND_SIGMA) for image in (original, output))
    covariance = (input_band * output_band).mean(0, keepdim=True)
    variance = input_band.square().mean(0, keepdim=True)
    tiny = torch.finfo(variance.dtype).eps ** 2
    global_gain = (covariance.mean() + tiny) / (variance.mean() + tiny)
    covariance = blur_maps(covariance, DETAIL_WINDOW_SIGMA) + DETAIL_NOISE_VARIANCE * global_gain
    variance = blur_maps(variance, DETAIL_WINDOW_SIGMA) + DETAIL_NOISE_VARIANCE
    return (covariance / variance).clamp(0, 1)


def _warp_to_image(maps: Tensor, frame: FaceFrame | WholeImageFrame, box: Box) -> np.ndarray:
    """Resample (channels, H, W) `maps` to the region `box` of the full-size image, as (height, width, channels)."""
    layers = (Image.fromarray(channel.numpy()) for channel in maps.contiguous())
    return np.dstack([np.asarray(frame.inverse_warp(layer, box)) for layer in layers])


def _split_into_strips(box: Box, image: Image.Image) -> list[Box]:
    """Clip `box` to `image`, and split it into horizontal strips of at most MAX_STRIP_PIXELS."""
    left = max(box[0], 0)
    top = max(box[1], 0)
    right = min(box[2], image.width)
    bottom = min(box[3], image.height)
    strip_height = max(1, MAX_STRIP_PIXELS // (right - left))
    return [(left, start, right, min(start + strip_height, bottom)) for start in range(top, bottom, strip_height)]
