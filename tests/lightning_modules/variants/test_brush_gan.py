import pytest
import torch
from torch.nn import functional as F

from datamodules.utils.errors import OptionError
from lightning_modules import BrushGAN
from lightning_modules.variants.brush_gan import MAGNITUDE_OFFSET, BrushBatch
from networks import projected
from networks.variants.brush import INITIAL_MAGNITUDE, MAGNITUDE_GAIN, MEAN_GAIN


def test_forward_scales_with_the_change_and_ignores_implied_removals():
    model = BrushGAN(["Black_Hair", "Blond_Hair"], 16, 2, 2)
    image = torch.rand(1, 3, 16, 16) - 0.5
    full_edit = model(image, torch.tensor([[0, 1.5]]))
    assert not torch.equal(full_edit, image)
    assert torch.equal(model(image, torch.zeros(1, 2)), image)
    torch.testing.assert_close(model(image, torch.tensor([[0, 0.75]])), (image + full_edit) / 2)
    torch.testing.assert_close(model(image, torch.tensor([[-1, 1.5]])), full_edit)


def test_mean_embeddings_are_optimal_at_the_means_of_real_and_edited_faces(random_efficientnet, monkeypatch):
    monkeypatch.setattr(projected, "augment_images", lambda image, *_: image)
    model = BrushGAN(["Bangs"], 32, 2, 2, feature_weights=str(random_efficientnet)).double()
    model.load_frozen_networks()
    torch.nn.init.constant_(model.generator.unet.last.bias, 0.2)
    image = torch.rand(4, 3, 32, 32, dtype=torch.float64) - 0.5
    source = torch.tensor([[0.0], [0], [1], [1]]).double()
    batch = BrushBatch(image, source, 1 - source, torch.arange(4), image)
    batch = batch._replace(fake=model.generator_losses(batch)["fake"].detach())

    def compute_means(images):
        """Return the mean embedding of the faces that gain bangs, and of those that lose them."""
        return F.normalize(model.discriminator.features(images)[-1].mean((2, 3))).view(2, 2, -1).mean(1)

    real_means = compute_means(image).flip(0)  # a face that is to lose its bangs is a real example of having them
    fake_means = compute_means(batch.fake)
    model.discriminator.means.data = torch.stack([real_means, fake_means]) / MEAN_GAIN
    (gradient,) = torch.autograd.grad(model.discriminator_losses(batch)["means"], model.discriminator.means)
    assert gradient.abs().max() < 1e-12
    distance = (fake_means - real_means).square().sum(1).mean()
    assert distance > 0
    torch.testing.assert_close(model.generator_losses(batch)["mean"], distance, rtol=1e-6, atol=0)


@torch.no_grad()
def test_brush_gan_applies_combined_edits_sequentially():
    model = BrushGAN(["Blond_Hair", "Eyeglasses"], image_size=32, width=2, depth=2, discriminator_width=2)
    torch.nn.init.normal_(model.averaged_generator.unet.last.weight, std=0.05)
    image = torch.rand(2, 3, 32, 32) - 0.5
    add_blond, add_glasses = 1.5 * torch.eye(2)[:, None].expand(-1, 2, -1)
    assert (model(image, add_blond) - image).abs().mean() > 0.01
    torch.testing.assert_close(model(image, add_blond + add_glasses), model(model(image, add_blond), add_glasses))


@pytest.fixture
def local_model(random_efficientnet):
    """A model of one attribute, with the locality loss, whose images have the size of its magnitude maps."""
    model = BrushGAN(["Bangs"], 16, 2, 2, locality_weight=1, feature_weights=str(random_efficientnet)).double()
    model.load_frozen_networks()
    return model


def set_magnitude_maps(model, maps):
    """Store symmetric maps of shape (2, 16, 16): the addition's, then the removal's."""
    model.discriminator.log_magnitudes.data = (maps[..., :8].flatten(1) / INITIAL_MAGNITUDE).log() / MAGNITUDE_GAIN


def build_batch(source_labels):
    image = torch.rand(len(source_labels), 3, 16, 16, dtype=torch.float64) - 0.5
    source = torch.tensor(source_labels, dtype=torch.float64)[:, None]
    return BrushBatch(image, source, 1 - source, torch.arange(len(image)), torch.rand_like(image) - 0.5)


def test_magnitude_maps_are_optimal_at_the_mean_absolute_change_of_each_edit(local_model):
    batch = build_batch([0, 0, 1, 1])
    mean_changes = (batch.fake - batch.image).abs().view(2, 6, 16, 16).mean(1)
    optimal_maps = (mean_changes + mean_changes.flip(2)) / 2

    def compute_gradient(maps):
        set_magnitude_maps(local_model, maps)
        loss = local_model.discriminator_losses(batch)["magnitudes"]
        return torch.autograd.grad(loss, local_model.discriminator.log_magnitudes)[0]

    assert compute_gradient(optimal_maps).abs().max() < 1e-12
    assert (compute_gradient(2 * optimal_maps) > 0).all()


def test_locality_loss_weights_the_change_by_the_gradient_of_the_log_quasi_norm(local_model):
    left_halves = torch.rand(2, 16, 8, dtype=torch.float64)
    maps = torch.cat([left_halves, left_halves.flip(2)], 2).requires_grad_()
    set_magnitude_maps(local_model, maps.detach())
    log_norms = torch.linalg.vector_norm(maps + MAGNITUDE_OFFSET, 0.5, (1, 2)).log()
    (weights,) = torch.autograd.grad(log_norms.sum(), maps)

    batch = build_batch([0, 1])
    changes = (local_model.generator(batch.image, torch.eye(2).double()) - batch.image).abs().mean(1)
    expected = (weights * changes).sum((1, 2)).mean()
    assert expected > 0
    torch.testing.assert_close(local_model.generator_losses(batch)["locality"], expected)


def test_brush_gan_rejects_a_negative_locality_weight():
    with pytest.raises(OptionError, match=r"model\.locality_weight must be at least 0, not -1"):
        BrushGAN(["Bangs"], 16, 2, 2, locality_weight=-1)
