"""User-configured albumentations transforms, applied to a batch of any type."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import albumentations as A
import numpy as np
import torch

from datamodules.batches import Tensors, replace_tensors
from datamodules.stream import Draw, Split
from datamodules.utils.errors import DataError

type Transform = A.BasicTransform | A.BaseCompose

AUGMENT_PURPOSE = "augment {field}"  # hashed into random seeds: changing it changes a resumed run


@dataclass
class AugmentedSplit[Batch: Tensors]:
    """A split whose uint8 images are transformed, each with a seed derived from its position in the stream.

    Attributes:
        split: The split to wrap.
        transforms: They must preserve an image's shape and dtype.
        followers: Maps a mask's field to the field of its image, whose geometric transforms it shares.
    """

    split: Split[Batch]
    transforms: Sequence[Transform]
    followers: Mapping[str, str]

    def __post_init__(self) -> None:
        self.pipeline = A.Compose(list(self.transforms))

    def __len__(self) -> int:
        return len(self.split)

    def batch(self, draw: Draw) -> Batch:
        """Return the wrapped split's batch for `draw`, transformed.

        Raises:
            DataError: If a transform changes an image's shape or dtype.
        """
        batch = self.split.batch(draw)
        field_names = batch._fields  # type: ignore[attr-defined]
        arrays = {name: tensor.numpy().copy() for name, tensor in zip(field_names, batch, strict=True)}
        for name, images in arrays.items():
            if images.dtype != np.uint8 or name in self.followers:
                continue
            mask_arrays = [
                arrays[mask_field] for mask_field, image_field in self.followers.items() if image_field == name
            ]
            for row, seed in enumerate(draw.sample_seeds(AUGMENT_PURPOSE.format(field=name))):
                self.pipeline.set_random_seed(seed)
                for image in images[row].reshape(-1, *images.shape[-3:]):  # a row may have K images
                    self._transform_in_place(image, [_to_channels_last(masks[row]) for masks in mask_arrays])
        return replace_tensors(batch, [torch.from_numpy(array) for array in arrays.values()])

    def _transform_in_place(self, image: np.ndarray, masks: list[np.ndarray]) -> None:
        if masks:
            result = self.pipeline(image=image, masks=[mask.astype(np.uint8) for mask in masks])
        else:
            result = self.pipeline(image=image)
        outputs = [result["image"], *result.get("masks", [])]
        for original, output in zip([image, *masks], outputs, strict=True):
            if not isinstance(output, np.ndarray) or output.shape != original.shape or output.dtype != np.uint8:
                raise DataError(
                    f"data.augmentations must return uint8 images of {image.shape[0]} × {image.shape[1]} pixels.\n"
                    "End a crop with a Resize, and remove Normalize and ToTensorV2."
                )
            original[...] = output


def _to_channels_last(mask: np.ndarray) -> np.ndarray:
    """Return a (H, W, C) view. Boolean masks are stored as (regions, H, W), and others as (H, W, 3)."""
    return np.moveaxis(mask, 0, -1) if mask.dtype == np.bool_ else mask
