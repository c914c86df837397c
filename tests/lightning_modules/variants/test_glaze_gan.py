"""GlazeGAN with the options of the fast configs."""

import numpy as np
import pytest
import torch

from datamodules.batches import MakeupBatch
from datamodules.faces import masks
from lightning_modules import GlazeGAN

IMAGE_SIZE = 64


def draw_labels(mouth_height):
    labels = np.full((IMAGE_SIZE, IMAGE_SIZE), masks.FACE, np.uint8)
    labels[:19] = masks.HAIR  # it overlaps the eye shadow's bounding box
    labels[20:24, 16:26] = masks.LEFT_EYE
    labels[21:25, 38:48] = masks.RIGHT_EYE
    labels[40:52, 24:40] = masks.LOWER_LIP
    labels[44 : 44 + mouth_height, 26:38] = masks.INNER_MOUTH
    return labels


@pytest.fixture
def labels():
    """A pair with a wide open and a barely open mouth, and a pair with closed mouths; (4, H, W)."""
    return torch.from_numpy(np.stack([draw_labels(mouth_height) for mouth_height in (5, 1, 0, 0)]))


@pytest.fixture
def build_model_and_batch(random_efficientnet, labels):
    def build_both(**options):
        sizes = {"width": 2, "region_size": 32, "discriminator_width": 4, "discriminator_size": 32}
        model = GlazeGAN(**sizes, feature_weights=str(random_efficientnet), **options)
        model.load_frozen_networks()
        torch.nn.init.normal_(model.generator.unet.last.weight, std=0.3)
        faces = torch.randint(256, (4, IMAGE_SIZE, IMAGE_SIZE, 3), dtype=torch.uint8)
        regions = torch.from_numpy(np.stack([masks.get_makeup_regions(face.numpy()) for face in labels]))
        batch = MakeupBatch(faces[::2], regions[::2], faces[1::2], regions[1::2])
        return model, model.prepare_batch(model.training_batch(batch))

    return build_both


def compute_bce(logits, is_positive):
    return -torch.where(is_positive, logits, -logits).sigmoid().log().mean()


@pytest.mark.parametrize(("warp_eyes", "lips_index"), [(False, 3), (True, 1)])
def test_glaze_gan_teeth_loss_weights_each_open_mouth_equally(build_model_and_batch, labels, warp_eyes, lips_index):
    model, batch = build_model_and_batch(warp_eyes=warp_eyes, teeth_weight=1, mouth_width=2)
    logits = model.generator(batch.faces.flatten(0, 1), model.features)
    expected = sum(
        compute_bce(logits[index, channel][labels[index] == masks.INNER_MOUTH], torch.tensor(False))
        for index in (0, 1)
        for channel in (0, lips_index)
    )
    torch.testing.assert_close(model.generator_losses(batch)["teeth"], expected / 4)


def test_glaze_gan_trains_the_eye_mask_on_the_parsed_eyes_at_full_size(build_model_and_batch, labels):
    model, batch = build_model_and_batch(warp_eyes=True, loss_size=32)
    skin, lips, eyes = model.generator(batch.faces.flatten(0, 1), model.features).unbind(1)
    expected = (
        compute_bce(skin, labels == masks.FACE)
        + 10 * compute_bce(lips, labels == masks.LOWER_LIP)
        + 10 * compute_bce(eyes, (labels == masks.LEFT_EYE) | (labels == masks.RIGHT_EYE))
    )
    torch.testing.assert_close(model.generator_losses(batch)["regions"], expected)


@pytest.mark.parametrize(("loss_size", "expected_size"), [(None, IMAGE_SIZE), (32, 32), (128, IMAGE_SIZE)])
def test_glaze_gan_loss_size_limits_the_size_of_the_fakes(build_model_and_batch, loss_size, expected_size):
    model, batch = build_model_and_batch(warp_eyes=True, loss_size=loss_size)
    assert model.generator_losses(batch)["fake"].shape == batch.fake.shape == (2, 2, 3, expected_size, expected_size)
    assert all(loss.isfinite() for loss in model.discriminator_losses(batch).values())


def test_glaze_gan_trains_every_generator_parameter_in_bf16(build_model_and_batch):
    model, batch = build_model_and_batch(warp_eyes=True, feature_skips=True, mouth_width=2, teeth_weight=1)
    with torch.autocast("cpu", torch.bfloat16):
        losses = model.generator_losses(batch)
    assert losses.pop("fake").dtype == torch.float32
    gradients = torch.autograd.grad(sum(losses.values()), list(model.generator.parameters()))
    assert all(gradient.isfinite().all() and gradient.any() for gradient in gradients)


@pytest.mark.parametrize(("option", "value"), [("mouth_width", -1), ("loss_size", 1)])
def test_glaze_gan_rejects_a_size_below_the_minimum(option, value):
    with pytest.raises(ValueError, match=f"model.{option} must be at least {value + 1}"):
        GlazeGAN(**{option: value})
