"""The typed options of one translation, and the image inputs that they can name."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, get_origin, get_type_hints

from PIL import Image

from datamodules.files import images_below
from lightning_modules.errors import RunError
from lightning_modules.inference.controls import Control, Slider
from lightning_modules.inference.formats.arrays import Array, convert_from_array, is_batch
from lightning_modules.inference.formats.reading import ImageInput, read_input

ImageInputs = ImageInput | Sequence[ImageInput]  # a directory stands for the images below it
AttributeNames = str | Sequence[str] | Mapping[str, float]  # a mapping gives each name its own strength


class IncompleteRequestError(RunError):
    """A request lacks a required option. The web page names the empty control instead of showing the message."""


@dataclass
class Request:
    """The options of one translation. Each task's subclass adds its own.

    Args:
        strength: Scale of the edit: 0 returns the input, and 1 is the full edit.
    """

    strength: Annotated[float, Slider("Strength", 0, 1.5)] = 1.0

    def __post_init__(self) -> None:
        if not (math.isfinite(self.strength) and self.strength >= 0):
            raise RunError(f"strength must be finite and at least 0, not {self.strength}.")
        for name, control in self.get_controls().items():
            if not isinstance(control, Slider) or name == "strength":  # strength may exceed its slider's range
                continue
            value = getattr(self, name)
            if not control.minimum <= value <= control.maximum:
                raise RunError(f"{name} must be between {control.minimum} and {control.maximum}, not {value}.")

    @classmethod
    def get_controls(cls) -> dict[str, Control]:
        """Return the control of each `Annotated` field, with `strength` last."""
        hints = sorted(get_type_hints(cls, include_extras=True).items(), key=lambda item: item[0] == "strength")
        return {name: hint.__metadata__[0] for name, hint in hints if get_origin(hint) is Annotated}

    @classmethod
    def get_image_fields(cls) -> list[str]:
        """Return the names of the fields of type ImageInputs."""
        return [name for name, hint in get_type_hints(cls).items() if hint == ImageInputs]

    def list_images(self) -> list[Image.Image | Path]:
        """Return the images of all fields of type ImageInputs."""
        return [image for name in self.get_image_fields() for image in list_images(getattr(self, name))]


def list_images(inputs: ImageInputs) -> list[Image.Image | Path]:
    """Flatten `inputs`, convert arrays to images, and replace each directory by the image files below it.

    Raises:
        RunError: If a path does not exist, or is a directory without images.
    """
    if isinstance(inputs, Image.Image):
        return [inputs]
    if isinstance(inputs, Array) and not is_batch(inputs):
        return [convert_from_array(inputs)]
    if not isinstance(inputs, str | Path):
        return [image for item in inputs for image in list_images(item)]
    path = Path(inputs).expanduser()
    if path.is_file():
        return [path]
    if not path.exists():
        raise RunError(f"{path} does not exist.")
    names = images_below(path) if path.is_dir() else []
    if not names:
        raise RunError(f"{path} contains no images.")
    return [path / name for name in names]


def load_image(source: ImageInput, value_range: Sequence[float] | None = None) -> Image.Image:
    """Return an image, an array or the image file at a path, in RGB. See `read_input`."""
    image, _ = read_input(source, value_range)
    return image
