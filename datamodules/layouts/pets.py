"""Oxford-IIIT Pet in its original layout: the breed is in each image's name, and the head's box in an XML file."""

from pathlib import Path
from xml.etree import ElementTree

from datamodules.files import strip_extension
from datamodules.images import Box
from datamodules.layouts.context import DetectionContext, Layout
from datamodules.layouts.split_files import PredefinedSplits
from datamodules.layouts.tree import Directory
from datamodules.manifests.manifest import Manifest
from datamodules.utils.archives import read_file


def _is_oxford_pets(base: Directory) -> bool:
    annotations = base.children.get("annotations")
    return bool(
        "images" in base.children
        and annotations
        and "xmls" in annotations.children
        and "trainval.txt" in annotations.files
    )


def read_pet_heads(base: Directory, context: DetectionContext) -> Manifest:
    """List the heads of the training half, the only one that the authors annotated with boxes."""
    annotations = base.children["annotations"]
    xml_directory = annotations.children["xmls"]
    xml_names = set(xml_directory.files)
    context.explained_files.add(annotations.path / "list.txt")
    if trimaps := annotations.find_directory("trimaps"):
        context.explain_tree(trimaps)
    files = [f"images/{name}" for name in base.children["images"].images]
    splits = PredefinedSplits(base, files, context)
    splits.read_split_files(base, ())

    manifest = Manifest([], [], [])
    for file, split in zip(files, splits.split_names, strict=True):
        path = base.prefix + file
        stem = strip_extension(file.removeprefix("images/"))
        boxes = _read_boxes(xml_directory.path / f"{stem}.xml") if f"{stem}.xml" in xml_names else []
        if not boxes:
            context.inventory.exclude_files([path], "has no head bounding box")
        elif split not in ("", "train"):
            context.inventory.exclude_files([path], "in the authors' held-out split")
        else:
            context.inventory.mark_used([path, f"{xml_directory.prefix}{stem}.xml"])
            manifest.paths += [path] * len(boxes)
            manifest.keys += [file] * len(boxes)
            manifest.splits += ["train"] * len(boxes)
            manifest.classes += [stem.rpartition("_")[0]] * len(boxes)
            manifest.boxes += boxes
    return manifest


OXFORD_PETS = Layout(
    "Oxford-IIIT Pet's heads",
    read_pet_heads,
    _is_oxford_pets,
    "images/, annotations/xmls/ and annotations/trainval.txt",
)


def _read_boxes(annotation_path: Path) -> list[Box]:
    """Read PASCAL VOC boxes, whose coordinates start at 1 and are inclusive. An invalid file has none."""
    try:
        boxes = [
            [int(element.findtext(tag, "")) for tag in ("xmin", "ymin", "xmax", "ymax")]
            for element in ElementTree.fromstring(read_file(annotation_path)).iterfind("object/bndbox")
        ]
    except (OSError, ElementTree.ParseError, ValueError):
        return []
    return [(left - 1, top - 1, right, bottom) for left, top, right, bottom in boxes if left < right and top < bottom]
