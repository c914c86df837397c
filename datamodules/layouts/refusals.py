"""Finding what a layout leaves unexplained, and refusing it with the options that would settle it."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property

from datamodules.files import EXCLUSIONS_FILE_PREFIX, strip_extension
from datamodules.images import IMAGE_SUFFIXES, open_image
from datamodules.layouts.context import DetectionContext
from datamodules.layouts.globs import suggest_globs
from datamodules.layouts.tree import Directory
from datamodules.manifests.manifest import Manifest
from datamodules.manifests.split_names import parse_split_name
from datamodules.sources import Folder
from datamodules.utils.errors import DataError, UnusableImage, format_option, join_truncated

TABLE_SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson", ".parquet", ".xlsx", ".xls", ".ods")
LIST_SUFFIXES = (".txt", ".lst", ".list", ".flist", ".json", ".mat", ".npy", ".pkl")  # if they name images or a split
DOCUMENT_PREFIXES = ("readme", "license", "licence", "dataset_info", EXCLUSIONS_FILE_PREFIX)
LIST_HEAD_BYTES = 2**16
TOKEN_SEPARATOR_PATTERN = re.compile(r"""[\s,;:|/\\"'\[\]{}]+""")
MAX_ITEMS_SHOWN = 6
MAX_GLOBS_SHOWN = 3
# What a directory has instead of images, by file suffix
UNSUPPORTED_FILES = {
    (".dcm", ".dicom"): "DICOM files. Convert them to PNG or TIFF",
    (".nii", ".nii.gz"): "NIfTI volumes. Save their slices as PNG or TIFF",
    (".tar.gz", ".tgz", ".tar.xz", ".7z", ".rar"): "archives without random access. Extract them",
    (".arrow", ".tfrecord", ".npz", ".npy", ".h5"): "files of arrays or records. Export images, or Parquet",
}
MANIFEST_EXAMPLES = {
    "attributes": ("smiling", "yes"),
    "class": ("class", "pug"),
    "domain": ("domain", "A"),
    "makeup": ("domain", "makeup"),
}


def find_unexplained(context: DetectionContext, manifest: Manifest) -> dict[str, str]:
    """Return the cause for each directory of images, table and list that the layout did not explain, by path."""
    inventory = context.inventory
    recognizer = _ListRecognizer(context.root, manifest)
    problems = dict(context.problems)
    for node in context.root.iter_directories():
        has_recorded_image = any(node.prefix + name in inventory for name in node.images)
        if node.images and not has_recorded_image and node not in context.explained_directories:
            problems.setdefault(node.prefix, "images that this layout does not use")
        used_stems = {strip_extension(name) for name in node.files if node.prefix + name in inventory}
        for name in node.files:
            # test.json next to test.txt is the same list in another format.
            is_explained = strip_extension(name) in used_stems or node.path / name in context.explained_files
            if is_explained or name.lower().startswith(DOCUMENT_PREFIXES):
                continue
            if name.lower().endswith(TABLE_SUFFIXES):
                problems[node.prefix + name] = "a table that this layout does not read"
            elif name.lower().endswith(LIST_SUFFIXES) and recognizer.is_list(node.prefix + name):
                problems[node.prefix + name] = (
                    "a list that this layout does not read; it reads train.txt, val.txt and test.txt"
                )
    return problems


class _ListRecognizer:
    """Distinguishes lists of a data set's images or labels from other text, such as notes and captions."""

    def __init__(self, root: Directory, manifest: Manifest) -> None:
        self.source = Folder(root.path)
        self.manifest = manifest
        self.labels = {*manifest.classes, *manifest.attributes}

    @cached_property
    def stems(self) -> set[str]:
        return {strip_extension(path.rpartition("/")[2]) for path in self.manifest.paths}

    def is_list(self, path: str) -> bool:
        stem = strip_extension(path.rpartition("/")[2])
        if stem in self.stems:  # the caption or the annotation of one image
            return False
        if parse_split_name(stem).split or "split" in stem.lower():
            return True
        text = ""
        with suppress(OSError, UnusableImage), self.source.open_file(path) as stream:
            text = (stream.read(LIST_HEAD_BYTES) or b"").decode("utf-8-sig", "replace")
        lines = [set(TOKEN_SEPARATOR_PATTERN.split(line)) for line in text.splitlines() if line.strip()]
        tokens = set().union(*lines)
        if any(token.lower().endswith(IMAGE_SUFFIXES) and strip_extension(token) in self.stems for token in tokens):
            return True
        labels = set() if self.labels <= tokens else self.labels  # a list of all labels selects nothing
        return 2 * sum(bool(line & self.stems or line & labels) for line in lines) > len(lines)


def create_unexplained_error(
    context: DetectionContext, base: Directory, problems: dict[str, str], ignore: Sequence[str]
) -> DataError:
    """Return the error that names the `problems` of the data set in `base`. `ignore` is the current `data.ignore`."""
    items = [f"{path or './'}: {cause}" for path, cause in problems.items()]
    lines = [
        f"{context.root.path} resembles the layout '{context.inventory.layout_name}', which does not explain:",
        "  " + join_truncated(items, MAX_ITEMS_SHOWN, "\n  "),
    ]
    if not any(path.startswith(base.prefix) for path in problems):
        lines.append(f"To read only the data set's directory: {format_option('root', str(base.path))}")
    lines.append(
        f"To omit them: {format_option('ignore', [*ignore, *_create_ignore_patterns(context.root, problems)])}"
    )
    has_directories = any(not path or path.endswith("/") for path in problems)
    return DataError("\n".join([*lines, format_alternatives(context, suggest_patterns=has_directories)]))


def _create_ignore_patterns(root: Directory, problems: dict[str, str]) -> list[str]:
    """Return patterns for exactly `problems`. A directory stands for all below it if none of that is explained."""

    def escape_glob(path: str) -> str:
        return re.sub(r"[*?{[]", r"[\g<0>]", path)

    def create_patterns(node: Directory) -> list[str]:
        image_prefixes = [other.prefix for other in node.iter_directories() if other.images]
        if node is not root and image_prefixes and all(prefix in problems for prefix in image_prefixes):
            return [escape_glob(node.prefix)]
        suffixes = {name.rpartition(".")[2] for name in node.images if node.prefix in problems}
        patterns = [f"{escape_glob(node.prefix)}*.{suffix}" for suffix in sorted(suffixes)]
        return patterns + [pattern for child in node.list_image_children() for pattern in create_patterns(child)]

    image_prefixes = {node.prefix for node in root.iter_directories() if node.images}
    return create_patterns(root) + [escape_glob(path) for path in problems if path not in image_prefixes]


def format_alternatives(context: DetectionContext, suggest_patterns: bool = True) -> str:
    """Return lines that show how to name the root's images with a glob pattern or with a manifest."""
    label_type = context.options.label_type
    placeholder = "{domain}" if label_type == "domain" else "{class}"
    # A pattern cannot pair a face with its mask.
    suggestions = suggest_globs(context.root, placeholder) if suggest_patterns and label_type != "makeup" else {}
    lines = [
        f"For the labels {join_truncated(labels, MAX_ITEMS_SHOWN)}: {format_option('glob', pattern)}"
        for pattern, labels in sorted(suggestions.items(), key=lambda item: not item[0].count("{split}"))[
            :MAX_GLOBS_SHOWN
        ]
    ]
    example_path = next(
        (node.prefix + node.images[0] for node in context.root.iter_directories() if node.images), "a.jpg"
    )
    column, value = MANIFEST_EXAMPLES[label_type]
    lines += [
        "Or list the images in a CSV file for --data.manifest:",
        f"  path,split,{column}",
        f"  {example_path},train,{value}",
    ]
    return "\n".join(lines)


def describe_contents(root: Directory) -> str:
    """Return a sentence on what a directory contains, for the error that it matches no layout."""
    image_nodes = [node for node in root.iter_directories() if node.images]
    if not image_nodes:
        names = [name.lower() for node in root.iter_directories() for name in node.files]
        for suffixes, description in UNSUPPORTED_FILES.items():
            if file_count := sum(name.endswith(suffixes) for name in names):
                return f"It has no images, and {file_count:,} {description}."
        suffix_counts = Counter(name.rpartition(".")[2] if "." in name else "extensionless" for name in names)
        others = ", ".join(f"{count:,} {suffix}" for suffix, count in suffix_counts.most_common(MAX_ITEMS_SHOWN))
        return f"It has no images, and these files: {others}." if others else "It has no files."
    counts = [f"{len(node.images):,} in {node.prefix or './'}" for node in image_nodes]
    description = f"Its images are: {join_truncated(counts, MAX_ITEMS_SHOWN)}."
    example_path = image_nodes[0].prefix + image_nodes[0].images[0]
    with suppress(UnusableImage), open_image(Folder(root.path).get_file(example_path)) as image:
        if image.width == 2 * image.height:
            description += (
                f" {example_path} is {image.width} × {image.height}, like pix2pix's side-by-side pairs. "
                "Save the left halves in trainA/ and the right halves in trainB/."
            )
    return description
