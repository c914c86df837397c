"""Makeup Transfer (MT): faces without makeup ("bare") and with it ("made up"), each with a parsing mask."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Literal

import albumentations as A
import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from datamodules.base import StreamDataModule
from datamodules.batches import MakeupBatch
from datamodules.cache import Decoder, ImageStore
from datamodules.faces.alignment import FaceFrame
from datamodules.faces.detection import compute_face_size, find_faces
from datamodules.faces.landmark_masks import draw_mask
from datamodules.faces.landmarks import MT_FRAMING, Framing
from datamodules.faces.mask_schemes import (
    choose_scheme,
    compute_anchor_points,
    convert_to_mt_labels,
    find_matching_schemes,
    read_mask,
)
from datamodules.faces.masks import get_makeup_regions, swap_left_right_labels
from datamodules.images import Box, File, Pixels
from datamodules.layouts.makeup import BARE_NAMES, MADE_UP_NAMES
from datamodules.manifests.manifest import Manifest
from datamodules.manifests.tables import normalize_attribute_name
from datamodules.sources import Folder
from datamodules.splitting import SPLIT_NAME_DTYPE
from datamodules.stream import SPLITS, Draw, Indices, completed
from datamodules.utils.errors import DataError, UnusableImage
from datamodules.utils.pixel_formats import DatasetImageReader

BARE = "bare"
MADE_UP = "made up"
HORIZONTAL_FLIP = A.HorizontalFlip(p=1)
SCHEME_CHECK_SAMPLES = 16  # masks per domain
MAX_AVERAGED_FACES = 128
# An average face identifies nobody if it has at least this many faces, or is reduced to this resolution.
MIN_ANONYMOUS_FACE_COUNT = 16
ANONYMOUS_FACE_SIZE = 8
REGION_COLORS = ((255, 0, 0), (0, 90, 255), (0, 220, 255), (0, 255, 0))  # in the order of batches.REGIONS

# Hashed into random seeds: changing one changes a resumed run.
SOURCE_PURPOSE = "source"
REFERENCE_PURPOSE = "reference"
PAIR_PURPOSE = "pair"
SOURCE_FLIP_PURPOSE = "source flip"
REFERENCE_FLIP_PURPOSE = "reference flip"


@dataclass(frozen=True)
class FaceWithMask(Decoder):
    """Decodes a face and its mask to (size, size, 4): RGB, and the mask in MT's labels.

    Attributes:
        size: The height and width of the output.
        scheme: The label scheme of a mask whose geometry is inconclusive. None if the data set mixes schemes.
    """

    size: int
    scheme: str | None = "mt"

    def __call__(self, files: list[File], box: Box | None, reader: DatasetImageReader) -> Pixels:
        image_file, mask_file = files
        mask = read_mask(mask_file)
        # A data set may mix parsers. A profile view or a closed eye matches no scheme.
        matching_schemes = find_matching_schemes(mask)
        scheme = matching_schemes[0] if matching_schemes and self.scheme not in matching_schemes else self.scheme
        if scheme is None:
            raise UnusableImage(f"{mask_file} has no complete face, so its label scheme cannot be inferred.")
        resized_mask = mask.resize((self.size, self.size), Image.Resampling.NEAREST)
        labels = convert_to_mt_labels(np.asarray(resized_mask), scheme)
        return np.dstack([self.frame(reader.read_image(image_file)), labels])

    def frame(self, image: Image.Image) -> Pixels:
        return np.asarray(image.resize((self.size, self.size), Image.Resampling.BILINEAR))


@dataclass(frozen=True)
class FoundFace(Decoder):
    """Detects a face and aligns it like MT's. The output is (size, size, 4): RGB, and a mask drawn from landmarks."""

    size: int
    device: str = field(default="cpu", repr=False)  # not part of the cache key
    max_unusable_fraction = 0.2

    def __call__(self, files: list[File], box: Box | None, reader: DatasetImageReader) -> Pixels:
        image = reader.read_image(files[0], box)
        faces = find_faces(image, self.device)
        if not faces:
            raise UnusableImage(f"{files[0]} shows no face.")
        landmarks = faces[0]
        if len(faces) > 1 and compute_face_size(faces[1]) > compute_face_size(landmarks) / 2:
            raise UnusableImage(f"{files[0]} shows {len(faces)} faces, and two are of similar size. Crop it to one.")
        frame = FaceFrame(landmarks, MT_FRAMING)
        aligned_face = frame.warp(image, self.size)
        mask = draw_mask(frame.transform_points(landmarks, self.size), self.size)
        return np.dstack([np.asarray(aligned_face), np.asarray(mask)])


@dataclass
class MakeupSplit:
    """One split of a makeup data set.

    Attributes:
        images: All samples of the data set, each (H, W, 4): RGB, and the mask.
        bare: The indices of this split's faces without makeup.
        made_up: The indices of this split's faces with makeup.
        flip: Whether to flip faces horizontally with probability 0.5.
    """

    images: ImageStore
    bare: Indices
    made_up: Indices
    flip: bool

    def __len__(self) -> int:
        return max(len(self.bare), len(self.made_up))

    def batch(self, draw: Draw) -> MakeupBatch:
        """Return `draw.size` independently sampled pairs: uint8 faces (batch, H, W, 3) and regions (batch, 4, H, W)."""
        source_positions = draw.indices(SOURCE_PURPOSE, len(self.bare))
        reference_positions = draw.indices(REFERENCE_PURPOSE, len(self.made_up))
        return self._load_pairs(draw, source_positions, reference_positions)

    def get_distinct_pairs(self, draw: Draw) -> MakeupBatch:
        """Return pairs as `batch` does, but without repeating a pair until every pair has been used."""
        pair_indices = draw.indices(PAIR_PURPOSE, len(self.bare) * len(self.made_up))
        source_positions, reference_positions = np.divmod(pair_indices, len(self.made_up))
        return self._load_pairs(draw, source_positions, reference_positions)

    def _load_pairs(self, draw: Draw, source_positions: Indices, reference_positions: Indices) -> MakeupBatch:
        source, source_regions = self._load_faces(self.bare[source_positions], draw, SOURCE_FLIP_PURPOSE)
        reference, reference_regions = self._load_faces(self.made_up[reference_positions], draw, REFERENCE_FLIP_PURPOSE)
        return MakeupBatch(source, source_regions, reference, reference_regions)

    def _load_faces(self, indices: Indices, draw: Draw, flip_purpose: str) -> tuple[Tensor, Tensor]:
        images = []
        regions = []
        for index, random_value in zip(indices, draw.sample_uniform(flip_purpose), strict=True):
            image, labels = _split_image_and_mask(self.images[index])
            if self.flip and random_value < 0.5:
                flipped = HORIZONTAL_FLIP(image=image, mask=swap_left_right_labels(labels))
                image = flipped["image"]
                labels = flipped["mask"]
            images.append(image)
            regions.append(get_makeup_regions(labels))
        return torch.from_numpy(np.stack(images)), torch.from_numpy(np.stack(regions))


class MakeupTransfer(StreamDataModule[MakeupBatch]):
    """Random pairs of a face without makeup and a face with it, with masks of their lips, eye shadow and skin."""

    download_hint = "MT is linked from https://github.com/wtjiang98/PSGAN; `demo` generates a synthetic substitute."
    followers: ClassVar = {"source_regions": "source", "reference_regions": "reference"}
    runtime_options = (*StreamDataModule.runtime_options, "faces")

    splits: Mapping[str, MakeupSplit]

    def __init__(
        self,
        root: str = "data/mt",
        flip: bool = False,
        batch_size: int = 1,
        image_size: int = 256,
        mask_scheme: Literal["auto", "mt", "scgan", "bisenet", "celebamask-hq", "lapa"] = "auto",
        faces: bool = True,
        **kwargs: Any,
    ) -> None:
        """List the faces, and infer the label scheme of their masks if they have any.

        Args:
            root: A directory with makeup/ and non-makeup/, directly or under both images/ and segs/.
            flip: Flip training faces horizontally with probability 0.5.
            batch_size: Pairs in one step, over all devices.
            image_size: The height and width of the model's input.
            mask_scheme: How the masks number the facial parts; auto infers it from their geometry.
            faces: Whether the images are real faces, which `predict` detects and aligns.
        """
        super().__init__(root, batch_size, image_size, **kwargs)
        manifest = self.load_manifest("makeup")
        if manifest.masks and any(manifest.boxes):
            raise DataError(
                f"{manifest.tables[0]} has both masks and boxes. Crop the images and masks, or omit either."
            )
        self.flip = flip
        is_bare = _read_domains(manifest)
        bare_first = np.argsort(~is_bare, kind="stable")
        manifest = manifest.select_rows(bare_first)
        self.is_bare = is_bare[bare_first]
        for domain, in_domain in self.get_label_masks().items():
            if in_domain.sum() < len(SPLITS):
                raise self.create_not_found_error(
                    f"{self.root} has {in_domain.sum()} {domain} faces, and each of the three splits needs one."
                )

        source = Folder(self.root)
        decoder: Decoder = FoundFace(image_size)
        framing = MT_FRAMING
        files: list[tuple[str, ...]] = [(path,) for path in manifest.paths]
        if manifest.masks:
            bare_count = self.is_bare.sum()
            bare_masks = _read_example_masks(source, manifest.masks[:bare_count])
            made_up_masks = _read_example_masks(source, manifest.masks[bare_count:])
            scheme, framing = _infer_scheme_and_framing(bare_masks, made_up_masks, mask_scheme)
            decoder = FaceWithMask(image_size, scheme)
            files = list(zip(manifest.paths, manifest.masks, strict=True))
        self.framing = framing if faces else None
        images = ImageStore(source, files, decoder, self.cache_dir, manifest.get_boxes())
        self._sample_keys = np.array(self.split_keys(images, manifest.keys))
        self.set_samples(images, manifest.splits, self.is_bare.tobytes())

    def setup(self, stage: str) -> None:
        """Run face detection, if it is needed, on the trainer's device."""
        if isinstance(self.images.decoder, FoundFace):
            device = str(self.trainer.strategy.root_device) if self.trainer else self.device
            self.images.decoder = replace(self.images.decoder, device=device)
        super().setup(stage)

    def assign_splits(self, is_usable: NDArray[np.bool_]) -> NDArray[np.str_]:
        """Hold out only usable faces of each domain. Otherwise a small data set could lose its only held-out face."""
        split_names = super().assign_splits(is_usable).astype(SPLIT_NAME_DTYPE)
        for in_domain in self.get_label_masks().values():
            mask = in_domain & is_usable
            split_names[mask] = completed(split_names[mask].tolist(), self._sample_keys[mask].tolist(), self.split_seed)
        return split_names

    def divide(self) -> dict[str, MakeupSplit]:
        return {
            split: MakeupSplit(
                self.images,
                bare=self.members(split, self.is_bare, "faces without makeup"),
                made_up=self.members(split, ~self.is_bare, "faces with makeup"),
                flip=self.flip and split == "train",
            )
            for split in SPLITS
        }

    def get_preprocessing(self) -> dict[str, Any]:
        """Add "bare_face", the uint8 (H, W, 3) face that makeup removal needs as its second input.

        Checkpoints are shared, so it must identify nobody: it is an average, blurred if there are few faces.
        """
        bare = self.splits["train"].bare
        _, first_positions = np.unique(self.images.pixel_checksums[bare], return_index=True)
        distinct_faces = bare[np.sort(first_positions)][:MAX_AVERAGED_FACES]
        mean_pixels = np.mean([self.images[index][..., :3] for index in distinct_faces], 0)
        bare_face = torch.from_numpy(mean_pixels.round().astype(np.uint8))
        if len(distinct_faces) < MIN_ANONYMOUS_FACE_COUNT:
            bare_face = blur_face(bare_face)
        return super().get_preprocessing() | {"bare_face": bare_face}

    def get_label_masks(self) -> dict[str, NDArray[np.bool_]]:
        return {BARE: self.is_bare, MADE_UP: ~self.is_bare}

    def render_sample(self, index: int) -> Pixels:
        """Return the face with its regions overlaid: lips in red, eye shadow in blue, and skin in green."""
        image, labels = _split_image_and_mask(self.images[index])
        overlay = image.copy()
        for region, color in reversed(list(zip(get_makeup_regions(labels), REGION_COLORS, strict=True))):
            overlay[region] = 0.65 * image[region] + 0.35 * np.array(color)
        return overlay


def blur_face(face: Tensor) -> Tensor:
    """Blur a uint8 (H, W, 3) face until only its colors remain. The result has the same shape and dtype."""
    image = Image.fromarray(face.numpy())
    downsampled = image.resize((ANONYMOUS_FACE_SIZE, ANONYMOUS_FACE_SIZE), Image.Resampling.BOX)
    return torch.from_numpy(np.array(downsampled.resize(image.size, Image.Resampling.BICUBIC)))


def _split_image_and_mask(sample: Pixels) -> tuple[Pixels, Pixels]:
    return sample[..., :3], sample[..., 3]


def _read_domains(manifest: Manifest) -> NDArray[np.bool_]:
    """Return whether each face is bare, shape (rows,), or raise DataError for a domain of another name."""
    names = list(map(normalize_attribute_name, manifest.classes))
    for row, name in enumerate(names):
        if name not in BARE_NAMES + MADE_UP_NAMES:
            raise DataError(
                f"{manifest.format_location(row)}: the domain is {manifest.classes[row]!r}, not {MADE_UP_NAMES[0]} or "
                f"{BARE_NAMES[0]}."
            )
    return np.array([name in BARE_NAMES for name in names], bool)


def _infer_scheme_and_framing(
    bare_masks: list[Image.Image], made_up_masks: list[Image.Image], configured_scheme: str
) -> tuple[str | None, Framing]:
    """Return the masks' label scheme, or None if the domains' differ, and the median framing of the bare faces."""
    bare_scheme = choose_scheme(bare_masks, configured_scheme)
    made_up_scheme = choose_scheme(made_up_masks, configured_scheme)
    anchor_points = [
        compute_anchor_points(mask, bare_scheme) for mask in bare_masks if bare_scheme in find_matching_schemes(mask)
    ]
    framing = np.median(anchor_points, 0).round(3).tolist() if anchor_points else MT_FRAMING
    return (bare_scheme if bare_scheme == made_up_scheme else None), framing


def _read_example_masks(source: Folder, paths: list[str]) -> list[Image.Image]:
    masks = []
    for path in paths[:: max(1, len(paths) // SCHEME_CHECK_SAMPLES)]:
        with suppress(UnusableImage):  # it is reported when it is decoded
            masks.append(read_mask(source.get_file(path)))
    return masks
