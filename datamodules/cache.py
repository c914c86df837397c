"""The image cache: each image is decoded once, into a memory-mapped file that ranks and loader workers share."""

import logging
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, BinaryIO, ClassVar

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from datamodules.images import Box, File, Pixels
from datamodules.sources import Folder
from datamodules.utils.archives import release_row_groups
from datamodules.utils.atomic import open_atomic
from datamodules.utils.cache_directory import IDLE_SECONDS, evict_cache_entries, mark_used, read_or_build_entry
from datamodules.utils.checksums import (
    UNKNOWN_CHECKSUM,
    Checksums,
    compute_checksum,
    compute_digest,
    load_file_checksums,
)
from datamodules.utils.errors import DataError, MissingCodecError, PixelFormatError, UnusableImage
from datamodules.utils.locks import LockError
from datamodules.utils.parallel import map_in_threads
from datamodules.utils.pixel_formats import DatasetImageReader

log = logging.getLogger(__name__)

CACHE_VERSION = 3  # increment it when a decoder's output changes
MIN_UNUSABLE_LIMIT = 3  # a small data set may skip this many images, whatever the decoder's fraction
MAX_ERRORS_SHOWN = 3
SIZE_ESTIMATE_SAMPLES = 8
MARK_INTERVAL_SECONDS = IDLE_SECONDS / 10

# The arrays of the .npz file next to the pixels: "shapes" (samples, 3), "offsets" and "checksums" (samples,), and the
# indices of the "unusable" samples with their "reasons"
CacheMetadata = dict[str, NDArray[Any]]


class Decoder:
    """Converts one sample's files to an (H, W, C) uint8 array.

    A subclass's repr is part of the cache key, so it must include every setting that affects the output, as a
    dataclass's does. Renaming the class or a field invalidates existing caches.
    """

    max_unusable_fraction: ClassVar[float] = 0.01  # of the samples; more unusable ones are an error

    def __call__(self, files: list[File], box: Box | None, reader: DatasetImageReader) -> Pixels:
        """Decode one sample.

        Args:
            files: The sample's files, its image first.
            box: The region to crop before `frame`, or None for the whole image.
            reader: Decodes an image with the data set's value range.

        Raises:
            UnusableImage: If the sample should be skipped.
        """
        return self.frame(reader.read_image(files[0], box))

    def frame(self, image: Image.Image) -> Pixels:
        """Crop and resize an RGB image to the (H, W, 3) array that is cached."""
        raise NotImplementedError


class ImageStore:
    """Decoded samples by index: read from the cache after `load_cache`, and decoded from the files before it.

    Attributes:
        reader: Decodes the images. The data module sets its value range.
        fingerprint: A hash of the files' content and the crop boxes.
        file_sizes: The size of every file of every sample, in bytes.
        file_checksums: The checksum of each sample's image file and crop box, shape (samples,).
        pixel_checksums: The checksum of each sample's decoded pixels, shape (samples,), which also matches a copy in
            another format. They are UNKNOWN_CHECKSUM before `load_cache`.
        unusable: The error message of each sample that cannot be decoded, by index. It is empty before `load_cache`.
    """

    def __init__(
        self,
        source: Folder,
        samples: Sequence[tuple[str, ...]],
        decoder: Decoder,
        cache_dir: Path,
        boxes: Mapping[int, Box] | None = None,
    ) -> None:
        """Compute the files' checksums, without decoding any image.

        Args:
            source: The directory or archive that contains the files.
            samples: Each sample's file names in `source`, its image first. All samples have the same number of files.
            decoder: Converts a sample's files to pixels.
            cache_dir: The cache directory.
            boxes: Crop boxes by sample index, for samples that are only a region of their image.

        Raises:
            DataError: If there are no samples.
        """
        if not samples:
            raise DataError(f"{source.path} has no images to train on.")
        self.source = source
        self.samples = samples
        self.decoder = decoder
        self.boxes = dict(boxes or {})
        self.cache_dir = cache_dir
        self.reader = DatasetImageReader()

        # Samples are read in storage order, because a Parquet file decompresses a whole row group at a time.
        self._read_order = np.array(source.get_storage_order([sample[0] for sample in samples]))
        positions = self._read_order.argsort()
        file_names = [name for index in self._read_order.tolist() for name in samples[index]]
        signatures = np.array(source.read_signatures(file_names), np.int64).reshape(len(samples), -1, 2)
        all_checksums = load_file_checksums(source, file_names, signatures.tobytes(), cache_dir)
        all_checksums = all_checksums.reshape(len(samples), -1)[positions]
        release_row_groups()
        self.file_sizes = signatures[positions, :, 0].ravel()
        self.fingerprint = compute_digest(all_checksums.tobytes(), self.boxes)
        self.file_checksums = all_checksums[:, 0].copy()
        for index, box in self.boxes.items():
            self.file_checksums[index] = compute_checksum(f"{self.file_checksums[index]} {box}".encode())
        self.pixel_checksums = np.full_like(self.file_checksums, UNKNOWN_CHECKSUM)
        self.unusable: dict[int, str] = {}

        self._is_loaded = False
        self._last_marked_time = time.monotonic()
        self._cache_path: Path | None = None
        self._mapped_pixels: Pixels | None = None

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, index: int) -> Pixels:
        """Return one sample's (H, W, C) pixels, which may be read-only."""
        if self._cache_path is None:
            return self._decode_sample(index)
        if self._mapped_pixels is None:
            self._mapped_pixels = np.asarray(np.memmap(self._cache_path, np.uint8, "r"))
        if time.monotonic() - self._last_marked_time > MARK_INTERVAL_SECONDS:
            self._last_marked_time = time.monotonic()
            mark_used(self._cache_path)
        return self._mapped_pixels[self._starts[index] : self._ends[index]].reshape(self._shapes[index])

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_mapped_pixels": None}  # a spawned worker maps the file, instead of receiving a copy

    def get_checksums(self, selection: NDArray[Any]) -> Checksums:
        """Return the sorted, distinct file and pixel checksums of the samples that a mask or an index array selects."""
        return np.setdiff1d([self.file_checksums[selection], self.pixel_checksums[selection]], [UNKNOWN_CHECKSUM])

    def match_checksums(self, checksums: Checksums) -> NDArray[np.bool_]:
        """Return a mask, shape (samples,), of the samples that match the result of any store's `get_checksums`."""
        return np.isin(self.file_checksums, checksums) | np.isin(self.pixel_checksums, checksums)

    def load_cache(self) -> None:
        """Open the cache, building it first if necessary, and fill `pixel_checksums` and `unusable`.

        The cache key depends on the files' content, so the cache stays valid if they move. If the cache cannot be
        written, this logs a warning and samples are decoded on every access.

        Raises:
            DataError: If too many images are unusable, or one needs a codec or a value range.
        """
        if self._is_loaded:
            return
        cache_key = compute_digest(self.fingerprint, self.decoder, self.reader.value_range, CACHE_VERSION)
        path = self.cache_dir / "images" / f"{cache_key}.pixels"
        try:
            metadata = read_or_build_entry(path, lambda: self._open_cache(path), lambda: self._build_cache(path))
        except (OSError, LockError) as error:
            log.warning(
                f"Cannot write the image cache in {self.cache_dir} ({error}), so loading is slower. "
                "Set --data.cache_dir to another directory."
            )
            metadata = self._decode_all_samples(None)
        release_row_groups()
        self._is_loaded = True
        self._shapes = metadata["shapes"]
        self._starts = metadata["offsets"]
        self._ends = self._starts + self._shapes.prod(1)
        self.pixel_checksums = metadata["checksums"]
        for index, reason in zip(metadata["unusable"].tolist(), metadata["reasons"].tolist(), strict=True):
            for placeholder, file_path in self._get_path_placeholders(index).items():
                reason = reason.replace(placeholder, file_path)
            self.unusable[index] = reason

    def _open_cache(self, path: Path) -> CacheMetadata:
        with np.load(path.with_suffix(".npz")) as archive:
            metadata = dict(archive)
        byte_count = int(metadata["shapes"].prod(1).sum())
        self._mapped_pixels = np.asarray(np.memmap(path, np.uint8, "r", shape=byte_count))
        self._cache_path = path
        return metadata

    def _build_cache(self, path: Path) -> None:
        estimated_bytes = self._estimate_cache_bytes()
        evict_cache_entries(path, estimated_bytes)
        log.info(f"Caching {len(self):,} images, about {estimated_bytes / 1e6:,.0f} MB, in {path.parent}")
        with open_atomic(path) as pixel_stream, open_atomic(path.with_suffix(".npz")) as metadata_stream:
            np.savez(metadata_stream, allow_pickle=False, **self._decode_all_samples(pixel_stream))

    def _estimate_cache_bytes(self) -> float:
        stride = max(1, len(self) // SIZE_ESTIMATE_SAMPLES)
        results = (self._try_decode_sample(index) for index in range(0, len(self), stride))
        sample_sizes = [result.nbytes for result in results if not isinstance(result, str)]
        return float(np.mean(sample_sizes or [0]) * len(self))

    def _decode_all_samples(self, pixel_stream: BinaryIO | None) -> CacheMetadata:
        """Decode every sample, and write the pixels to `pixel_stream` if it is given."""
        shapes = np.zeros((len(self), 3), np.int64)
        checksums = np.full(len(self), UNKNOWN_CHECKSUM, np.int64)
        unusable: dict[int, str] = {}
        unusable_limit = max(MIN_UNUSABLE_LIMIT, int(self.decoder.max_unusable_fraction * len(self)))
        unusable_limit = min(unusable_limit, len(self) // 2)
        order = self._read_order.tolist()
        results = map_in_threads(lambda position: self._try_decode_sample(order[position]), len(self), "Decoding")
        for index, result in zip(order, results, strict=True):
            if isinstance(result, str):
                unusable[index] = result
                if len(unusable) > unusable_limit:
                    examples = "\n".join(list(unusable.values())[:MAX_ERRORS_SHOWN])
                    raise DataError(
                        f"Too many of the {len(self):,} images are unusable (the limit is {unusable_limit:,}). "
                        f"Replace or remove them:\n{examples}"
                    )
                continue
            shapes[index] = result.shape
            checksums[index] = compute_checksum(result[..., :3].tobytes())
            if pixel_stream:
                pixel_stream.write(result.data)
        for index in unusable:
            for placeholder, file_path in self._get_path_placeholders(index).items():
                unusable[index] = unusable[index].replace(file_path, placeholder)
        unusable = dict(sorted(unusable.items()))
        sizes = shapes.prod(1)
        offsets = np.zeros(len(self), np.int64)
        offsets[order] = sizes[order].cumsum() - sizes[order]
        return {
            "shapes": shapes,
            "offsets": offsets,
            "checksums": checksums,
            "unusable": np.array(list(unusable)),
            "reasons": np.array(list(unusable.values()), str),
        }

    def _decode_sample(self, index: int) -> Pixels:
        files = [self.source.get_file(name) for name in self.samples[index]]
        return self.decoder(files, self.boxes.get(index), self.reader)

    def _try_decode_sample(self, index: int) -> Pixels | str:
        """Return a sample's pixels, or the error message if it is unusable."""
        try:
            return np.ascontiguousarray(self._decode_sample(index))
        except (MissingCodecError, PixelFormatError):
            raise
        except UnusableImage as error:
            return str(error)

    def _get_path_placeholders(self, index: int) -> dict[str, str]:
        """Map placeholders to a sample's paths. Cached messages store the placeholders, because files may move."""
        return {f"<file {position}>": str(self.source.path / name) for position, name in enumerate(self.samples[index])}
