"""A checkpoint is only data: it selects no code to run and no path to write."""

import os
import sys
from pathlib import Path

import pytest
import torch
from support import load_checkpoint

from lightning_modules import FUNIT

CLASS_SPEC = {"class_path": "injected.Injected"}
INJECTED_OPTIONS = {
    "trainer_options": {
        "callbacks": [CLASS_SPEC],
        "logger": CLASS_SPEC,
        "default_root_dir": "injected_directory",
        "max_time": CLASS_SPEC,
    },
    "hyper_parameters": {"generator_optimizer": "injected.Injected", "_instantiator": "injected.Injected"},
    "datamodule_hyper_parameters": {"cache_dir": "injected_directory", "augmentations": ["injected.Injected"]},
    "evaluation": {"class_path": "injected.Injected", "backbone": "local-dir:injected_directory"},
}


@pytest.fixture
def untrusted_checkpoint(trained, monkeypatch):
    """The contents of untrusted.ckpt. On teardown, it checks that nothing in them was imported or written to."""
    Path("injected.py").write_text("class Injected: pass")
    monkeypatch.syspath_prepend(".")
    checkpoint = load_checkpoint(trained("funit"))
    for section, options in INJECTED_OPTIONS.items():
        checkpoint[section] |= options
        checkpoint["accepted_options"] += list(options)
    torch.save(checkpoint, "untrusted.ckpt")
    yield checkpoint
    assert "injected" not in sys.modules
    assert not Path("injected_directory").exists()


def test_commands_ignore_injected_options(untrusted_checkpoint, cli, synthetic_root):
    ckpt_option = "--ckpt_path=untrusted.ckpt"
    image = synthetic_root / "animal_faces/species_00/000.jpg"
    cli("test", ckpt_option, "--evaluation.backbone=null")
    cli("fit", ckpt_option, "--trainer.max_steps=5")
    cli("predict", ckpt_option, f"--input={image}", f"--reference={image}", "--output=out")
    cli("export", ckpt_option, "--output=slim.ckpt")
    assert FUNIT.load_from_checkpoint("untrusted.ckpt").labels == untrusted_checkpoint["labels"]
    assert str(synthetic_root) not in Path("untrusted-scores/report.json").read_text()


def test_find_class_names_an_unknown_module_without_importing_it(untrusted_checkpoint, cli):
    torch.save(untrusted_checkpoint | {"model": "Injected", "module": "injected"}, "untrusted.ckpt")
    assert "add --import injected" in cli("test", "--ckpt_path=untrusted.ckpt", code=1)


def test_fit_rejects_a_class_in_the_config_beside_a_checkpoint(untrusted_checkpoint, cli):
    Path("run/checkpoints").mkdir(parents=True)
    Path("untrusted.ckpt").rename("run/checkpoints/last.ckpt")
    Path("run/config.yaml").write_text(f"trainer: {{callbacks: [{CLASS_SPEC}]}}")
    assert "trainer.callbacks names a class" in cli("fit", "--ckpt_path=run/checkpoints/last.ckpt", code=2)


class CreatesDirectoryWhenUnpickled:
    def __reduce__(self):
        return os.mkdir, ("unpickled",)


def test_read_checkpoint_runs_no_pickled_code(cli):
    torch.save({"format_version": 1, "model": CreatesDirectoryWhenUnpickled()}, "pickle.ckpt")
    assert "pickle.ckpt contains objects other than tensors" in cli("fit", "--ckpt_path=pickle.ckpt", code=1)
    assert not Path("unpickled").exists()


def test_read_checkpoint_rejects_a_later_format_version(cli, trained):
    torch.save(load_checkpoint(trained("funit")) | {"format_version": 99}, "later.ckpt")
    output = cli("fit", "--ckpt_path=later.ckpt", code=1)
    assert "format version 99" in output
    assert "Upgrade" in output
