"""Images by class, such as Animal Faces, as few-shot episodes: one content image and K images of a class."""

import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple

import albumentations as A
import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from datamodules.base import StreamDataModule
from datamodules.batches import EpisodeBatch
from datamodules.cache import Decoder, ImageStore
from datamodules.downloads.catalog import CYCLEGAN_DATASETS
from datamodules.images import Box, Pixels
from datamodules.layouts.animal_faces import ANIMAL_FACES, read_animal_faces
from datamodules.layouts.context import Layout
from datamodules.layouts.directories import CONTENT_DIRECTORY
from datamodules.manifests.manifest import Manifest
from datamodules.sources import Folder
from datamodules.splitting import select_holdout
from datamodules.stream import SPLITS, Draw, Indices
from datamodules.utils.checksums import Checksums
from datamodules.utils.errors import DataError
from datamodules.utils.validation import check_minimum

log = logging.getLogger(__name__)

ZOOM = 140 / 128  # FUNIT's ratio of the resized shorter side to the crop size
MAX_ASPECT = 4  # images are center-cropped to this aspect ratio, so that an outlier cannot inflate the cache

# Hashed into random seeds: changing one changes a resumed run.
CONTENT_PURPOSE = "content"
REFERENCE_PURPOSE = "reference"
EPISODE_PURPOSE = "episode"
MIX_PURPOSE = "mix"


@dataclass(frozen=True)
class ShorterSide(Decoder):
    """Resizes an image so that its shorter side is ZOOM times `crop_size`, keeping its aspect ratio."""

    crop_size: int

    @property
    def resized_size(self) -> int:
        """The length of the shorter side after resizing."""
        return round(self.crop_size * ZOOM)

    def frame(self, image: Image.Image) -> Pixels:
        shorter_side = min(image.size)
        width = min(image.width, MAX_ASPECT * shorter_side)
        height = min(image.height, MAX_ASPECT * shorter_side)
        left = (image.width - width) // 2
        top = (image.height - height) // 2
        size = (self.resized_size * width // shorter_side, self.resized_size * height // shorter_side)
        return np.asarray(image.resize(size, Image.Resampling.BILINEAR, (left, top, left + width, top + height)))

    def center_crop(self, pixels: Pixels) -> Pixels:
        """Crop the (H, W, 3) output of `frame` to its central (crop_size, crop_size, 3)."""
        top = (pixels.shape[0] - self.crop_size) // 2
        left = (pixels.shape[1] - self.crop_size) // 2
        return pixels[top : top + self.crop_size, left : left + self.crop_size]


@dataclass
class EpisodeSplit:
    """One split of a data set of classes.

    Attributes:
        images: All samples of the data set.
        labels: The class index of every sample, shape (samples,).
        contents: The indices of this split's content images.
        references: The indices of this split's reference images.
        shots: K, the number of reference images in an episode.
        crop_size: The height and width of the images in a batch.
        augmented: Whether to crop and flip randomly, instead of center-cropping.
        by_class: `references`, grouped by class index.
    """

    images: ImageStore
    labels: Indices
    contents: Indices
    references: Indices
    shots: int
    crop_size: int
    augmented: bool

    def __post_init__(self) -> None:
        self.transform = A.Compose([A.RandomCrop(self.crop_size, self.crop_size), A.HorizontalFlip()])
        sorted_references = self.references[np.argsort(self.labels[self.references], kind="stable")]
        classes, starts = np.unique(self.labels[sorted_references], return_index=True)
        self.by_class = dict(zip(classes.tolist(), np.split(sorted_references, starts[1:]), strict=True))

    def __len__(self) -> int:
        return len(self.contents)

    def batch(self, draw: Draw) -> EpisodeBatch:
        """Return `draw.size` episodes, with uint8 contents (batch, H, W, 3) and references (batch, K, H, W, 3)."""
        contents = self.contents[draw.indices(CONTENT_PURPOSE, len(self.contents))]
        first_references = self.references[draw.indices(REFERENCE_PURPOSE, len(self.references))]
        seeds = draw.sample_seeds(EPISODE_PURPOSE)
        episodes = []
        for content, first_reference, seed in zip(contents, first_references, seeds, strict=True):
            self.transform.set_random_seed(seed)
            other_references = self._sample_other_references(first_reference, seed)
            episodes.append(self.load_crops([content, first_reference, *other_references]))
        pixels = torch.stack(episodes)
        return EpisodeBatch(
            content=pixels[:, 0].contiguous(),
            content_class=torch.from_numpy(self.labels[contents]),
            references=pixels[:, 1:].contiguous(),
            reference_class=torch.from_numpy(self.labels[first_references]),
            mix=torch.from_numpy(draw.sample_uniform(MIX_PURPOSE)).float(),
        )

    def load_crops(self, indices: list[int] | Indices) -> Tensor:
        """Return uint8 crops, shape (len(indices), crop_size, crop_size, 3). They are random if `augmented`."""
        if self.augmented:
            crops = [self.transform(image=self.images[index])["image"] for index in indices]
        else:
            decoder = ShorterSide(self.crop_size)
            crops = [decoder.center_crop(self.images[index]) for index in indices]
        return torch.from_numpy(np.stack(crops))

    def _sample_other_references(self, first_reference: int, seed: int) -> list[int]:
        """Sample K − 1 more images of the class. They repeat only if a held-out split has fewer than K."""
        if self.shots == 1:
            return []
        class_members = self.by_class[self.labels[first_reference]]
        shuffled = np.random.default_rng([seed, 1]).permutation(class_members[class_members != first_reference])
        return np.resize([*shuffled, first_reference], self.shots - 1).tolist()


class _Entry(NamedTuple):
    key: str
    file: str
    box: Box | None
    split: str  # the predefined split


_ClassListing = dict[str, list[_Entry]]  # by class name


def _group_by_class(manifest: Manifest, splits: Sequence[str]) -> _ClassListing:
    """Return the rows of `manifest` that are in one of `splits`."""
    listing = defaultdict(list)
    boxes = manifest.boxes or [None] * len(manifest)
    for name, *fields in zip(manifest.classes, manifest.keys, manifest.paths, boxes, manifest.splits, strict=True):
        if (entry := _Entry._make(fields)).split in splits:
            listing[name].append(entry)
    return dict(listing)


class _Sample(NamedTuple):
    entry: _Entry
    label: int
    is_from_content_root: bool


class AnimalFaces(StreamDataModule[EpisodeBatch]):
    """Images by class: source classes to train on, and unseen classes to test on."""

    download_hint = (
        "Or download the heads of Oxford-IIIT Pet:\n"
        "  python -m lightning_modules prepare --config configs/funit.yaml --data.root ROOT --download pets"
    )
    downloads = ("pets", "afhq", *CYCLEGAN_DATASETS)
    model_options = (*StreamDataModule.model_options, "classes")
    path_options = (*StreamDataModule.path_options, "content_root", "lists")

    splits: Mapping[str, EpisodeSplit]
    classes: list[str]  # the classes that the model trains on
    unseen_classes: list[str]
    all_classes: list[str]  # the source classes, then the unseen ones
    labels: Indices  # each sample's index in `all_classes`

    def __init__(
        self,
        root: str = "data/animal_faces",
        shots: int = 1,
        batch_size: int = 64,
        image_size: int = 128,
        content_root: str | None = None,
        lists: str | None = None,
        leaked_shots: int = 0,
        **kwargs: Any,
    ) -> None:
        """List the images, and assign the classes and the images to splits.

        Args:
            root: A directory with one subdirectory per class; Oxford-IIIT Pet; or Animal Faces or ImageNet, with lists.
            shots: K, the number of reference images in a training episode.
            batch_size: Episodes in one step, over all devices.
            image_size: The crop size. The shorter side of an image is first resized to 140/128 of it.
            content_root: Take content images from this directory, and only reference images from the root.
            lists: The directory with animals_list_train.txt and animals_list_test.txt, if it is not the root.
            leaked_shots: Also train on this many images of each unseen class, as the "unfair" baseline does.
        """
        super().__init__(root, batch_size, image_size, **kwargs)
        check_minimum("data", 1, shots=shots)
        self.shots = shots
        self.leaked_shots = max(0, leaked_shots)

        lists_directory = self.record_path_option("lists", lists)
        content_directory = self.record_path_option("content_root", content_root)
        layout = Layout(ANIMAL_FACES.name, partial(read_animal_faces, lists_directory=lists_directory))
        manifest = self.load_manifest("class", layout if lists_directory else None, "lists")
        training = _group_by_class(manifest, ["train"])
        held_out = _group_by_class(manifest, ["val", "test"])
        content_listing: _ClassListing = {}
        if content_directory:
            content_manifest = self.load_other_directory(content_directory, CONTENT_DIRECTORY, "content_root")
            content_listing = _group_by_class(content_manifest, SPLITS)
        if len(training) < 2:
            raise self.create_not_found_error(
                f"{self.root} has training images of {len(training)} classes, and training needs at least 2."
            )
        if not held_out and len(training) > 2:
            unseen_names = select_holdout(list(training), max(1, len(training) // 5), self.split_seed)
            held_out = {name: training.pop(name) for name in unseen_names}

        self.unseen_classes = sorted(held_out.keys() - training.keys())
        if not self.unseen_classes:
            log.info("The data set has no unseen class, so tests use held-out images of the source classes.")
        source_classes = sorted(training.keys() | (content_listing.keys() - set(self.unseen_classes)))
        self.all_classes = [*source_classes, *self.unseen_classes]
        self.classes = self.all_classes if self.leaked_shots else source_classes

        root_listing = {name: training.get(name, []) + held_out.get(name, []) for name in self.all_classes}
        samples = [
            *self._list_samples(root_listing, source_classes, is_from_content_root=False),
            *self._list_samples(content_listing, source_classes, is_from_content_root=True),
            *self._list_samples(root_listing, self.unseen_classes, is_from_content_root=False),
        ]
        self.labels = np.array([sample.label for sample in samples])
        self.is_unseen = self.labels >= len(source_classes)
        self.is_reference = np.array([not sample.is_from_content_root for sample in samples])
        self.is_content = ~self.is_reference if content_listing else self.is_reference

        files = [(sample.entry.file,) for sample in samples]
        boxes = {index: sample.entry.box for index, sample in enumerate(samples) if sample.entry.box}
        images = ImageStore(Folder(self.root), files, ShorterSide(image_size), self.cache_dir, boxes)
        label_bytes = ascii([self.classes, self.unseen_classes]).encode() + self.labels.tobytes()
        self.set_samples(images, self._split_each_class(samples, images), label_bytes)

    def _list_samples(self, listing: _ClassListing, classes: list[str], is_from_content_root: bool) -> list[_Sample]:
        """Return the images of `classes`, in an order that does not depend on the layout."""
        label_by_class = {name: label for label, name in enumerate(self.all_classes)}
        return [
            _Sample(entry, label_by_class[name], is_from_content_root)
            for name in classes
            for entry in sorted(listing.get(name, []), key=lambda entry: (entry.key.lower(), entry.file))
        ]

    def _split_each_class(self, samples: list[_Sample], images: ImageStore) -> list[str]:
        """Return each sample's split. Each class of each root is split independently."""
        keys = self.split_keys(images, [sample.entry.key for sample in samples])
        groups = groupby(range(len(samples)), lambda index: (samples[index].label, samples[index].is_from_content_root))
        split_names: list[str] = []
        for _, group in groups:
            indices = list(group)
            class_keys = [keys[index] for index in indices]
            if self.is_unseen[indices[0]]:
                split_names += self._split_unseen_class(class_keys)
            else:
                split_names += self._split_source_class(class_keys, [samples[index].entry.split for index in indices])
        return split_names

    def _split_source_class(self, keys: list[str], predefined_splits: list[str]) -> list[str]:
        """Keep the predefined validation images, or else hold out 5% of the training images for validation."""
        if self.split_version == 1:
            predefined_splits = [split.replace("test", "val") for split in predefined_splits]
        samples = [(key.lower(), split) for key, split in zip(keys, predefined_splits, strict=True)]
        training_keys = {key for key, split in samples if split == "train"}
        if "val" in predefined_splits or len(training_keys) <= self.shots:
            return predefined_splits
        val_keys = select_holdout(list(training_keys), max(1, len(training_keys) // 20), self.split_seed)
        return ["val" if split == "train" and key in val_keys else split for key, split in samples]

    def _split_unseen_class(self, keys: list[str]) -> list[str]:
        """Train on `leaked_shots` images and test on the others, of which there is at least one."""
        distinct_keys = list(set(keys))
        leaked_keys = select_holdout(distinct_keys, min(self.leaked_shots, len(distinct_keys) - 1), self.split_seed)
        return ["train" if key in leaked_keys else "test" for key in keys]

    def compute_legacy_fingerprint(self, order: Indices | slice = slice(None)) -> str:
        """Ignore `order`, and use that of format 1, which listed each class's validation images last."""
        legacy_order = np.lexsort((self.initial_splits == "val", self.labels, ~self.is_reference, self.is_unseen))
        return super().compute_legacy_fingerprint(legacy_order)

    def find_trained_samples(self, split: str, checksums: Checksums, labels: Sequence[str]) -> NDArray[np.bool_]:
        """Also exclude an entire unseen class if the model trained on its name or on most of its images."""
        is_evaluated = np.isin(self.split_names, ("val", split))  # a test may take its content images from val
        is_trained_on = is_evaluated & self.images.match_checksums(checksums)
        model_classes = {name.casefold() for name in labels}
        for label in np.unique(self.labels[is_evaluated & self.is_unseen]):
            in_class = is_evaluated & (self.labels == label)
            has_known_name = self.all_classes[label].casefold() in model_classes and not self.leaked_shots
            if is_trained_on[in_class].mean() > 0.5 or has_known_name:
                is_trained_on |= in_class
        return is_trained_on

    def divide(self) -> dict[str, EpisodeSplit]:
        self._check_class_sizes()
        # Source classes have test images only if the data set predefines some.
        is_source_test = (self.split_names == "test") & ~self.is_unseen
        references = {split: self.members(split, self.is_reference) for split in ("train", "val")}
        if self.unseen_classes:
            references["test"] = self.members("test", self.is_unseen, "images of target classes")
        elif is_source_test.any():
            references["test"] = np.flatnonzero(is_source_test)
        else:
            references["test"] = references["val"]

        is_source_content = self.is_content & ~self.is_unseen
        test_content_split = "test" if (is_source_test & self.is_content).any() else "val"
        contents = {
            "train": self.members("train", self.is_content),
            "val": self.members("val", is_source_content),
            "test": self.members(test_content_split, is_source_content),
        }
        return {
            split: EpisodeSplit(
                self.images,
                self.labels,
                contents[split],
                references[split],
                self.shots,
                self.image_size,
                augmented=split == "train",
            )
            for split in references
        }

    def _check_class_sizes(self) -> None:
        """Raise DataError if a class that provides training references has fewer than `shots` of them."""
        counts = np.bincount(self.labels[self.members("train", self.is_reference)], minlength=len(self.classes))
        small_classes = np.intersect1d(self.labels[self.is_reference], np.flatnonzero(counts < self.shots))
        if len(small_classes):
            label = small_classes[0]
            raise DataError(
                f"The class {self.classes[label]} has {counts[label]} training images, and data.shots is {self.shots}. "
                "Add images, remove the class, or lower data.shots."
            )

    def get_label_masks(self) -> dict[str, NDArray[np.bool_]]:
        return {name: self.labels == label for label, name in enumerate(self.all_classes)}
