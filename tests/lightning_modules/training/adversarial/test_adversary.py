"""The adversary's terms, against finite differences and against the networks called directly."""

import pytest
import torch
from torch import nn

from datamodules.batches import AttributeBatch, EpisodeBatch
from datamodules.two_domains import DomainBatch
from lightning_modules import FUNIT, MUNIT, STGAN, UNIT, CycleGAN, StarGAN
from lightning_modules.training.adversarial.adversary import Adversary
from lightning_modules.training.adversarial.augmentation import DiscriminatorAugmentation
from lightning_modules.training.adversarial.options import AdversarialDefaults, AdversarialOptions
from lightning_modules.training.seeding import SeededBatch, append_sample_seeds

TWO_DOMAIN_OPTIONS = {"image_size": 32, "width": 2, "blocks": 1, "discriminator_width": 2, "discriminator_depth": 2}


class TwoScaleDiscriminator(nn.Conv2d):
    def forward(self, image):
        return [nn.Conv2d.forward(self, x).tanh() for x in (image, image[..., ::2, ::2])]


def create_adversary(**options):
    return Adversary(AdversarialOptions(**options), AdversarialDefaults("hinge"))


def estimate_gradient_norms(compute_score, images):
    """Return the norm of each image's gradient, by central differences."""
    offsets = 1e-6 * torch.eye(images[0].numel(), dtype=images.dtype).view(-1, 1, *images.shape[1:])
    differences = [[compute_score(image + each) - compute_score(image - each) for each in offsets] for image in images]
    return torch.tensor(differences).norm(dim=1) / 2e-6


@pytest.mark.parametrize("penalty", ["none", "r1", "r1_r2", "wgan_gp"])
def test_adversary_penalties_match_finite_differences(penalty):
    discriminator = TwoScaleDiscriminator(3, 1, 2).double()
    real, fake = torch.randn(2, 2, 3, 4, 4, dtype=torch.float64)
    mix = torch.tensor([0.2, 0.9], dtype=torch.float64)
    result = create_adversary(gradient_penalty=penalty).compute_discriminator_losses(discriminator, real, fake, mix)

    def sum_mean_scores(image):
        return sum(scores.mean().item() for scores in discriminator(image))

    def sum_scores(image):
        return sum(scores.sum().item() for scores in discriminator(image))

    interpolated = torch.stack([(1 - t) * x + t * y for t, x, y in zip(mix, real, fake, strict=True)])
    r1 = estimate_gradient_norms(sum_mean_scores, real).square().mean()
    r2 = estimate_gradient_norms(sum_mean_scores, fake).square().mean()
    wgan_gp = (estimate_gradient_norms(sum_scores, interpolated) - 1).square().mean()
    expected = {"none": {}, "r1": {"r1": r1}, "r1_r2": {"r1": r1, "r2": r2}, "wgan_gp": {"penalty": wgan_gp}}[penalty]
    torch.testing.assert_close(result.penalties, expected, check_dtype=False, rtol=1e-5, atol=1e-7)
    torch.testing.assert_close(result.real, sum((1 - scores).relu().mean() for scores in discriminator(real)))
    torch.testing.assert_close(result.fake, sum((1 + scores).relu().mean() for scores in discriminator(fake)))


def test_adversary_scales_a_lazy_penalty_by_its_interval_and_otherwise_skips_it():
    discriminator = TwoScaleDiscriminator(3, 1, 2)
    batch = DomainBatch(*torch.randn(2, 2, 3, 4, 4), *torch.zeros(2, 2))

    def compute_r1(interval, applies_penalty):
        adversary = create_adversary(gradient_penalty="r1", penalty_interval=interval)

        def compute_losses(batch):
            return adversary.compute_discriminator_losses(discriminator, batch.a, batch.b).penalties

        return adversary.bind_losses(compute_losses, DomainBatch, applies_penalty)(append_sample_seeds(batch, 0, 0))

    assert compute_r1(16, True)["r1"] == 16 * compute_r1(1, True)["r1"] > 0
    assert compute_r1(16, False) == {"r1": 0}


def create_model_and_batch(model_class, **options):
    images = 2 * torch.rand(2, 2, 3, 32, 32, dtype=torch.float64) - 1
    mix = torch.rand(2, dtype=torch.float64)
    if model_class is FUNIT:
        model = FUNIT(["a", "b"], 32, 2, 1, 1, 2, 2, 2, 2, **options)
        batch = EpisodeBatch(images[0], torch.tensor([0, 0]), images[1][:, None], torch.tensor([1, 0]), mix)
    elif model_class in (STGAN, StarGAN):
        sizes = {"depth": 2, "head_width": 4} if model_class is STGAN else {"discriminator_depth": 2, "blocks": 1}
        model = model_class(["a", "b"], image_size=32, width=2, discriminator_width=2, **sizes, **options)
        batch = AttributeBatch(images[0], torch.eye(2).double(), 1 - torch.eye(2).double(), mix)
    else:
        model = model_class(**TWO_DOMAIN_OPTIONS, **options)
        batch = DomainBatch(*images, *torch.arange(4).view(2, 2))
    model.double().load_frozen_networks()
    if model_class is CycleGAN:
        batch = model.training_batch(DomainBatch(*torch.randint(256, (2, 2, 32, 32, 3)).byte(), *batch[2:]))
        batch = model.prepare_batch(batch)._replace(fake_a=images[0], fake_b=images[1])
    return model, batch


@pytest.mark.parametrize("model_class", [STGAN, StarGAN, FUNIT, CycleGAN, UNIT])
@pytest.mark.parametrize("penalty", ["r1_r2", "wgan_gp"])
def test_penalty_gradient_of_each_discriminator_matches_finite_differences(model_class, penalty):
    """The discriminators have custom autograd functions, whose double backward a penalty needs."""
    torch.manual_seed(0)
    options = {"adversarial_loss": "relativistic", "gradient_penalty": penalty, "discriminator_augmentation": "fixed"}
    model, batch = create_model_and_batch(model_class, **options)
    parameters = [parameter for parameter in model.discriminator.parameters() if parameter.requires_grad]
    for parameter in parameters:
        nn.init.normal_(parameter, std=0.3)
    directions = [torch.randn_like(parameter) for parameter in parameters]

    def compute_penalty(offset):
        torch._foreach_add_([parameter.data for parameter in parameters], directions, alpha=offset)
        losses = model.discriminator_losses(batch)
        return sum(losses[name] for name in model.adversary.weights)

    gradients = torch.autograd.grad(compute_penalty(0), parameters, materialize_grads=True)
    actual = sum((gradient * direction).sum() for gradient, direction in zip(gradients, directions, strict=True))
    expected = (compute_penalty(1e-9) - compute_penalty(-2e-9)) / 2e-9
    assert actual.item() == pytest.approx(expected.item(), rel=1e-3)


def test_funit_pairs_each_fake_with_a_real_image_of_its_class_under_the_relativistic_loss():
    model, batch = create_model_and_batch(FUNIT, adversarial_loss="relativistic")
    translated, reconstruction = model.generator(batch.content, batch.references, batch.content[:, None])

    def compute_loss(fake, real, label):
        return -(model.discriminator(fake, label)[0] - model.discriminator(real, label)[0]).sigmoid().log().mean()

    expected = compute_loss(translated, batch.references[:, 0], batch.reference_class)
    expected += compute_loss(reconstruction, batch.content, batch.content_class)
    torch.testing.assert_close(model.generator_losses(batch)["adversarial"], expected / 2)


@pytest.mark.parametrize(
    ("model_class", "real_labels", "fake_labels"),
    [(STGAN, [0, 1], [1, 0]), (FUNIT, [1, 0], [1, 0]), (MUNIT, [0, 0, 1, 1], [0, 0, 1, 1])],
)
def test_feature_discriminator_is_conditioned_on_the_label(model_class, real_labels, fake_labels, random_efficientnet):
    options = {"feature_discriminator_size": 32, "feature_discriminator_weights": str(random_efficientnet)}
    model, batch = create_model_and_batch(model_class, feature_discriminator="efficientnet_b0.ra_in1k", **options)
    conditions = []
    model.adversary.feature_discriminator.register_forward_pre_hook(lambda _, inputs: conditions.append(inputs[3]))
    assert {"feature_real", "feature_fake"} <= model.discriminator_losses(batch).keys()
    loss = model.generator_losses(batch)["feature_adversarial"]
    assert [condition.argmax(1).tolist() for condition in conditions] == [real_labels + fake_labels, fake_labels]
    assert torch.autograd.grad(loss, next(model.generator.parameters()))[0].any()


def test_compute_fake_losses_gets_the_translation_of_each_source(monkeypatch):
    model, batch = create_model_and_batch(CycleGAN)
    monkeypatch.setattr(model, "compute_fake_losses", lambda _, source, fake: {"change": (fake - source).abs().mean()})
    change_a = (model.generator["AtoB"](batch.a) - batch.a).abs().mean()
    change_b = (model.generator["BtoA"](batch.b) - batch.b).abs().mean()
    torch.testing.assert_close(model.generator_losses(batch)["change"], (change_a + change_b) / 2)


def test_adapt_probability_follows_the_mean_sign_of_256_images_and_stays_in_range():
    augmentation = DiscriminatorAugmentation(is_adaptive=True, probability=None, ramp_images=512)
    probabilities = []
    # The means of the pairs are 0.65, 1, 0.55, −1 and 0.
    for update_index, sign in enumerate([1, 0.3, 1, 1, 0.1, 1, -1, -1, 0, 0]):
        augmentation.adapt_probability(torch.full((128,), float(sign)), update_index)
        probabilities.append(augmentation.probability.item())
    assert probabilities == pytest.approx([0, 0.5, 0.5, 0.8, 0.8, 0.3, 0.3, 0, 0, 0])


def test_append_sample_seeds_does_not_depend_on_the_world_size():
    batch = SeededBatch(torch.zeros(4))
    expected = append_sample_seeds(batch, 2**32 - 3, 0)[-1]
    actual = torch.cat([append_sample_seeds((batch[0][:2],), 2**32 - 3, rank)[-1] for rank in (0, 1)])
    assert actual.tolist() == expected.tolist() == [2**32 - 3, 2**32 - 2, 2**32 - 1, 0]
