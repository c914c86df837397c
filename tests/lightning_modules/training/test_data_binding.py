"""Models with data modules and plain DataLoaders, from Python."""

import copy

import lightning
import pytest
import torch
from torch.utils.data import DataLoader, TensorDataset

from datamodules import AnimalFaces, CelebA
from datamodules.batches import AttributeBatch, EpisodeBatch, MakeupBatch, to_pixels
from datamodules.two_domains import DomainBatch
from lightning_modules import FUNIT, STGAN, CycleGAN, PaletteGAN
from lightning_modules.errors import RunError

NARROW = {"width": 2, "discriminator_width": 2}


def train_model(model, data, **options):
    trainer = lightning.Trainer(accelerator="cpu", barebones=True, limit_val_batches=0, **options)
    trainer.fit(model, data)
    return trainer


def test_from_data_takes_the_size_and_labels_and_sample_grid_draws_them(synthetic_root):
    data = AnimalFaces(synthetic_root / "animal_faces", image_size=32, num_workers=0)
    model = FUNIT.from_data(data, **NARROW)
    assert (model.labels, model.hparams["image_size"]) == (data.classes, 32)
    assert model.sample_grid(data)._repr_png_().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("attributes", "image_size", "expected"),
    [(["Bangs", "Mustache"], 64, "image_size=64.*image_size=32"), (["Mustache", "Bangs"], 32, "attributes=")],
)
def test_fit_names_a_mismatch_between_model_and_data(synthetic_root, attributes, image_size, expected):
    data = CelebA(synthetic_root / "celeba", ["Bangs", "Mustache"], image_size=32, num_workers=0)
    with pytest.raises(RunError, match=expected):
        train_model(STGAN(attributes, image_size, **NARROW), data, max_steps=1)


def create_image(*leading_shape):
    return 2 * torch.rand(*leading_shape, 3, 32, 32) - 1


def create_regions():
    return torch.rand(4, 32, 32) < 0.5


CASES = {
    "attributes": (
        lambda: STGAN(["Bangs"], 32, depth=2, head_width=4, **NARROW),
        lambda: AttributeBatch(create_image(), torch.zeros(1), torch.ones(1), torch.rand(())),
    ),
    "few-shot": (
        lambda: FUNIT(["a", "b"], image_size=32, **NARROW),
        lambda: EpisodeBatch(create_image(), 0, create_image(1), 1, torch.rand(())),
    ),
    "makeup": (
        lambda: PaletteGAN(32, blocks=1, discriminator_depth=1, perceptual_weight=0, **NARROW),
        lambda: MakeupBatch(create_image(), create_regions(), create_image(), create_regions()),
    ),
    "two domains": (
        lambda: CycleGAN(image_size=32, blocks=1, **NARROW),
        lambda: DomainBatch(create_image(), to_pixels(create_image()), 1, 2),
    ),
}


@pytest.mark.parametrize(("create_model", "create_sample"), CASES.values(), ids=CASES)
def test_fit_trains_on_a_plain_data_loader_and_fills_up_its_last_batch(create_model, create_sample):
    first, second, third = (create_sample() for _ in range(3))
    model = create_model()
    initial_weight = next(model.generator.parameters()).clone()
    expected_model = copy.deepcopy(model)
    trainer = train_model(model, DataLoader([first, second, third], batch_size=2), max_epochs=2)
    assert trainer.global_step == 4
    assert not torch.equal(next(model.generator.parameters()), initial_weight)
    train_model(expected_model, DataLoader([first, second, third, third], batch_size=2), max_epochs=2)
    torch.testing.assert_close(model.state_dict(), expected_model.state_dict())


def test_fit_rejects_a_data_loader_of_plain_tensors():
    with pytest.raises(RunError, match=r"type list.*named tuple"):
        train_model(CASES["two domains"][0](), DataLoader(TensorDataset(create_image(2))), max_steps=1)
