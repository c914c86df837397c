"""Shards that embed images and labels: Hugging Face's Parquet files, and WebDataset's tar files."""

import re

from datamodules.layouts.context import DetectionContext, Layout
from datamodules.layouts.tree import Directory
from datamodules.manifests.manifest import Manifest
from datamodules.manifests.reading import read_manifest
from datamodules.manifests.split_names import parse_paths, parse_split_name, resolve_split_conflict

SHARD_NUMBER_PATTERN = re.compile(r"-\d+-of-\d+.*")  # Hugging Face may append a hash
SIDECAR_SUFFIXES = (".cls", ".json")  # the members of a WebDataset sample that have its labels


def _find_shards(base: Directory) -> list[Directory]:
    def is_shard(archive: Directory) -> bool:
        has_sidecars = any(
            sum(name.endswith(SIDECAR_SUFFIXES) for name in node.files) >= len(node.images) / 2 > 0
            for node in archive.iter_directories()
        )
        return archive.path.suffix.lower() == ".parquet" or (archive.path.suffix.lower() == ".tar" and has_sidecars)

    return [node for node in base.iter_directories() if node.is_archive and is_shard(node)]


def read_shards(base: Directory, context: DetectionContext) -> Manifest:
    """Read all shards of one data set. Their names or directories give their splits, as in train-00000-of-00004."""
    shards = _find_shards(base)
    files = {}
    series = []  # what remains of each shard's path without its split and number
    for shard, info in zip(shards, parse_paths([shard.prefix.rstrip("/") for shard in shards]), strict=True):
        name_split, remainder = parse_split_name(SHARD_NUMBER_PATTERN.sub("", shard.path.stem))
        files[shard.path] = resolve_split_conflict(info.split, name_split)
        context.explain_tree(shard)
        series.append((info.labels, remainder, bool(files[shard.path])))
        if series[-1] != series[0]:
            context.problems[shard.prefix.rstrip("/")] = (
                f"named unlike {shards[0].prefix.rstrip('/')}, so it may be another data set"
            )
    return read_manifest(files, context.inventory, context.options)


SHARDS = Layout("shards", read_shards, _find_shards, "Parquet files with embedded images, or WebDataset tar files")
