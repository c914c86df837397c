import pytest
import torch

from lightning_modules import FUNIT, STGAN
from lightning_modules.errors import RunError


def test_load_from_checkpoint_opens_a_slim_checkpoint(trained, cli):
    full_path = trained("funit") / "checkpoints/last.ckpt"
    cli("export", f"--ckpt_path={full_path}", "--output=slim.ckpt")
    model = FUNIT.load_from_checkpoint("slim.ckpt")
    expected = FUNIT.load_from_checkpoint(full_path).averaged_generator.state_dict()
    for network in (model.generator, model.averaged_generator):
        torch.testing.assert_close(network.state_dict(), expected)


def test_load_from_checkpoint_rejects_an_unrelated_class(trained):
    with pytest.raises(RunError, match=r"ClassGuidedGAN.*STGAN"):
        STGAN.load_from_checkpoint(trained("funit") / "checkpoints/last.ckpt")
