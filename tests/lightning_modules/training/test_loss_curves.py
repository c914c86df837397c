"""Each paper's first steps, stored. A change to a network, loss, weight, optimizer or their order changes them.

The batches are seeded noise, so that the curves do not depend on the data modules. After an intended change,
`STORE_LOSS_CURVES=1 pytest -k loss_curve` rewrites them.
"""

import os
from pathlib import Path

import pytest
import torch
import yaml
from lightning import Callback, Trainer
from papers import NARROWED
from support import PROJECT
from torch.utils.data import DataLoader
from torchvision.models import vgg

from datamodules.batches import AttributeBatch, EpisodeBatch, MakeupBatch
from lightning_modules import FUNIT, STGAN, BeautyGAN

CURVES_FILE = Path(__file__).with_name("loss_curves.yaml")
STEP_COUNT = 5
BATCH_SIZE = 2
IMAGE_SIZE = 32


def sample_pixels(*shape):
    return torch.randint(256, (BATCH_SIZE, *shape, IMAGE_SIZE, IMAGE_SIZE, 3), dtype=torch.uint8)


def sample_bits(*shape):
    return torch.randint(2, (BATCH_SIZE, *shape))


def sample_masks():
    return sample_bits(4, IMAGE_SIZE, IMAGE_SIZE).bool()


def sample_batch(name):
    if name == "stgan":
        return AttributeBatch(sample_pixels(), sample_bits(3).float(), sample_bits(3).float(), torch.rand(BATCH_SIZE))
    if name == "funit":
        return EpisodeBatch(sample_pixels(), sample_bits(), sample_pixels(1), sample_bits(), torch.rand(BATCH_SIZE))
    return MakeupBatch(sample_pixels(), sample_masks(), sample_pixels(), sample_masks())


def create_model(name):
    options = yaml.safe_load((PROJECT / f"configs/{name}.yaml").read_text())["model"]["init_args"]
    options |= NARROWED[name] | {"image_size": IMAGE_SIZE}
    if name == "stgan":
        return STGAN(["a", "b", "c"], **options)
    if name == "funit":
        return FUNIT(["a", "b"], **options)
    layers = vgg.make_layers(vgg.cfgs["D"][:11])
    for weight in layers.parameters():  # large enough that the perceptual term matters
        weight.data *= 2.5
    torch.save(layers.state_dict(prefix="features."), "vgg.pth")
    model = BeautyGAN(vgg_weights="vgg.pth", **options)
    model.load_frozen_networks()
    return model


class LossRecorder(Callback):
    def __init__(self):
        self.curves = {}

    def on_train_batch_end(self, trainer, *_):
        for term, value in trainer.callback_metrics.items():
            if term.startswith(("discriminator/", "generator/")):
                self.curves.setdefault(term, []).append(float(f"{value:.6g}"))


@pytest.fixture
def default_float64():
    """Random float32 weights differ in their last bit between CPUs, and RMSprop's first steps magnify that."""
    torch.set_default_dtype(torch.float64)
    yield
    torch.set_default_dtype(torch.float32)


def test_loss_curves_match_the_stored_ones(name, default_float64):
    torch.manual_seed(0)
    model = create_model(name)
    torch.manual_seed(1)
    batches_by_step = [[sample_batch(name) for _ in range(model.batches_per_step)] for _ in range(STEP_COUNT)]
    recorder = LossRecorder()
    trainer = Trainer(
        accelerator="cpu",
        precision="64-true",
        max_steps=STEP_COUNT,
        log_every_n_steps=1,
        callbacks=[recorder],
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    trainer.fit(model, DataLoader(batches_by_step, batch_size=None))

    stored = yaml.safe_load(CURVES_FILE.read_text())
    if os.environ.get("STORE_LOSS_CURVES"):
        CURVES_FILE.write_text(yaml.safe_dump(stored | {name: recorder.curves}, default_flow_style=None, width=120))
        pytest.skip("stored")
    assert recorder.curves == {term: pytest.approx(curve, rel=1e-4, abs=1e-6) for term, curve in stored[name].items()}
