"""The base class of the data modules: it joins the image cache, the splits and the loaders."""

import copy
import logging
import math
import os
import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

import numpy as np
from lightning import LightningDataModule
from numpy.typing import NDArray
from platformdirs import user_cache_path
from torch.utils.data import DataLoader

from datamodules.augmentation import AugmentedSplit, Transform
from datamodules.batches import Tensors
from datamodules.cache import ImageStore
from datamodules.faces.landmarks import Framing
from datamodules.files import list_visible_entries
from datamodules.images import Pixels
from datamodules.layouts.context import Layout
from datamodules.layouts.detection import detect_manifest
from datamodules.layouts.globs import read_globs, to_pattern_list
from datamodules.loader import create_single_pass_loader, create_split_name_loader, create_train_loader
from datamodules.manifests.inventory import FileInventory
from datamodules.manifests.manifest import LabelType, Manifest
from datamodules.manifests.options import ColumnNames, Scalar, TableOptions
from datamodules.manifests.reading import read_manifest
from datamodules.splitting import EXCLUDED, find_leaked_duplicates, merge_duplicate_keys
from datamodules.stream import Draw, Indices, Split
from datamodules.summary import collect_exclusions, format_dataset_summary, format_exclusions
from datamodules.utils.archives import ARCHIVE_SUFFIXES
from datamodules.utils.checksums import Checksums, compute_digest
from datamodules.utils.errors import DataError, DatasetNotFoundError, OptionError
from datamodules.utils.options import Configurable
from datamodules.utils.processes import check_batch_divides, wait_for_all_ranks
from datamodules.utils.validation import check_minimum

log = logging.getLogger(__name__)

AUGMENTATION_CHECK_SAMPLES = 8
# These say how the images and labels are listed. The fingerprint identifies the result, so no recipe has them.
TABLE_OPTIONS = ("columns", "true_values", "false_values", "unknown_values")
LISTING_OPTIONS = ("glob", "ignore", *TABLE_OPTIONS)


class StreamDataModule[Batch: Tensors](Configurable, LightningDataModule):
    """A data set as an infinite stream, in which a batch is a function of the seed and the step.

    A subclass lists its files in `__init__`, so that the model can be sized from the data, and ends by calling
    `set_samples`. It implements `divide`, which creates the splits. `divide` is called by `set_samples`, and again
    after decoding, which may find images to skip.
    """

    downloads: ClassVar[tuple[str, ...]] = ()  # the names that `prepare --download` accepts for this data module
    download_hint: ClassVar[str] = ""  # shown if the data set is not found, with a path substituted for ROOT
    model_options: ClassVar[tuple[str, ...]] = ("image_size",)  # attributes passed to the model's constructor
    followers: ClassVar[Mapping[str, str]] = {}  # maps a mask's batch field to the field of its image
    path_options: ClassVar[tuple[str, ...]] = ("root", "cache_dir", "manifest")
    runtime_options: ClassVar[tuple[str, ...]] = ("num_workers", *LISTING_OPTIONS)

    manifest: Manifest | None = None  # the result of `load_manifest`, before labels are selected
    table_options: TableOptions  # set by `load_manifest`
    images: ImageStore
    splits: Mapping[str, Split[Batch]]
    initial_splits: NDArray[np.str_]  # each sample's split as given to `set_samples`, before any exclusion
    split_names: NDArray[np.str_]  # each sample's split, or EXCLUDED
    is_leaked_duplicate: NDArray[np.bool_]  # the samples excluded as duplicates of held-out images
    fingerprint: str
    framing: Framing | None = None  # the face alignment, or None if the images are not faces
    device = "cpu"  # for a decoder that runs a network, if there is no trainer

    def __init__(
        self,
        root: str,
        batch_size: int,
        image_size: int,
        num_workers: int = 4,
        cache_dir: str | None = None,
        split_seed: int = 0,
        seed: int | None = None,
        augmentations: list[Transform] | None = None,
        split_version: Literal[1, 2] = 2,
        manifest: str | None = None,
        glob: str | list[str] | None = None,
        ignore: str | list[str] | None = None,
        columns: ColumnNames | None = None,
        true_values: list[Scalar] | None = None,
        false_values: list[Scalar] | None = None,
        unknown_values: list[Scalar] | None = None,
        value_range: list[float] | None = None,
    ) -> None:
        """Validate and record the options that all data modules share.

        Args:
            root: The data set's directory, or its zip, tar or Parquet file.
            batch_size: Samples in one batch, over all devices.
            image_size: The height and width of the model's input.
            num_workers: Loader processes for each device; 0 loads in the training process.
            cache_dir: The directory for decoded images. By default, the user's cache directory.
            split_seed: Selects the held-out samples if the data set has no predefined split.
            seed: Seeds sample order, pairing and augmentation. By default, the seed given to seed_everything.
            augmentations: Additional albumentations transforms for the training images and their masks.
            split_version: The split algorithm. A run started by release 0.1 keeps version 1, which allows copies of
                an image in two splits.
            manifest: A CSV, JSON Lines or Parquet file with a row for each image, instead of detecting a layout. Its
                paths are relative to the root, or to its own directory if the root does not exist.
            glob: Patterns that select the images under the root, as in '{split}A/{class}/*', instead of detecting a
                layout. {class} or {domain} captures the label, and {split} captures train, val or test.
            ignore: Glob patterns of paths under the root to omit. One that matches a directory omits all of it.
            columns: The table's column for each of path, split, class, domain, mask and box, where it has another name.
            true_values: Label values that mean yes, besides 1, true and yes.
            false_values: Label values that mean no, besides 0, -1, false and no.
            unknown_values: Label values whose rows are excluded.
            value_range: The values for black and for white in images of more than 8 bits, as in [0,4095].
        """
        super().__init__()
        check_minimum("data", 1, batch_size=batch_size, image_size=image_size)
        self.root = Path(root).expanduser()
        if value_range is not None and not (len(value_range) == 2 and 0 < value_range[1] - value_range[0] < math.inf):
            raise OptionError(f"data.value_range must be [black, white] with black < white, not {value_range}.")
        self.value_range = (float(value_range[0]), float(value_range[1])) if value_range else None
        self.manifest_path = Path(manifest).expanduser() if manifest else None
        if self.manifest_path and not self.manifest_path.is_file():
            raise DataError(f"data.manifest is {manifest}, which is not a file.")
        if self.manifest_path and not self.root.exists():
            self.root = self.manifest_path.parent
        if not self.root.is_dir() and not (self.root.is_file() and self.root.suffix.lower() in ARCHIVE_SUFFIXES):
            problem = "is a file, and not a zip, tar or Parquet file" if self.root.exists() else "does not exist"
            raise self.create_not_found_error(f"The data directory {root} {problem}.")
        self.inventories = [FileInventory(self.root)]  # one for each directory that is read, the root's first
        self.batch_size = batch_size
        self.image_size = image_size
        self.num_workers = num_workers
        self.split_seed = split_seed
        self.split_version = split_version
        self.cache_dir = Path(cache_dir).expanduser() if cache_dir else user_cache_path("translation-gans")
        self.seed = int(os.environ.get("PL_GLOBAL_SEED", 0)) if seed is None else seed
        self.augmentations = augmentations
        self.save_hyperparameters(logger=False)
        self.record_options()
        self.hparams["root"] = str(self.root.resolve())  # so that a checkpoint works from any working directory
        if manifest:
            self.record_path_option("manifest", manifest)
        self.ignore = to_pattern_list(ignore)
        self._globs = to_pattern_list(glob)
        listing_values = (manifest, glob, ignore, columns, true_values, false_values, unknown_values)
        self.listing_options: dict[str, Any] = dict(zip(("manifest", *LISTING_OPTIONS), listing_values, strict=True))

    # Helpers for a subclass's constructor

    def load_manifest(self, label_type: LabelType, layout: Layout | None = None, option: str = "") -> Manifest:
        """List the images under the root: from `data.manifest`, by `data.glob`, or by detecting a layout.

        Args:
            label_type: The labels that this data module needs.
            layout: A layout that one of the subclass's options selects, instead of detection.
            option: The name of that option, for error messages.

        Raises:
            DataError: If the options conflict, or the data set cannot be read with certainty.
        """
        table_arguments = {name: value for name in TABLE_OPTIONS if (value := self.listing_options[name])}
        self.table_options = TableOptions(label_type, **table_arguments)
        inventory = self.inventories[0]
        selectors = {"manifest": self.manifest_path, "glob": self._globs, option: layout}
        selectors |= {"ignore": self.ignore} if self.manifest_path else {}
        if len(names := [name for name, value in selectors.items() if value]) > 1:
            raise OptionError(f"data.{names[0]} and data.{names[1]} both select the images. Omit one of them.")
        if self.manifest_path:
            inventory.layout_name = f"listed in {self.manifest_path}"
            self.manifest = read_manifest({self.manifest_path: ""}, inventory, self.table_options)
        else:
            if self._globs:
                layout = Layout("selected by data.glob", partial(read_globs, [(glob, "") for glob in self._globs]))
            with self.add_download_hint():
                self.manifest = detect_manifest(inventory, self.table_options, self.ignore, layout)
        if not self.manifest.tables:
            self._reject_options(TABLE_OPTIONS, f"{self.root} is not read from a table")
        return self.manifest

    def load_other_directory(self, directory: Path, layout: Layout, option: str) -> Manifest:
        """List the images of a second directory, which `option` names, with absolute paths."""
        self.inventories.append(FileInventory(directory))
        manifest = Manifest([], [], [])
        if directory.is_dir():
            manifest = detect_manifest(self.inventories[-1], self.table_options, self.ignore, layout)
        if not manifest:
            raise self.create_not_found_error(f"data.{option} is {directory}, which contains no images.")
        resolved_directory = directory.resolve()
        manifest.paths = [f"{resolved_directory}/{path}" for path in manifest.paths]
        return manifest

    def _reject_options(self, names: Sequence[str], reason: str) -> None:
        if given_names := [name for name in names if self.listing_options[name]]:
            raise OptionError(f"data.{given_names[0]} has no effect, because {reason}. Omit it.")

    def create_not_found_error(self, problem: str) -> DataError:
        """Return an error that states `problem` and explains how to get the data set."""
        can_download_to_root = not self.root.exists() or (self.root.is_dir() and not list_visible_entries(self.root))
        download_root = shlex.quote(str(self.root)) if can_download_to_root else "NEW_DIRECTORY"
        hint = self.download_hint.replace("ROOT", download_root)
        return DataError(f"{problem}\nSet --data.root to the data set's directory. {hint}")

    @contextmanager
    def add_download_hint(self) -> Iterator[None]:
        """Re-raise a DatasetNotFoundError from the block with instructions for getting the data set."""
        try:
            yield
        except DatasetNotFoundError as error:
            raise self.create_not_found_error(str(error)) from None

    def record_path_option(self, name: str, value: str | None) -> Path | None:
        """Store the option `name` in `hparams` as an absolute path, like the root, and return `value` as a Path."""
        if not value:
            self.hparams[name] = None
            return None
        path = Path(value).expanduser()
        self.hparams[name] = str(path.resolve())
        return path

    def split_keys(self, images: ImageStore, names: Sequence[str]) -> Sequence[str]:
        """Return the keys from which to compute a seeded split.

        Args:
            images: The samples.
            names: One name per sample.

        Returns:
            `names`, except that copies of a file all get the first copy's name, and so share a split.
        """
        if self.split_version == 1:
            return names
        return merge_duplicate_keys(names, images.file_checksums)

    def set_samples(self, images: ImageStore, initial_splits: Sequence[str], labels: bytes) -> None:
        """Set the data set's samples, compute its fingerprint and create its splits.

        Args:
            images: The samples.
            initial_splits: Each sample's split: "train", "val", "test", or "" for none.
            labels: The labels in any deterministic encoding, for the fingerprint.
        """
        if self.manifest is None:
            self._reject_options(list(self.listing_options), f"{type(self).__name__} lists its own files")
        images.reader.value_range = self.value_range
        self.images = images
        self.initial_splits = np.array(initial_splits)
        self._label_bytes = labels
        # The fingerprint covers no paths, so the data set can move.
        self.fingerprint = compute_digest(images.fingerprint, self.initial_splits.tobytes(), labels)
        self._is_trained_on = np.zeros(len(images), bool)
        self._update_splits()

    # Splits

    def divide(self) -> Mapping[str, Split[Batch]]:
        """Create the "train", "val" and "test" splits from `self.split_names`.

        Raises:
            DataError: If a split is empty, or the training split cannot be trained on.
        """
        raise NotImplementedError

    def assign_splits(self, is_usable: NDArray[np.bool_]) -> NDArray[np.str_]:
        """Return each sample's split, given a mask of the samples that can be decoded. Both have shape (samples,)."""
        return self.initial_splits

    def _update_splits(self) -> None:
        """Assign the splits, and exclude unusable samples, leaked duplicates and samples that a model trained on."""
        is_usable = ~np.isin(np.arange(len(self.images)), list(self.images.unusable))
        split_names = np.where(is_usable, self.assign_splits(is_usable), EXCLUDED)
        self.is_leaked_duplicate = np.zeros(len(split_names), bool)
        if self.split_version > 1:
            for checksums in (self.images.file_checksums, self.images.pixel_checksums):
                self.is_leaked_duplicate |= find_leaked_duplicates(split_names, checksums)
        self.split_names = np.where(self.is_leaked_duplicate | self._is_trained_on, EXCLUDED, split_names)
        self.splits = self.divide()

    def members(self, split: str, mask: NDArray[np.bool_] | bool = True, description: str = "images") -> Indices:
        """Return the indices of a split's samples, in ascending order.

        Args:
            split: "train", "val" or "test".
            mask: Restricts the result to these samples, shape (samples,).
            description: What the error message calls these samples.

        Raises:
            DataError: If there are none.
        """
        indices = np.flatnonzero((self.split_names == split) & mask)
        if len(indices):
            return indices
        if self._is_trained_on.any():
            raise DataError(
                f"The model trained on all the {description} in the {split} split of {self.root}, "
                "so none is left to evaluate on.\n"
                "Use the data and the --data.split_seed of its run, or images that it has not trained on."
            )
        cause = ", other than copies of held-out ones" if (self.is_leaked_duplicate & mask).any() else ""
        total_count = np.count_nonzero(np.broadcast_to(mask, self.split_names.shape))
        raise DataError(
            f"The {split} split of {self.root} has no usable {description}{cause}. Each of the three splits needs at "
            f"least one, and the data set has {total_count:,}."
        )

    def get_fixed_batch(self, split: str, size: int, start: int = 0) -> Batch:
        """Return `size` samples of `split` from position `start`. They depend on `split_seed`, and not on `seed`."""
        return self.splits[split].batch(Draw(self.split_seed, start, size))

    # Provenance

    def matches_fingerprint(self, fingerprint: str) -> bool:
        """Return whether a checkpoint's `fingerprint` identifies this data set."""
        if fingerprint == self.fingerprint:
            return True
        return self.split_version == 1 and fingerprint == self.compute_legacy_fingerprint()

    def compute_legacy_fingerprint(self, order: Indices | slice = slice(None)) -> str:
        """Return the fingerprint of checkpoint format 1, which hashed file sizes, with the samples in `order`."""
        return compute_digest(
            self.images.file_sizes[order].tobytes(), self.initial_splits[order].tobytes(), self._label_bytes
        )

    def get_training_checksums(self) -> Checksums:
        """Return the file and pixel checksums of the training images."""
        return self.images.get_checksums(self.split_names == "train")

    def exclude_trained(self, split: str, checksums: Checksums, labels: Sequence[str]) -> tuple[Self, int]:
        """Exclude from a split the samples that a model has trained on.

        Args:
            split: The split to be evaluated.
            checksums: The checksums of the model's training images.
            labels: The model's attributes, classes or domains.

        Returns:
            A shallow copy of this data module without those samples, and their count.

        Raises:
            DataError: If that leaves a split empty.
        """
        filtered = copy.copy(self)
        filtered._is_trained_on = self.find_trained_samples(split, checksums, labels)
        filtered._update_splits()
        return filtered, int(filtered._is_trained_on.sum())

    def find_trained_samples(self, split: str, checksums: Checksums, labels: Sequence[str]) -> NDArray[np.bool_]:
        """Return a mask of the samples that `exclude_trained` excludes, shape (samples,)."""
        return (self.split_names == split) & self.images.match_checksums(checksums)

    # Description

    def get_label_masks(self) -> dict[str, NDArray[np.bool_]]:
        """Return a mask of shape (samples,) for each attribute, class or domain, by name."""
        return {"all": np.ones(len(self.images), bool)}

    def render_sample(self, index: int) -> Pixels:
        """Return a sample as an (H, W, 3) image for the preview that `prepare` writes."""
        return self.images[index]

    def get_preprocessing(self) -> dict[str, Any]:
        """Return the settings that a checkpoint stores to preprocess new images like the training images."""
        value_range = {"value_range": list(self.value_range)} if self.value_range else {}
        return {"framing": self.framing, "image_size": self.image_size} | value_range

    def format_summary(self) -> str:
        """Return two lines: the detected layout with each split's sample count, and the labels."""
        layout_name = self.inventories[0].layout_name or type(self).__name__
        return format_dataset_summary(self.root, layout_name, self.split_names, list(self.get_label_masks()))

    def get_exclusions(self) -> dict[str, str]:
        """Return the reason for each file, directory, line and column that is not used, by name."""
        return collect_exclusions(self.inventories, self.images, self.is_leaked_duplicate)

    # Lightning hooks

    def setup(self, stage: str) -> None:
        """Load or build the image cache, update the splits, and log the summary unless `stage` is "prepare"."""
        if stage == "fit" and self.trainer:
            check_batch_divides(self.batch_size, self.trainer.world_size)
        with wait_for_all_ranks(self.trainer):
            self.images.load_cache()
        self._update_splits()
        if stage != "prepare" and (self.trainer is None or self.trainer.is_global_zero):
            log.info(self.format_summary())
            if exclusions := self.get_exclusions():
                log.info(f"Excluded (`prepare` lists all): {format_exclusions(exclusions)}.")

    def train_dataloader(self) -> DataLoader[list[Batch]]:
        """Return the infinite loader, which yields a list of batches for each step."""
        split = self.splits["train"]
        if self.augmentations:
            split = AugmentedSplit(split, self.augmentations, self.followers)
            # Check the transforms in this process, because a worker would wrap an error in its traceback.
            split.batch(Draw(self.seed, 0, AUGMENTATION_CHECK_SAMPLES))
        return create_train_loader(split, self.seed, self.batch_size, self.num_workers, self.trainer)

    def val_dataloader(self) -> Any:
        return self._create_evaluation_loader("val")

    def test_dataloader(self) -> Any:
        return self._create_evaluation_loader("test")

    def predict_dataloader(self) -> DataLoader[Batch]:
        return create_single_pass_loader(self.splits["test"], self.split_seed, self.batch_size)

    def _create_evaluation_loader(self, split: str) -> DataLoader[Any]:
        """A model that evaluates a whole split gets only its name. Any other gets one pass of batches."""
        if self.trainer and getattr(self.trainer.lightning_module, "evaluates_whole_split", False):
            return create_split_name_loader(split)
        return create_single_pass_loader(self.splits[split], self.split_seed, self.batch_size)
