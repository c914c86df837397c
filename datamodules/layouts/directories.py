"""One directory per label: the layout that classes, attributes and domains share."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from datamodules.files import strip_extension
from datamodules.layouts.context import DetectionContext, Layout
from datamodules.layouts.split_files import PredefinedSplits
from datamodules.layouts.tree import Directory
from datamodules.manifests.columns import Column
from datamodules.manifests.manifest import Manifest, derive_keys
from datamodules.manifests.split_names import PathInfo, parse_paths, parse_split_name, resolve_split_conflict
from datamodules.sources import Folder
from datamodules.utils.archives import ARCHIVE_SUFFIXES
from datamodules.utils.checksums import compute_checksum

IMAGE_DIRECTORIES = (
    "img_align_celeba",
    "img_align_celeba_png",
    "celeba-hq-img",
    "img",
    "images",
    "image",
    "jpegimages",
)
ANNOTATION_DIRECTORIES = ("annotation", "label", "mask", "parsing", "seg", "segmentation", "trimap")  # or their plurals


class LabeledFile(NamedTuple):
    """An image with one label."""

    split: str
    label: str
    path: str  # relative to the data set's directory


def parse_directories(base: Directory) -> dict[Directory, PathInfo]:
    """Return the split and the labels that the path of each directory with images implies."""
    nodes = [node for node in base.iter_directories() if node.images]
    return dict(zip(nodes, parse_paths([node.prefix[len(base.prefix) :] for node in nodes]), strict=True))


def has_label_directories(directory: Directory) -> bool:
    """Return whether the directory has training images under at least two labels."""
    infos = parse_directories(directory).values()
    return len({info.labels[0] for info in infos if info.labels and info.split in ("", "train")}) > 1


def read_label_directories(base: Directory, context: DetectionContext) -> Manifest:
    """Label each image by the one directory in its path that is not a split."""
    infos = parse_directories(base)
    context.problems |= {node.prefix: problem for node, problem in _find_problems(base, infos, context)}
    labeled_nodes = {node: info for node, info in infos.items() if info.labels}
    context.explained_directories.update(node for node, info in infos.items() if info.split)

    paths = base.list_images()
    labels = [info.labels[0] if node in labeled_nodes else "" for node, info in infos.items() for _ in node.images]
    indices = [index for index, label in enumerate(labels) if label]
    splits = PredefinedSplits(base, paths, context)
    splits.read_split_files(base, indices)
    files = [LabeledFile(splits.split_names[index] or "train", labels[index], paths[index]) for index in indices]
    return create_labeled_manifest(base, files, context)


DIRECTORY_DESCRIPTION = "pug/, tabby/, …; train/pug/, test/pug/, …; or trainA/, trainB/, …"
CLASS_DIRECTORIES = Layout(
    "one directory per class", read_label_directories, has_label_directories, DIRECTORY_DESCRIPTION
)
ATTRIBUTE_DIRECTORIES = CLASS_DIRECTORIES._replace(name="one directory per attribute")
DOMAIN_DIRECTORIES = CLASS_DIRECTORIES._replace(name="one directory per domain")


def _find_problems(
    base: Directory, infos: dict[Directory, PathInfo], context: DetectionContext
) -> Iterator[tuple[Directory, str]]:
    """Yield each directory of images that the layout does not explain, with the cause."""
    top_names = {node: parse_split_name(node.prefix[len(base.prefix) :].partition("/")[0]) for node in infos}
    training_remainders = {name.remainder for name in top_names.values() if name.split == "train"}
    has_labeled_splits = len(training_remainders - {""}) > 1  # trainA/ and trainB/
    has_training_directory = any(top_names[node].split == info.split == "train" for node, info in infos.items())
    may_be_unseen = has_labeled_splits and context.options.label_type == "class"  # testC/ without trainC/
    depths = defaultdict(set)
    for info in infos.values():
        depths[info.split, info.labels[:1]].add(len(info.labels))
    first_nodes: dict[PathInfo, Directory] = {}
    for node, info in infos.items():
        top_split, top_remainder = top_names[node]
        first_node = first_nodes.setdefault(info._replace(split=info.split or "train"), node)
        # A domain such as trainB/ may be divided into subdirectories, if none of its images is above them.
        may_be_nested = context.options.label_type == "domain" and has_labeled_splits and bool(top_split)
        if not info.labels:
            if not info.split or (info.split == "train" and not has_labeled_splits):
                yield node, "not in a label's directory"
        elif len(info.labels) > 1 and not (may_be_nested and len(depths[info.split, info.labels[:1]]) == 1):
            yield node, f"a level below the label {info.labels[0]}"
        elif has_training_directory and not info.split:
            yield node, "outside the split directories"
        elif has_labeled_splits and top_split and not top_remainder:
            yield node, "neither of the directories that are named like trainA/"
        elif has_training_directory and not may_be_unseen and top_remainder not in {"", *training_remainders}:
            yield node, "named like a split, but with no training counterpart"
        elif first_node is not node:
            yield node, f"has the same split and label as {first_node.prefix}"
        elif info.labels[0].lower() in IMAGE_DIRECTORIES or info.labels[0].lower().endswith(ARCHIVE_SUFFIXES):
            yield node, f"{info.labels[0]} names a file type, not a label"
    yield from find_annotation_directories({node: info for node, info in infos.items() if info.labels})


def find_annotation_directories(infos: dict[Directory, PathInfo]) -> Iterator[tuple[Directory, str]]:
    """Yield each directory that may hold masks: its files are named like others, and its name or type differs."""
    name_counts = Counter(name for node in infos for name in node.images)
    stem_counts = Counter(strip_extension(name) for node in infos for name in node.images)
    for node, info in infos.items():
        is_shared = [stem_counts[strip_extension(name)] > 1 for name in node.images]
        has_annotation_name = any(label.lower().removesuffix("s") in ANNOTATION_DIRECTORIES for label in info.labels)
        has_own_type = all(name_counts[name] == 1 and name.lower().endswith(".png") for name in node.images)
        # Paired domains such as trainA/ and trainB/ share their stems, and so may numbered splits.
        may_share_stems = bool(info.split) and info.labels in ((), ("A",), ("B",))
        if (has_annotation_name and any(is_shared)) or (has_own_type and all(is_shared) and not may_share_stems):
            yield node, "its files are named like other images, as masks are"


def create_labeled_manifest(base: Directory, files: list[LabeledFile], context: DetectionContext) -> Manifest:
    """Return a manifest of `files`. For attributes and domains, copies of a file become one row with all labels."""
    context.inventory.mark_used(base.prefix + file.path for file in files)
    label_type = context.options.label_type
    if label_type in ("class", "makeup"):
        splits, labels, paths = map(list, zip(*files, strict=True))
        keys = derive_keys(paths, labels, label_type)
        return Manifest([base.prefix + path for path in paths], keys, splits, labels).sort_by_key()

    split_by_path: dict[str, str] = {}
    labels_by_path: defaultdict[str, set[str]] = defaultdict(set)
    for file, path in zip(files, _find_first_copies(Folder(base.path), [file.path for file in files]), strict=True):
        split_by_path[path] = resolve_split_conflict(file.split, split_by_path.get(path, ""))
        labels_by_path[path].add(file.label)
    keys = [strip_extension(path.rpartition("/")[2]).lower() for path in split_by_path]
    if len(set(keys)) < len(keys):
        keys = list(split_by_path)
    manifest = Manifest([base.prefix + path for path in split_by_path], keys, list(split_by_path.values()))
    if label_type == "domain" and all(len(labels) == 1 for labels in labels_by_path.values()):
        manifest.classes = [label for labels in labels_by_path.values() for label in labels]
    else:
        for name in sorted({file.label for file in files}):
            has_label = np.array([name in labels for labels in labels_by_path.values()], np.uint8)
            manifest.attributes[name] = Column.from_codes(["0", "1"], has_label)
    return manifest.sort_by_key()


def _find_first_copies(source: Folder, paths: list[str]) -> list[str]:
    """Return, for each path, the first path with the same base name and the same content."""

    def read_content(path: str) -> bytes:
        with source.open_file(path) as stream:
            return stream.read()

    signatures = source.read_signatures(paths)
    identities = [(path.rpartition("/")[2], size) for path, (size, _) in zip(paths, signatures, strict=True)]
    counts = Counter(identities)
    first_paths: dict[object, str] = {}
    # A broken symbolic link has size 0, and no content to compare.
    return [
        first_paths.setdefault((name, compute_checksum(read_content(path))), path)
        if size and counts[name, size] > 1
        else path
        for path, (name, size) in zip(paths, identities, strict=True)
    ]


def read_whole_directory(root: Directory, context: DetectionContext) -> Manifest:
    """List all images under a directory that an option names, with their splits and without labels."""
    context.problems |= {node.prefix: cause for node, cause in find_annotation_directories(parse_directories(root))}
    paths = root.list_images()
    splits = PredefinedSplits(root, paths, context)
    splits.read_split_files(root, range(len(paths)))
    context.inventory.mark_used(paths)
    return Manifest(paths, splits.file_index.keys, [split or "train" for split in splits.split_names])


def read_content_directory(root: Directory, context: DetectionContext) -> Manifest:
    """List the images of `data.content_root`. Without class directories, it is a single class."""
    infos = parse_directories(root)
    context.problems |= {node.prefix: cause for node, cause in find_annotation_directories(infos)}
    has_classes = any(info.labels for info in infos.values())
    manifest = Manifest([], [], [])
    for node, info in infos.items():
        if info.labels or not has_classes:
            paths = [node.prefix + name for name in node.images]
            manifest.paths += paths
            manifest.keys += [path.partition("/")[2] if has_classes else path for path in paths]
            manifest.splits += [info.split or "train"] * len(paths)
            manifest.classes += [info.labels[0] if has_classes else root.path.name] * len(paths)
    context.inventory.mark_used(manifest.paths)
    return manifest


CONTENT_DIRECTORY = Layout("content images", read_content_directory)
WHOLE_DIRECTORY = Layout("two directories", read_whole_directory)
