"""Inferring splits from the names of directories and files. Throughout, the split "" means unspecified."""

import re
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from datamodules.utils.archives import ARCHIVE_SUFFIXES

SPLIT_PRIORITIES = {"": 0, "train": 1, "val": 2, "test": 3}
SPLIT_WORD_PATTERN = re.compile(
    r"(?:(?P<train>train(?:ing|val)?)|(?P<val>val(?:id|idation)?|dev|eval)|(?P<test>test(?:ing)?|holdout))(?:set|data)?"
)
WORD_PATTERN = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[^\W\d_a-zA-Z]+")  # splits camelCase, and drops digits
STOP_WORDS = ("set", "data", "dataset", "split", "splits", "subset", "list", "files", "images", "imgs", "img")


class SplitName(NamedTuple):
    """A name, parsed into the split that it mentions and its other words."""

    split: str
    remainder: str


class PathInfo(NamedTuple):
    """What the directories of a path imply."""

    split: str
    labels: tuple[str, ...]  # from the directories that are not splits, outermost first


def resolve_split_conflict(first: str, second: str) -> str:
    """Return the split with the higher priority: test, then val, then train. A conflict thus holds the image out."""
    return first if SPLIT_PRIORITIES[first] > SPLIT_PRIORITIES[second] else second


def parse_split_name(name: str) -> SplitName:
    """Parse "testA" to ("test", "A"), "val_images" to ("val", "") and "pug" to ("", "pug").

    A name that mentions several splits gets the one with the lowest priority.
    """
    splits = []
    other_words = []
    for word in WORD_PATTERN.findall(strip_archive_suffix(name)):
        if match := SPLIT_WORD_PATTERN.fullmatch(word.lower()):
            splits.append(str(match.lastgroup))
        elif word.lower() not in STOP_WORDS:
            other_words.append(word)
    return SplitName(min(splits, key=SPLIT_PRIORITIES.__getitem__, default=""), "_".join(other_words))


def find_split_directories(sibling_names: Iterable[str]) -> dict[str, PathInfo]:
    """Return the split, and any label, of those sibling directories that are splits.

    A name with other words is a split only next to its training counterpart: testA is one next to trainA, and
    test_tube alone is a class.
    """
    parsed_names = {name: parse_split_name(name) for name in sibling_names}
    candidates = {name: parsed for name, parsed in parsed_names.items() if parsed.split}
    training_remainders = {remainder for split, remainder in candidates.values() if split == "train"}
    if {"A", "B"} <= training_remainders and "" in training_remainders:  # CycleGAN's side-by-side pairs are in train/
        return {
            name: PathInfo(split, (remainder,) if remainder else ()) for name, (split, remainder) in candidates.items()
        }
    if "" in training_remainders:
        return {
            name: PathInfo(split, ())
            for name, (split, remainder) in candidates.items()
            if split != "train" or not remainder
        }
    if any(split != "train" and remainder in training_remainders for split, remainder in candidates.values()):
        has_labels = len(training_remainders) > 1
        return {
            name: PathInfo(split, (remainder,) if has_labels and remainder else ())
            for name, (split, remainder) in candidates.items()
        }
    return {name: PathInfo(split, ()) for name, (split, remainder) in candidates.items() if not remainder}


def parse_paths(files: Iterable[str]) -> list[PathInfo]:
    """Return the split and the labels that each file's directories imply.

    Args:
        files: All relative paths of a data set, because a directory's meaning depends on its siblings.
    """
    directories = [file.rpartition("/")[0] for file in files]
    children = defaultdict(set)
    for directory in set(directories) - {""}:
        components = directory.split("/")
        for depth, name in enumerate(components):
            children["/".join(components[:depth])].add(name)

    info_by_directory = {"": PathInfo("", ())}
    for parent in sorted(children, key=len):  # so that a parent precedes its children
        parent_info = info_by_directory[parent]
        parent_name = strip_archive_suffix(parent.rpartition("/")[2])
        split_directories = find_split_directories(children[parent])
        if parent_info.split and children[parent] == {parent_name}:  # an archive extracted into its own name
            split_directories = {parent_name: PathInfo("", ())}
        elif parent_info.split:  # train/train/ next to train/car/ is a class
            split_directories = {
                name: info
                for name, info in split_directories.items()
                if info.split != "train" and not parse_split_name(name).remainder
            }
        for name in children[parent]:
            info = split_directories.get(name, PathInfo("", (name,)))
            info_by_directory[f"{parent}/{name}".lstrip("/")] = PathInfo(
                resolve_split_conflict(parent_info.split, info.split), parent_info.labels + info.labels
            )
    return [info_by_directory[directory] for directory in directories]


def strip_archive_suffix(name: str) -> str:
    """Return "train" for "train.zip", and any other name unchanged."""
    return name.rpartition(".")[0] if name.lower().endswith(ARCHIVE_SUFFIXES) else name
