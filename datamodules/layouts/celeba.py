"""What CelebA and CelebAMask-HQ add to a label table: their file names, and their official split."""

import re
from bisect import bisect_left
from collections.abc import Iterable
from pathlib import Path

from datamodules.files import strip_extension
from datamodules.layouts.context import DetectionContext
from datamodules.layouts.tree import Directory
from datamodules.manifests.manifest import Manifest
from datamodules.manifests.split_columns import read_splits
from datamodules.manifests.tables import read_text_table
from datamodules.stream import SPLITS
from datamodules.utils.errors import DataError

# The official split, by image number
LAST_TRAIN_NUMBER = 162_770
LAST_VAL_NUMBER = 182_637
# The lowercase stems of the files that the authors ship
HQ_LABEL_STEM = "celebamask-hq-attribute-anno"
LABEL_STEMS = (HQ_LABEL_STEM, "list_attr_celeba")
PARTITION_STEM = "list_eval_partition"
HQ_MAPPING_STEM = "celeba-hq-to-celeba-mapping"
UNUSED_NAME_PATTERN = re.compile(
    r"(identity_celeba|list_(attr|bbox|landmarks(_align)?)_celeba|celebamask-hq-(pose|mask)-anno|"
    r"img_celeba|img_align_celeba(_png)?)(\.\w+)?",
    re.IGNORECASE,
)


def find_label_file(base: Directory) -> Path | None:
    """Return CelebAMask-HQ's or CelebA's attribute table, if `base` has one."""
    return _find_file(base, LABEL_STEMS[0]) or _find_file(base, LABEL_STEMS[1])


def _find_file(base: Directory, stem: str) -> Path | None:
    directories = filter(None, (base, base.find_directory("anno"), base.find_directory("eval")))
    return next(filter(None, (node.find_file(f"{stem}.txt", f"{stem}.csv") for node in directories)), None)


def is_celeba(table_path: Path, image_directory: Directory, column_keys: Iterable[str], keys: list[str]) -> bool:
    """Recognize CelebA by its table's name, its directory's name or its first attribute, and by its image names."""
    stem = table_path.stem.lower()
    has_celeba_name = "celeba" in stem or "celeba" in image_directory.path.name.lower()
    has_celeba_numbers = all(len(key) == 6 for key in keys)
    return stem in LABEL_STEMS or ((has_celeba_name or "5_o_clock_shadow" in column_keys) and has_celeba_numbers)


def is_celeba_hq(manifest: Manifest) -> bool:
    """Recognize CelebAMask-HQ by its table's name, or in a written manifest by its image directory."""
    has_hq_table = any(path.stem.lower() == HQ_LABEL_STEM for path in manifest.tables[:1])
    return has_hq_table or "celeba-hq-img/" in manifest.paths[0].lower()


def read_official_splits(table_path: Path, base: Directory, keys: list[str], context: DetectionContext) -> list[str]:
    """Return the official split of each key, or an empty list if it is unknown. Also explain the unused files.

    Raises:
        DataError: If CelebAMask-HQ's partition file omits an image.
    """
    for node in base.iter_directories():
        context.explained_files.update(node.path / name for name in node.files if UNUSED_NAME_PATTERN.fullmatch(name))
        if node is not base and UNUSED_NAME_PATTERN.fullmatch(node.path.name):
            context.explained_directories.update(node.iter_directories())
    if table_path.stem.lower() != HQ_LABEL_STEM:
        return _split_by_number(keys)

    # In CelebAMask-HQ, the partition file lists CelebA's names, so it is applied through the mapping.
    mapping_path = _find_file(base, HQ_MAPPING_STEM)
    partition_path = _find_file(base, PARTITION_STEM)
    if not mapping_path:
        context.explained_files.update(filter(None, [partition_path]))
        return []
    mapping = read_text_table(mapping_path)
    context.inventory.mark_table_used(mapping_path)
    celeba_key_by_key = dict(zip(mapping.columns[0].to_list(), map(strip_extension, mapping.images), strict=True))
    celeba_keys = [celeba_key_by_key.get(key, key) for key in keys]
    if not partition_path:
        return _split_by_number(celeba_keys)
    partition = read_text_table(partition_path)
    context.inventory.mark_table_used(partition_path)
    split_by_key = dict(zip(map(strip_extension, partition.images), read_splits(partition, [-1]), strict=True))
    if unlisted := [key for key in celeba_keys if key not in split_by_key]:
        raise DataError(f"{partition_path} gives no split for {len(unlisted):,} images, such as {unlisted[0]}.")
    return [split_by_key[key] for key in celeba_keys]


def _split_by_number(keys: list[str]) -> list[str]:
    """The row index would be wrong for a subset. A subset that has no official training image is unsplit."""
    if not all(map(str.isdecimal, keys)) or min(map(int, keys)) > LAST_TRAIN_NUMBER:
        return []
    return [SPLITS[bisect_left((LAST_TRAIN_NUMBER, LAST_VAL_NUMBER), int(key))] for key in keys]
