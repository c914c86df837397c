"""Checkpoints of a user's subclasses."""

import json
from pathlib import Path

import pytest
import torch

from lightning_modules import STGAN

USER_MODULE = """
import lightning_modules

class Narrow(lightning_modules.RetouchGAN):
    def __init__(self, attributes: list[str], **kwargs):
        super().__init__(attributes, unit="gru", **kwargs)

class STGAN(lightning_modules.RetouchGAN):
    pass
"""
CKPT_OPTION = "--ckpt_path=run/checkpoints/last.ckpt"


@pytest.mark.parametrize(("class_name", "reported_name"), [("Narrow", "Narrow"), ("STGAN", "custom.STGAN")])
def test_user_subclass_is_restored_as_itself_and_only_with_import(class_name, reported_name, command, jobs):
    Path("custom.py").write_text(USER_MODULE)
    options = ["--import=custom.py", f"--model=custom.{class_name}", "--evaluation.backbone=null"]
    jobs.run(command("stgan", "run", 1, *options))
    assert "add --import custom" in jobs.run(["export", CKPT_OPTION, "--output=slim.ckpt"], code=1)
    assert "from step 1" in jobs.run(["fit", CKPT_OPTION, "--import=custom.py", "--trainer.max_steps=2"])
    jobs.run(["test", CKPT_OPTION, "--import=custom.py"])
    assert json.loads(Path("run/report.json").read_text())["model"] == reported_name


class WithActivation(STGAN):
    def __init__(self, attributes: list[str], activation: torch.nn.Module | None = None, **kwargs):
        super().__init__(attributes, **kwargs)
        self.averaged_generator.output = activation or self.averaged_generator.output


def test_restore_model_requires_an_argument_that_was_an_object(paper, cli):
    options = [f"--model={__name__}.WithActivation", "--model.activation=torch.nn.Softsign"]
    cli(*paper("stgan", "run", 1, *options, "--evaluation.backbone=null", "--evaluation.judge=small"))
    assert "an object as its activation" in cli("export", CKPT_OPTION, "--output=slim.ckpt", code=1)
    cli("test", CKPT_OPTION, "--config=run/config.yaml")
