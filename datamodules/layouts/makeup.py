"""Faces with and without makeup: MT in its several layouts, or two directories of images."""

import re
from pathlib import Path

from datamodules.files import strip_extension
from datamodules.layouts.context import DetectionContext, Layout
from datamodules.layouts.split_files import PredefinedSplits, parse_listed_path
from datamodules.layouts.tree import Directory
from datamodules.manifests.file_index import normalize_unicode
from datamodules.manifests.inventory import MISSING_IMAGE
from datamodules.manifests.manifest import Manifest
from datamodules.manifests.split_names import find_split_directories
from datamodules.manifests.tables import read_lines
from datamodules.utils.errors import DataError, DatasetNotFoundError

# The names of each domain's directory, which are also the values of a manifest's domain column
BARE_NAMES = ("non-makeup", "non_makeup", "no_makeup", "no-makeup", "nomakeup", "bare")
MADE_UP_NAMES = ("makeup", "made_up", "made-up")
TEST_LISTS = {BARE_NAMES: "test_symix.txt", MADE_UP_NAMES: "test_makemix.txt"}
UNUSED_LISTS = ("train_symix.txt", "train_makemix.txt", "makeup.txt", "non-makeup.txt")  # of BeautyGAN and PSGAN
MASK_DIRECTORIES = ("segs", "parsing", "masks")
MASK_DIRECTORY_PREFIXES = ("seg", "pars", "mask")


def _find_subsets(base: Directory) -> list[Directory]:
    """Return `base` if it has domain directories, or else those of its split directories that do."""
    candidates = [[base], [base.children[name] for name in sorted(find_split_directories(base.children))]]
    subsets = ([node for node in nodes if _find_images(node).find_directory(*MADE_UP_NAMES)] for nodes in candidates)
    return next(filter(None, subsets), [])


def read_faces(base: Directory, context: DetectionContext) -> Manifest:
    """List the faces with their masks, if the data set has any.

    Raises:
        DatasetNotFoundError: If a domain's directory is missing.
        DataError: If only some splits have masks, or the masks or file names are ambiguous.
    """
    subsets = _find_subsets(base)
    manifest = Manifest([], [], [])
    for subset in subsets:
        for domain_names in TEST_LISTS:
            _add_domain_faces(manifest, subset, domain_names, context)
    if len(manifest.masks) not in (0, len(manifest)):
        names = ", ".join(subset.path.name for subset in subsets)
        raise DataError(f"Only some of {names} in {base.path} have masks. Provide masks for all, or none.")
    context.inventory.mark_used([*manifest.paths, *manifest.masks])
    context.inventory.layout_name += " with masks" if manifest.masks else " without masks"

    if subsets == [base]:
        base = base.find_directory("all") or base
    splits = PredefinedSplits(base, [path.removeprefix(base.prefix) for path in manifest.paths], context)
    splits.split_names = [listed or split for listed, split in zip(manifest.splits, splits.split_names, strict=True)]
    splits.read_split_files(base, range(len(manifest)))
    manifest.splits = [split or "train" for split in splits.split_names]
    return manifest.sort_by_key() if len(subsets) == 1 else manifest


MAKEUP_DIRECTORIES = Layout(
    "bare and made-up faces",
    read_faces,
    _find_subsets,
    "makeup/ and non-makeup/, directly or under both images/ and segs/; all of it may be under train/ and test/",
)


def _add_domain_faces(
    manifest: Manifest, subset: Directory, domain_names: tuple[str, ...], context: DetectionContext
) -> None:
    """Append one domain's images and masks. A row's split is "test" if MT's test list has it, or else ""."""
    inventory = context.inventory
    inner = subset.find_directory("all") or subset
    images = _index_domain_files(_find_images(subset), domain_names)
    names = list(images)
    if mask_directory := _find_masks(inner):
        masks = _index_domain_files(mask_directory, domain_names)
        inventory.exclude_files((path for name, path in images.items() if name not in masks), "has no mask")
        inventory.exclude_files((path for name, path in masks.items() if name not in images), "has no image")
        names = [name for name in names if name in masks]
        manifest.masks += [masks[name] for name in names]

    test_lines: dict[str, int] = {}
    if test_list := subset.find_file(TEST_LISTS[domain_names]) or inner.find_file(TEST_LISTS[domain_names]):
        test_lines = _read_test_list(test_list)
        inventory.mark_table_used(test_list)
        inventory.exclude_lines(
            test_list, (line for name, line in test_lines.items() if name not in images), MISSING_IMAGE
        )
    context.explained_files.update(
        filter(None, (node.find_file(name) for node in (subset, inner) for name in UNUSED_LISTS))
    )
    manifest.paths += [images[name] for name in names]
    manifest.keys += [_get_stem(images[name]) for name in names]
    manifest.splits += ["test" if name in test_lines else "" for name in names]
    manifest.classes += [domain_names[0]] * len(names)


def _get_stem(path: str) -> str:
    return strip_extension(re.split(r"[/\\]", path)[-1]).lower()


def _read_test_list(list_path: Path) -> dict[str, int]:
    """Return the line number of each listed stem. A line has an image's path, followed by its mask's."""
    listed_paths = enumerate(map(parse_listed_path, read_lines(list_path)), 1)
    return {normalize_unicode(_get_stem(path)): line_number for line_number, path in listed_paths if path}


def _find_images(directory: Directory) -> Directory:
    """Descend into all/ and then images/, where they exist."""
    directory = directory.find_directory("all") or directory
    return directory.find_directory("images") or directory


def _find_masks(directory: Directory) -> Directory | None:
    """Return one of MASK_DIRECTORIES, or else the first with a similar name, such as seg1/."""
    similar = (
        child
        for name, child in sorted(directory.children.items())
        if name.lower().startswith(MASK_DIRECTORY_PREFIXES) and child.find_directory(*MADE_UP_NAMES)
    )
    return directory.find_directory(*MASK_DIRECTORIES) or next(similar, None)


def _index_domain_files(parent: Directory, domain_names: tuple[str, ...]) -> dict[str, str]:
    """Map the normalized stem of each of a domain's files to its path, in the order of the stems."""
    directory = parent.find_directory(*domain_names)
    if directory is None:
        raise DatasetNotFoundError(f"{parent.path} has no directory {domain_names[0]} with images.")
    files: dict[str, str] = {}
    for name in sorted(directory.images, key=_get_stem):
        path = directory.prefix + name
        if (other_path := files.setdefault(normalize_unicode(_get_stem(name)), path)) != path:
            raise DataError(f"{other_path} and {name} differ only in their extension. Rename or remove one.")
    return files
