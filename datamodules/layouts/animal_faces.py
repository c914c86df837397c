"""Animal Faces' two lists, over its crops or over ImageNet."""

import re
from functools import cache
from pathlib import Path

from datamodules.files import find_child
from datamodules.images import IMAGE_SUFFIXES
from datamodules.layouts.context import DetectionContext, Layout
from datamodules.layouts.tree import Directory
from datamodules.manifests.file_index import normalize_unicode
from datamodules.manifests.inventory import DUPLICATE_LINE, MISSING_IMAGE, FileInventory
from datamodules.manifests.manifest import Manifest
from datamodules.manifests.tables import read_lines
from datamodules.utils.errors import DataError, DatasetNotFoundError

LIST_NAMES = {"train": "animals_list_train.txt", "test": "animals_list_test.txt"}
CROP_NAME_PATTERN = re.compile(r"(.+)_(\d+)_(\d+)_(\d+)_(\d+)\.jpg")  # an ImageNet file name, and a box in that image
# Any of these directories, nested in this order, may be above the class directories.
CLASS_PARENT_DIRECTORIES = ("animals", "ilsvrc", "data", "cls-loc", "train")


def _find_lists(base: Directory) -> dict[str, Path]:
    """Return the lists by split. FUNIT's reference implementation keeps them next to animals/."""
    lists = {split: path for split, name in LIST_NAMES.items() if (path := base.find_file(name))}
    if not lists and (resolved := base.path.resolve()).name == "animals" and not base.prefix:
        lists = _find_lists_on_disk(resolved.parent)
    return lists if "train" in lists else {}


def _find_lists_on_disk(directory: Path) -> dict[str, Path]:
    return {
        split: path
        for split, name in LIST_NAMES.items()
        if directory.is_dir() and (path := find_child(directory, name))
    }


def read_animal_faces(base: Directory, context: DetectionContext, lists_directory: Path | None = None) -> Manifest:
    """Match each line to a cropped file, or else to an ImageNet file and the box in the line's file name.

    Args:
        base: The data set's directory.
        context: Records what is used.
        lists_directory: The value of `data.lists`, or None for the lists next to the images.

    Raises:
        DatasetNotFoundError: If `lists_directory` has no training list.
        DataError: If a list is invalid.
    """
    lists = _find_lists_on_disk(lists_directory) if lists_directory else _find_lists(base)
    if "train" not in lists:
        raise DatasetNotFoundError(
            f"data.lists is {lists_directory}, which is not a directory with {LIST_NAMES['train']}."
        )
    parent = base
    for name in CLASS_PARENT_DIRECTORIES:
        parent = parent.find_directory(name) or parent
    class_directories = {normalize_unicode(name.lower()): child for name, child in parent.children.items()}

    @cache
    def index_images(class_key: str) -> dict[str, str]:
        names = class_directories[class_key].images if class_key in class_directories else []
        return {normalize_unicode(name.lower()): name for name in names}

    manifest = Manifest([], [], [])
    for split, list_path in lists.items():
        unmatched_lines = []
        for (class_name, key), line_number in sorted(_read_list_file(list_path, context.inventory).items()):
            class_key = normalize_unicode(class_name)
            file_name = index_images(class_key).get(normalize_unicode(key))
            box = None
            if file_name is None and (crop := CROP_NAME_PATTERN.fullmatch(key)):
                file_name = index_images(class_key).get(crop[1])
                box = (int(crop[2]), int(crop[3]), int(crop[4]), int(crop[5]))
            if file_name is None:
                unmatched_lines.append(line_number)
                continue
            manifest.paths.append(class_directories[class_key].prefix + file_name)
            manifest.keys.append(key)
            manifest.splits.append(split)
            manifest.classes.append(class_directories[class_key].path.name)
            manifest.boxes.append(box)
        context.inventory.mark_table_used(list_path)
        context.inventory.exclude_lines(list_path, unmatched_lines, MISSING_IMAGE)
    context.inventory.mark_used(manifest.paths)
    # The lists select among the classes, and use little of ImageNet.
    context.explained_directories.update(parent.iter_directories())
    if lists_directory or any(manifest.boxes):
        context.explain_tree(base)
    return manifest.sort_by_key()


ANIMAL_FACES = Layout(
    "Animal Faces", read_animal_faces, _find_lists, f"{LIST_NAMES['train']}, with the crops or with ImageNet"
)


def _read_list_file(list_path: Path, inventory: FileInventory) -> dict[tuple[str, str], int]:
    """Return the line number of each distinct (class, file name) pair, in lowercase."""
    line_numbers: dict[tuple[str, str], int] = {}
    for line_number, line in enumerate(read_lines(list_path), 1):
        path = line.strip(" \t\"',;").replace("\\", "/").lower()
        if not path:
            continue
        if not path.endswith(IMAGE_SUFFIXES) or "/" not in path or path.startswith("#"):
            inventory.exclude_lines(list_path, [line_number], "not a class/image path")
            continue
        class_key, file_key = path.split("/")[-2:]
        if line_numbers.setdefault((class_key, file_key), line_number) != line_number:
            inventory.exclude_lines(list_path, [line_number], DUPLICATE_LINE)
    if not line_numbers:
        raise DataError(f"{list_path} has no line such as n02086240/n02086240_12630.JPEG_197_106_615_469.jpg.")
    return line_numbers
