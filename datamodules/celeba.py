"""Images with binary attributes, such as CelebA's aligned faces."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image, ImageOps
from torch import Tensor

from datamodules.base import StreamDataModule
from datamodules.batches import AttributeBatch
from datamodules.cache import Decoder, ImageStore
from datamodules.downloads.catalog import CYCLEGAN_DATASETS
from datamodules.faces.landmarks import CELEBA_HQ_FRAMING, Framing
from datamodules.images import Pixels, open_image
from datamodules.layouts.celeba import is_celeba_hq
from datamodules.layouts.tables import select_label_file
from datamodules.manifests.labels import select_attributes
from datamodules.sources import Folder
from datamodules.stream import SPLITS, Draw, Indices, completed
from datamodules.utils.errors import DataError, UnusableImage

# The geometry of an aligned CelebA image, in pixels
ALIGNED_SIZE = (178, 218)
STGAN_CROP_BOX = (3, 26, 173, 196)  # 170 × 170
CENTER_CROP_BOX = (0, 20, 178, 198)
ANCHOR_POINTS = [[70, 112], [108, 112], [89, 154]]  # the eyes and the mouth
SIZE_CHECK_SAMPLES = 3

# Hashed into random seeds: changing one changes a resumed run.
IMAGE_PURPOSE = "image"
TARGET_PURPOSE = "target"
HORIZONTAL_FLIP_PURPOSE = "flip"
BALANCED_GROUP_PURPOSE = "flip which"
MIX_PURPOSE = "mix"


def get_aligned_framing(crop: bool) -> Framing:
    """Return the framing of an aligned CelebA face in STGAN's crop if `crop` is true, or else in the center crop."""
    left, top, right, _ = STGAN_CROP_BOX if crop else CENTER_CROP_BOX
    return ((np.array(ANCHOR_POINTS) - (left, top)) / (right - left)).round(3).tolist()


@dataclass(frozen=True)
class FaceCrop(Decoder):
    """Center-crops an image to a square and resizes it to `size`. With `crop`, aligned CelebA gets STGAN's crop."""

    size: int
    crop: bool = True

    def frame(self, image: Image.Image) -> Pixels:
        if self.crop and image.size == ALIGNED_SIZE:
            image = image.crop(STGAN_CROP_BOX)
        return np.asarray(ImageOps.fit(image, (self.size, self.size), Image.Resampling.BICUBIC))


@dataclass
class AttributeSplit:
    """One split of a data set with binary attributes.

    Attributes:
        images: All samples of the data set.
        labels: The attributes of every sample, shape (samples, attributes).
        members: The indices of this split's samples.
        flip: Whether to flip images horizontally with probability 0.5.
        balanced: Whether each target inverts one attribute, instead of being another image's attributes.
    """

    images: ImageStore
    labels: NDArray[np.bool_]
    members: Indices
    flip: bool = False
    balanced: bool = False

    def __len__(self) -> int:
        return len(self.members)

    def batch(self, draw: Draw) -> AttributeBatch:
        """Return `draw.size` uint8 images (batch, H, W, 3) with their source and target attributes."""
        indices, targets = self._sample_balanced(draw) if self.balanced else self._sample_shuffled(draw)
        pixels = self.load_pixels(indices)
        if self.flip:
            is_flipped = torch.from_numpy(draw.sample_uniform(HORIZONTAL_FLIP_PURPOSE) < 0.5)
            pixels[is_flipped] = pixels[is_flipped].flip(2)
        return AttributeBatch(
            image=pixels,
            source=torch.from_numpy(self.labels[indices]).float(),
            target=torch.from_numpy(targets).float(),
            mix=torch.from_numpy(draw.sample_uniform(MIX_PURPOSE)).float(),
        )

    def load_pixels(self, indices: Indices) -> Tensor:
        """Return the samples' uint8 pixels, shape (len(indices), H, W, 3)."""
        return torch.from_numpy(np.stack([self.images[index] for index in indices]))

    def _sample_shuffled(self, draw: Draw) -> tuple[Indices, NDArray[np.bool_]]:
        """Return sample indices, and the attributes of independently sampled images as their targets."""
        indices = self.members[draw.indices(IMAGE_PURPOSE, len(self))]
        target_indices = self.members[draw.indices(TARGET_PURPOSE, len(self))]
        return indices, self.labels[target_indices]

    def _sample_balanced(self, draw: Draw) -> tuple[Indices, NDArray[np.bool_]]:
        """Return sample indices, and targets that invert one attribute. Each is added and removed equally often."""
        group_indices = draw.indices(BALANCED_GROUP_PURPOSE, len(self._balance_groups))
        groups = [self._balance_groups[group_index] for group_index in group_indices]
        fractions = draw.sample_uniform(IMAGE_PURPOSE)
        indices = np.array(
            [group[int(fraction * len(group))] for group, fraction in zip(groups, fractions, strict=True)]
        )
        inverted_attributes = np.eye(self.labels.shape[1], dtype=bool)[group_indices // 2]
        return indices, self.labels[indices] ^ inverted_attributes

    @cached_property
    def _balance_groups(self) -> list[Indices]:
        """Group 2i has the samples without attribute i, and group 2i + 1 has those with it."""
        return [self.members[column == value] for column in self.labels[self.members].T for value in (False, True)]


class CelebA(StreamDataModule[AttributeBatch]):
    """Images with binary attributes: CelebA, or your own."""

    download_hint = (
        "Or download CelebA:\n"
        "  python -m lightning_modules prepare --config configs/stgan.yaml --data.root ROOT --download celeba"
    )
    downloads = ("celeba", "afhq", *CYCLEGAN_DATASETS)
    model_options = (*StreamDataModule.model_options, "attributes", "exclusive")
    path_options = (*StreamDataModule.path_options, "label_file")
    runtime_options = (*StreamDataModule.runtime_options, "faces")

    splits: Mapping[str, AttributeSplit]
    labels: NDArray[np.bool_]  # (samples, attributes)
    exclusive: bool  # whether there are several attributes and every image has exactly one

    def __init__(
        self,
        root: str = "data/celeba",
        attributes: list[str] | None = None,
        batch_size: int = 32,
        image_size: int = 128,
        preferred_attributes: list[str] | None = None,
        label_file: str | None = None,
        faces: bool | None = None,
        crop: bool = True,
        flip: bool = False,
        balanced: bool = False,
        **kwargs: Any,
    ) -> None:
        """List the images with their attributes, and assign them to splits.

        Args:
            root: CelebA's directory; images with a CSV of attributes; or one subdirectory per attribute.
            attributes: The attributes to edit. By default, the preferred ones if the data has them all, or else all.
            batch_size: Images in one update, over all devices.
            image_size: The height and width of the model's input.
            preferred_attributes: The default for `attributes`, if the data has them all.
            label_file: The attribute table, if it is outside the root or the root has several tables.
            faces: Whether `predict` detects faces and aligns them like CelebA's. By default, only if this is CelebA.
            crop: Use STGAN's 170 px crop of an aligned CelebA image, instead of the 178 px center crop.
            flip: Flip training images horizontally with probability 0.5.
            balanced: Use targets that invert one attribute, each equally often, instead of a random image's attributes.
        """
        super().__init__(root, batch_size, image_size, **kwargs)
        table_path = self.record_path_option("label_file", label_file)
        manifest = self.load_manifest("attributes", select_label_file(table_path), "label_file")
        manifest, self.attributes, self.labels = select_attributes(
            manifest, self.inventories[0], self.table_options, attributes, preferred_attributes or ()
        )
        self.flip = flip
        self.balanced = balanced
        self.exclusive = len(self.attributes) > 1 and bool((self.labels.sum(1) == 1).all())

        files = [(path,) for path in manifest.paths]
        images = ImageStore(Folder(self.root), files, FaceCrop(image_size, crop), self.cache_dir, manifest.get_boxes())
        if faces is None:
            faces = is_celeba_hq(manifest) or _has_aligned_size(images)
        if faces:
            self.framing = CELEBA_HQ_FRAMING if is_celeba_hq(manifest) else get_aligned_framing(crop)
        split_names = completed(manifest.splits, self.split_keys(images, manifest.keys), self.split_seed)
        self.set_samples(images, split_names, ascii(self.attributes).encode() + self.labels.tobytes())

    def divide(self) -> dict[str, AttributeSplit]:
        splits = {split: AttributeSplit(self.images, self.labels, self.members(split)) for split in SPLITS}
        splits["train"].flip = self.flip
        splits["train"].balanced = self.balanced
        for attribute, column in zip(self.attributes, self.labels[splits["train"].members].T, strict=True):
            if column.all() or not column.any():
                raise DataError(
                    f"{'Every' if column.any() else 'No'} training image has {attribute}, so it cannot be learned.\n"
                    "List the other attributes in --data.attributes."
                )
        return splits

    def get_preprocessing(self) -> dict[str, Any]:
        return super().get_preprocessing() | {"crop": self.hparams["crop"]}

    def get_label_masks(self) -> dict[str, NDArray[np.bool_]]:
        return dict(zip(self.attributes, self.labels.T, strict=True))


def _has_aligned_size(images: ImageStore) -> bool:
    """Return whether any of the first few images has the size of aligned CelebA."""
    for file_names in images.samples[:SIZE_CHECK_SAMPLES]:
        with suppress(UnusableImage), open_image(images.source.get_file(file_names[0])) as image:
            if image.size == ALIGNED_SIZE:
                return True
    return False
