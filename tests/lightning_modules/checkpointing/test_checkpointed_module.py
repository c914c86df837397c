"""Rebuilding a model from its checkpoint."""

import torch
from support import load_checkpoint

import lightning_modules


def test_load_from_checkpoint_restores_the_whole_state_dict(name, trained):
    checkpoint = load_checkpoint(trained(name))
    model_class = getattr(lightning_modules, checkpoint["model"])
    model = model_class.load_from_checkpoint(trained(name) / "checkpoints/last.ckpt")
    torch.testing.assert_close(dict(model.state_dict()), dict(checkpoint["state_dict"]), rtol=0, atol=0)
