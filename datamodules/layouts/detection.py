"""Choosing a layout for a data directory, and accepting it only if it explains all that could carry meaning."""

from collections.abc import Sequence

from datamodules.files import NO_PERMISSION
from datamodules.layouts.animal_faces import ANIMAL_FACES
from datamodules.layouts.context import DetectionContext, Layout
from datamodules.layouts.directories import ATTRIBUTE_DIRECTORIES, CLASS_DIRECTORIES, DOMAIN_DIRECTORIES
from datamodules.layouts.globs import compile_globs
from datamodules.layouts.makeup import MAKEUP_DIRECTORIES
from datamodules.layouts.pets import OXFORD_PETS
from datamodules.layouts.refusals import (
    create_unexplained_error,
    describe_contents,
    find_unexplained,
    format_alternatives,
)
from datamodules.layouts.shards import SHARDS
from datamodules.layouts.tables import ATTRIBUTE_TABLES, CLASS_TABLES
from datamodules.layouts.tree import Directory, scan_tree
from datamodules.manifests.inventory import FileInventory
from datamodules.manifests.manifest import LabelType, Manifest
from datamodules.manifests.options import TableOptions
from datamodules.manifests.split_names import find_split_directories
from datamodules.utils.errors import DataError, DatasetNotFoundError

# In order of priority: tables and lists override the directories that they describe.
LAYOUTS: dict[LabelType, tuple[Layout, ...]] = {
    "attributes": (SHARDS, ATTRIBUTE_TABLES, ATTRIBUTE_DIRECTORIES),
    "domain": (SHARDS, ATTRIBUTE_TABLES, DOMAIN_DIRECTORIES),
    "class": (SHARDS, OXFORD_PETS, ANIMAL_FACES, CLASS_TABLES, CLASS_DIRECTORIES),
    "makeup": (SHARDS, MAKEUP_DIRECTORIES),
}


def detect_manifest(
    inventory: FileInventory, options: TableOptions, ignore: Sequence[str] = (), layout: Layout | None = None
) -> Manifest:
    """Scan a data directory, and list its images.

    Args:
        inventory: Gives the root, and records the layout and what is used and excluded.
        options: The type of labels, and how to read tables.
        ignore: Glob patterns of the files to omit.
        layout: The layout that an option selects for the root, or None to detect one.

    Raises:
        DatasetNotFoundError: If no layout matches.
        DataError: If the layout leaves something unexplained, or a table or a list is invalid.
    """
    ignored = compile_globs([*ignore, *(f"{pattern}/" for pattern in ignore)]) if ignore else None
    root, unreadable_paths = scan_tree(inventory, ignored)
    context = DetectionContext(root, inventory, options, problems=dict.fromkeys(unreadable_paths, NO_PERMISSION))
    base = root
    if layout is None:
        base, layout = _find_layout(context)
    inventory.layout_name = layout.name
    manifest = layout.read(base, context)
    if problems := find_unexplained(context, manifest):
        raise create_unexplained_error(context, base, problems, ignore)
    return manifest


def _find_layout(context: DetectionContext) -> tuple[Directory, Layout]:
    """Search the root, its subdirectories, and further down while only one has images that are not held out."""
    levels = [[context.root]]
    while len(levels[-1]) == 1:
        children = levels[-1][0].list_image_children()
        split_directories = find_split_directories(child.path.name for child in children)
        held_out_names = {name for name, info in split_directories.items() if info.split != "train"}
        levels.append([child for child in children if child.path.name not in held_out_names])
    layouts = LAYOUTS[context.options.label_type]
    for layout in layouts:
        for level in levels:
            bases = [node for node in level if layout.matches(node)]
            if len(bases) > 1:
                names = ", ".join(node.prefix for node in bases)
                raise DataError(
                    f"{context.root.path} contains several data sets: {names}. Set --data.root to one of them."
                )
            if bases:
                return bases[0], layout
    descriptions = "".join(f"\n  {layout.name}: {layout.description}" for layout in layouts)
    message = f"{context.root.path} matches none of these layouts:{descriptions}\n{describe_contents(context.root)}"
    raise DatasetNotFoundError(f"{message}\n{format_alternatives(context)}" if context.root.list_images() else message)
