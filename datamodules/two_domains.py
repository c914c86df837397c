"""Two domains of unpaired images."""

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import albumentations as A
import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image, ImageOps
from torch import Tensor

from datamodules.animal_faces import MAX_ASPECT, ZOOM, AnimalFaces, ShorterSide
from datamodules.base import StreamDataModule
from datamodules.cache import Decoder, ImageStore
from datamodules.downloads.catalog import CYCLEGAN_DATASETS
from datamodules.images import Pixels
from datamodules.layouts.context import Layout
from datamodules.layouts.directories import WHOLE_DIRECTORY
from datamodules.layouts.globs import read_globs, to_pattern_list
from datamodules.layouts.tables import select_label_file
from datamodules.manifests.labels import select_domains
from datamodules.manifests.manifest import Manifest
from datamodules.sources import Folder
from datamodules.splitting import EXCLUDED, SPLIT_NAME_DTYPE
from datamodules.stream import SPLITS, Draw, Indices, completed
from datamodules.utils.errors import DataError, format_suggestion
from datamodules.utils.validation import check_minimum

DOMAIN_A = 0
DOMAIN_B = 1
NO_DOMAIN = -1
SIDE_MULTIPLE = 4  # of a crop, for the generators' two downsampling layers

# Hashed into random seeds, and indexed by domain: changing one changes a resumed run.
IMAGE_PURPOSES = ("a", "b")
CROP_PURPOSES = ("crop a", "crop b")
NOISE_PURPOSES = ("noise a", "noise b")
GRAYSCALE_SAMPLE_COUNT = 16
MAX_GRAY_CHROMA = 2  # the mean spread between a pixel's channels, in 8-bit levels


class DomainBatch(NamedTuple):
    """Unpaired images of the two domains. The shapes are those that a model receives; see `datamodules.batches`."""

    a: Tensor  # (batch, 3, H, W)
    b: Tensor
    seed_a: Tensor  # (batch,): a 32-bit seed for each image, from which a model generates its noise
    seed_b: Tensor


@dataclass(frozen=True)
class Resized(ShorterSide):
    """Resizes the shorter side to `zoom` times `crop_size`, or both sides if `squash` is true."""

    zoom: float
    squash: bool

    @property
    def resized_size(self) -> int:
        return round(self.crop_size * self.zoom)

    def frame(self, image: Image.Image) -> Pixels:
        if self.squash:
            return np.asarray(image.resize((self.resized_size, self.resized_size), Image.Resampling.BICUBIC))
        return super().frame(image)


@dataclass(frozen=True)
class ResizedRectangle(Decoder):
    """Resizes an image to cover `width` × `height`, or to exactly that size if `squash` is true."""

    height: int
    width: int
    squash: bool

    def frame(self, image: Image.Image) -> Pixels:
        if self.squash:
            return np.asarray(image.resize((self.width, self.height), Image.Resampling.BICUBIC))
        scale = max(self.width / image.width, self.height / image.height)
        width = min(round(image.width * scale), MAX_ASPECT * self.width)
        height = min(round(image.height * scale), MAX_ASPECT * self.height)
        return np.asarray(ImageOps.fit(image, (width, height), Image.Resampling.BILINEAR))


def compute_crop_shape(image_size: int, crop_aspect: float) -> tuple[int, int]:
    """Return the height and width of a crop whose shorter side is `image_size`, and whose width / height is given."""
    if not 1 / MAX_ASPECT <= crop_aspect <= MAX_ASPECT:
        raise DataError(f"data.crop_aspect must be between {1 / MAX_ASPECT} and {MAX_ASPECT}, not {crop_aspect}.")
    extra_length = image_size * (max(crop_aspect, 1 / crop_aspect) - 1)
    longer_side = image_size + SIDE_MULTIPLE * round(extra_length / SIDE_MULTIPLE)
    return (image_size, longer_side) if crop_aspect >= 1 else (longer_side, image_size)


@dataclass
class DomainSplit:
    """One split of a two-domain data set.

    Attributes:
        images: All samples of the data set.
        members: The indices of this split's samples of domain A, and of domain B.
        crop_size: The height and width of a center crop.
        augmented: Whether `batch` crops and flips randomly, instead of center-cropping.
        crop_aspect: The width of a random crop over its height. Its shorter side is `crop_size`.
    """

    images: ImageStore
    members: tuple[Indices, Indices]
    crop_size: int
    augmented: bool
    crop_aspect: float = 1.0

    def __post_init__(self) -> None:
        height, width = compute_crop_shape(self.crop_size, self.crop_aspect)
        self.transform = A.Compose([A.RandomCrop(height, width), A.HorizontalFlip()])

    def __len__(self) -> int:
        return max(map(len, self.members))

    def batch(self, draw: Draw) -> DomainBatch:
        """Return `draw.size` uint8 images (batch, H, W, 3) of each domain, with their noise seeds.

        The domains are shuffled independently, so the images of the smaller one repeat more often.
        """
        return DomainBatch(
            a=self._sample_images(draw, DOMAIN_A),
            b=self._sample_images(draw, DOMAIN_B),
            seed_a=torch.tensor(draw.sample_seeds(NOISE_PURPOSES[DOMAIN_A])),
            seed_b=torch.tensor(draw.sample_seeds(NOISE_PURPOSES[DOMAIN_B])),
        )

    def load_crops(self, indices: Indices) -> Tensor:
        """Return the samples' uint8 center crops, shape (len(indices), crop_size, crop_size, 3)."""
        decoder = ShorterSide(self.crop_size)
        return torch.from_numpy(np.stack([decoder.center_crop(self.images[index]) for index in indices]))

    def _sample_images(self, draw: Draw, domain: int) -> Tensor:
        members = self.members[domain]
        indices = members[draw.indices(IMAGE_PURPOSES[domain], len(members))]
        if not self.augmented:
            return self.load_crops(indices)
        crops = []
        for index, seed in zip(indices, draw.sample_seeds(CROP_PURPOSES[domain]), strict=True):
            self.transform.set_random_seed(seed)
            crops.append(self.transform(image=self.images[index])["image"])
        return torch.from_numpy(np.stack(crops))


class DomainDataModule(StreamDataModule[DomainBatch]):
    """The base class of the two-domain data modules. A subclass sets `domain_names` and `domain`."""

    model_options = (*StreamDataModule.model_options, "domain_names", "crop_aspect")

    splits: Mapping[str, DomainSplit]
    domain_names: list[str]
    crop_aspect = 1.0
    domain: Indices  # of each sample: DOMAIN_A, DOMAIN_B or NO_DOMAIN

    def divide(self) -> dict[str, DomainSplit]:
        splits = {}
        for split in SPLITS:
            members = (self.get_domain_members(split, DOMAIN_A), self.get_domain_members(split, DOMAIN_B))
            splits[split] = DomainSplit(self.images, members, self.image_size, split == "train", self.crop_aspect)
        return splits

    def get_domain_members(self, split: str, domain: int) -> Indices:
        """Return the indices of the samples of `domain` that `split` uses, or raise DataError if there are none."""
        return self.members(split, self.domain == domain, f"images of {self.domain_names[domain]}")

    def get_label_masks(self) -> dict[str, NDArray[np.bool_]]:
        return {name: self.domain == domain for domain, name in enumerate(self.domain_names)}

    def get_preprocessing(self) -> dict[str, Any]:
        """Add "keep_grayscale", which is false if only one domain is gray: the model's task is then to add color."""
        is_a_gray, is_b_gray = map(self._is_grayscale, self.splits["train"].members)
        return super().get_preprocessing() | {"keep_grayscale": is_a_gray == is_b_gray}

    def _is_grayscale(self, indices: Indices) -> bool:
        """Return whether most of a sample of the images at `indices` have no color."""
        chromas = []
        for index in indices[:: math.ceil(len(indices) / GRAYSCALE_SAMPLE_COUNT)]:
            with suppress(DataError):  # a run saves a checkpoint after it has found an unreadable image
                chromas.append(float(np.ptp(self.images[index], axis=2).mean()))
        return sum(chroma <= MAX_GRAY_CHROMA for chroma in chromas) > len(chromas) / 2


class TwoDomains(DomainDataModule):
    """Two domains from trainA/, trainB/, testA/ and testB/; from any two directories; or from a table's attributes."""

    download_hint = (
        "Or download CycleGAN's horses and zebras:\n"
        "  python -m lightning_modules prepare --config configs/cyclegan.yaml --data.root ROOT --download horse2zebra"
    )
    downloads = (*CYCLEGAN_DATASETS, "celeba", "afhq")
    path_options = (*StreamDataModule.path_options, "root_b", "label_file")
    runtime_options = (*StreamDataModule.runtime_options, "glob_a", "glob_b")

    def __init__(
        self,
        root: str = "data/horse2zebra",
        domains: list[str] | None = None,
        root_b: str | None = None,
        batch_size: int = 1,
        image_size: int = 256,
        zoom: float = 1.0,
        squash: bool = False,
        label_file: str | None = None,
        glob_a: str | list[str] | None = None,
        glob_b: str | list[str] | None = None,
        crop_aspect: float = 1.0,
        **kwargs: Any,
    ) -> None:
        """List the images of both domains, and assign them to splits.

        Args:
            root: A directory with trainA/ and trainB/, or with one subdirectory per domain; or images with a table.
            domains: The subdirectories or attributes that are A and B. A single attribute is B, and its absence is A.
            root_b: The directory of B's images. The root is then the directory of A's.
            batch_size: Images of each domain in one step, over all devices.
            image_size: The crop size.
            zoom: The shorter side of an image is first resized to this multiple of the crop size.
            squash: Resize both sides to that length, bicubically, as CycleGAN does.
            label_file: The attribute table, if it is outside the root or the root has several tables.
            glob_a: Patterns that select A's images under the root, as in '{split}0/*', instead of detecting a layout.
            glob_b: Likewise for B.
            crop_aspect: The width of a training crop over its height. Its shorter side is the crop size.
        """
        super().__init__(root, batch_size, image_size, **kwargs)
        if zoom < 1:
            raise DataError(f"data.zoom must be at least 1, so that the crop fits, not {zoom}.")
        self.zoom = zoom
        self.crop_aspect = crop_aspect
        self.crop_shape = compute_crop_shape(image_size, crop_aspect)
        if domains is not None and len(domains) not in (1, 2):
            raise DataError(
                f"data.domains must name two directories or attributes, or one attribute, not {len(domains)}."
            )
        if bool(glob_a) != bool(glob_b):
            raise DataError("data.glob_a and data.glob_b select domains A and B, so give both.")
        selectors = {"root_b": root_b, "glob_a": glob_a, "label_file or data.domains": label_file or domains}
        if len(names := [name for name, value in selectors.items() if value]) > 1:
            raise DataError(f"data.{names[0]} defines the domains. Omit data.{names[1]}.")
        table_path = self.record_path_option("label_file", label_file)
        if directory_b := self.record_path_option("root_b", root_b):
            manifest = self._load_two_roots(directory_b)
        elif glob_a:
            patterns = [
                (glob, name) for name, globs in (("A", glob_a), ("B", glob_b)) for glob in to_pattern_list(globs)
            ]
            layout = Layout("selected by data.glob_a and data.glob_b", partial(read_globs, patterns))
            manifest = self.load_manifest("domain", layout, "glob_a")
        else:
            manifest = self.load_manifest("domain", select_label_file(table_path), "label_file")
        manifest, self.domain_names, labels = select_domains(manifest, self.inventories[0], self.table_options, domains)
        self.domain = labels.argmax(1)

        files = [(path,) for path in manifest.paths]
        decoder = self._create_decoder(squash)
        images = ImageStore(Folder(self.root), files, decoder, self.cache_dir, manifest.get_boxes())
        keys = np.array(self.split_keys(images, manifest.keys))
        split_names = np.array(manifest.splits, SPLIT_NAME_DTYPE)
        # Each domain is split separately. Otherwise the smaller one might get no test images.
        for mask in labels.T:
            split_names[mask] = completed(split_names[mask].tolist(), keys[mask].tolist(), self.split_seed)
        self.set_samples(images, split_names.tolist(), self.domain.tobytes())

    def _load_two_roots(self, directory_b: Path) -> Manifest:
        """List all images under the root as domain A, and all under `directory_b` as domain B."""
        roots = (self.root.resolve(), directory_b.resolve())
        if roots[0].is_relative_to(roots[1]) or roots[1].is_relative_to(roots[0]):
            raise DataError(
                f"data.root ({self.root}) and data.root_b ({directory_b}) are the directories of domains A and B, so "
                "neither may be inside the other."
            )
        manifest_a = self.load_manifest("domain", WHOLE_DIRECTORY, "root_b")
        if not manifest_a:
            raise self.create_not_found_error(f"data.root is {self.root}, which contains no images.")
        manifest_b = self.load_other_directory(directory_b, WHOLE_DIRECTORY, "root_b")
        self.manifest = Manifest(
            paths=manifest_a.paths + manifest_b.paths,
            keys=[f"{domain}/{key}" for domain, part in enumerate((manifest_a, manifest_b)) for key in part.keys],
            splits=manifest_a.splits + manifest_b.splits,
            classes=["A"] * len(manifest_a) + ["B"] * len(manifest_b),
        )
        return self.manifest

    def _create_decoder(self, squash: bool) -> Decoder:
        height, width = self.crop_shape
        if height == width:
            return Resized(self.image_size, self.zoom, squash)
        return ResizedRectangle(round(height * self.zoom), round(width * self.zoom), squash)

    def get_preprocessing(self) -> dict[str, Any]:
        resizing = {"zoom": self.zoom, "squash": self.hparams["squash"], "crop_shape": list(self.crop_shape)}
        return super().get_preprocessing() | resizing


class UnfairK(DomainDataModule):
    """FUNIT's Unfair-K split of images by class: A is all source classes, and B is K images of one target class."""

    download_hint = AnimalFaces.download_hint
    downloads = AnimalFaces.downloads
    path_options = (*StreamDataModule.path_options, "lists")

    class_data: AnimalFaces  # the same images by class, so that all target classes share one cache and one split

    def __init__(
        self,
        root: str = "data/animal_faces",
        target_class: str | None = None,
        shots: int = 5,
        batch_size: int = 1,
        image_size: int = 128,
        lists: str | None = None,
        **kwargs: Any,
    ) -> None:
        """List the images by class, and assign them to the two domains.

        Args:
            root: Images by class, in any layout that AnimalFaces reads.
            target_class: The unseen class that is B. By default, the first.
            shots: K, the number of its images to train on.
            batch_size: Images of each domain in one step, over all devices.
            image_size: The crop size. The shorter side of an image is first resized to 140/128 of it.
            lists: The directory with animals_list_train.txt and animals_list_test.txt, if it is not the root.
        """
        super().__init__(root, batch_size, image_size, **kwargs)
        check_minimum("data", 1, shots=shots)
        self.record_path_option("lists", lists)
        self.class_data = self._create_class_data_module(shots, lists)
        self.inventories = self.class_data.inventories
        self.manifest = self.class_data.manifest
        self.table_options = self.class_data.table_options
        if not self.class_data.unseen_classes:
            raise DataError(f"{root} has no unseen class to be a target. For two classes, use datamodules.TwoDomains.")
        self.target_class = self.check_target_class(target_class or self.class_data.unseen_classes[0])

        is_target = self.class_data.labels == self.class_data.all_classes.index(self.target_class)
        self.domain_names = ["source classes", self.target_class]
        self.domain = np.where(is_target, DOMAIN_B, np.where(self.class_data.is_unseen, NO_DOMAIN, DOMAIN_A))
        is_other_target_shot = (self.domain == NO_DOMAIN) & (self.class_data.initial_splits == "train")
        split_names = np.where(is_other_target_shot, EXCLUDED, self.class_data.initial_splits)
        self.set_samples(self.class_data.images, split_names.tolist(), self.domain.tobytes())

    def _create_class_data_module(self, shots: int, lists: str | None) -> AnimalFaces:
        """This must stay outside `__init__`, or AnimalFaces' `save_hyperparameters` would collect its arguments."""
        names = ("root", "image_size", "cache_dir", "split_seed")
        shared_options = {name: self.hparams[name] for name in names} | self.listing_options
        return AnimalFaces(lists=lists, leaked_shots=shots, split_version=self.split_version, **shared_options)

    def check_target_class(self, name: str) -> str:
        """Return `name` if it is an unseen class, or raise DataError with the valid names."""
        target_classes = self.class_data.unseen_classes
        if name not in target_classes:
            raise DataError(
                f"{name} is not a target class of {self.root}.{format_suggestion(name, target_classes)}\n"
                f"The target classes are: {', '.join(target_classes)}."
            )
        return name

    def get_domain_members(self, split: str, domain: int) -> Indices:
        # The target class validates on its K training images, so that its others never influence checkpoint selection.
        if split == "val" and domain == DOMAIN_B:
            return super().get_domain_members("train", domain)
        # Source classes often have no test images.
        if split == "test" and domain == DOMAIN_A and not ((self.split_names == split) & (self.domain == domain)).any():
            return super().get_domain_members("val", domain)
        return super().get_domain_members(split, domain)

    def get_preprocessing(self) -> dict[str, Any]:
        return super().get_preprocessing() | {"zoom": ZOOM}
