"""Saved checkpoints, the Checkpoint TypedDict and the table in docs/reference.md have the same keys."""

import re
from typing import get_args, get_origin, get_type_hints, is_typeddict

import torch
from support import PROJECT, load_checkpoint

from lightning_modules.checkpointing.schema import Checkpoint

SCHEMA = get_type_hints(Checkpoint)


def read_documented_keys():
    """Return whether a slim checkpoint has each key, according to the docs."""
    section = (PROJECT / "docs/reference.md").read_text().partition("\n## Checkpoint schema\n")[2].partition("\n## ")[0]
    rows = re.findall(r"^\| (`.*?) \|.*\| (Yes|No) \|$", section, re.MULTILINE)
    return {key: in_slim == "Yes" for keys, in_slim in rows for key in re.findall(r"`(.+?)`", keys)}


def matches_type(value, annotation):
    """Check the keys and values of a TypedDict, and only the outer type of a container."""
    if is_typeddict(annotation):
        fields = get_type_hints(annotation)
        has_same_keys = isinstance(value, dict) and value.keys() == fields.keys()
        return has_same_keys and all(matches_type(value[key], fields[key]) for key in fields)
    if get_origin(annotation) in (dict, list):
        return isinstance(value, get_origin(annotation))
    if get_args(annotation):  # a union
        return any(matches_type(value, option) for option in get_args(annotation))
    return isinstance(value, annotation)


def test_saved_checkpoint_matches_the_schema(trained):
    checkpoint = load_checkpoint(trained("funit"))
    assert checkpoint.keys() == SCHEMA.keys() - {"migrated_from"}
    assert [key for key, value in checkpoint.items() if not matches_type(value, SCHEMA[key])] == []


def test_docs_list_every_key_of_the_schema():
    assert read_documented_keys().keys() == SCHEMA.keys()


def test_slim_checkpoint_has_the_documented_keys(trained, cli):
    cli("export", f"--ckpt_path={trained('funit')}/checkpoints/last.ckpt", "--output=slim.ckpt")
    slim = torch.load("slim.ckpt", weights_only=True)
    assert slim.keys() == {key for key, in_slim in read_documented_keys().items() if in_slim}
