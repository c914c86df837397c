"""Restoring an input's alpha channel and grayscale mode, which a model does not see, in its output."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageChops, ImageOps

GRAYSCALE_MODES = ("1", "L", "LA", "I", "I;16", "I;16L", "I;16B", "F")


@dataclass(frozen=True)
class SourceChannels:
    """What the conversion of an image to RGB discards.

    Attributes:
        is_grayscale: Whether it has one color channel.
        gray_profile: Its ICC profile, if it is grayscale.
        rgba: If it has transparency, the upright image before it was composited over white.
    """

    is_grayscale: bool = False
    gray_profile: bytes | None = None
    rgba: Image.Image | None = None

    @classmethod
    def from_image(cls, image: Image.Image) -> "SourceChannels":
        """Describe a loaded image of any mode."""
        is_grayscale = image.mode in GRAYSCALE_MODES
        has_alpha = image.has_transparency_data and image.mode[0] not in "IF"
        rgba = ImageOps.exif_transpose(image).convert("RGBA") if has_alpha else None
        return cls(is_grayscale, image.info.get("icc_profile") if is_grayscale else None, rgba)

    def apply_framing(self, frame_image: Callable[[Image.Image], Image.Image]) -> "SourceChannels":
        """Crop and resize the transparency with `frame_image`, which takes and returns an RGB image."""
        if not self.rgba:
            return self
        rgba = frame_image(self.rgba.convert("RGB"))
        rgba.putalpha(frame_image(self.rgba.getchannel("A").convert("RGB")).convert("L"))
        return SourceChannels(self.is_grayscale, self.gray_profile, rgba)

    def restore_channels(self, output: Image.Image, opaque_input: Image.Image, keep_grayscale: bool) -> Image.Image:
        """Return the RGB `output` in mode RGB, RGBA, L or LA.

        Args:
            output: The translation of `opaque_input`.
            opaque_input: The RGB image that was translated, of the same size.
            keep_grayscale: Return a grayscale image for a grayscale input.
        """
        if self.rgba:
            # Remove the white background again, or translucent edges would become a white fringe.
            background = ImageChops.subtract(opaque_input, self.rgba.convert("RGB"))
            info = output.info
            output = ImageChops.subtract(output, background)
            output.info = info
            output.putalpha(self.rgba.getchannel("A"))
        if self.is_grayscale and keep_grayscale:
            output = output.convert("LA" if self.rgba else "L")
            output.info = {"icc_profile": self.gray_profile} if self.gray_profile else {}
        return output


def has_only_gray_pixels(image: Image.Image) -> bool:
    """Return whether the red, green and blue channels are equal everywhere."""
    pixels = np.asarray(image.convert("RGB"))
    return bool((pixels[..., :2] == pixels[..., 1:]).all())
