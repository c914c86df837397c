"""Each paper's weighted loss terms, against the formulas written out for one image or one direction at a time."""

import pytest
import torch

from datamodules import AnimalFaces, CelebA, MakeupTransfer
from datamodules.two_domains import DomainBatch
from lightning_modules import FUNIT, MUNIT, STGAN, UNIT, AttGAN, BeautyGAN, CycleGAN, StarGAN
from lightning_modules.training.acceleration.compilation import Compiled
from lightning_modules.training.objective import Objective
from losses.histogram import histogram_loss, match_histograms
from networks.noise import normal_noise

TWO_DOMAIN_OPTIONS = {"image_size": 32, "width": 2, "blocks": 1, "discriminator_width": 2, "discriminator_depth": 2}


def build_objective(model, network_name):
    return Objective(model, getattr(model, network_name), getattr(model, f"{network_name}_losses"), model.weights)


def compute_terms(model, network_name, batch):
    return {name: float(value) for name, value in build_objective(model, network_name)(batch).terms.items()}


def to_approx(**expected):
    return pytest.approx({name: float(value.detach()) for name, value in expected.items()}, rel=1e-6, abs=1e-9)


def compute_gradient_norm(compute_score, image):
    """Return the gradient norm at `image` of a function from a batch of one image to a scalar."""
    return torch.autograd.functional.jacobian(lambda x: compute_score(x[None]), image).norm()


def compute_wgan_penalty(compute_score, real, fake, mix):
    points = [(1 - t) * real_image + t * fake_image for t, real_image, fake_image in zip(mix, real, fake, strict=True)]
    return sum((compute_gradient_norm(compute_score, point) - 1) ** 2 for point in points) / len(points)


def compute_bce(logits, labels):
    return -(labels * logits.sigmoid().log() + (1 - labels) * (1 - logits.sigmoid()).log()).mean()


def compute_l1(first, second):
    return (first - second).abs().mean()


def compute_mse(first, second):
    return ((first - second) ** 2).mean()


@pytest.fixture
def celeba(synthetic_root):
    return CelebA(synthetic_root / "celeba", image_size=16)


def test_stgan_losses_match_the_formulas(celeba):
    model = STGAN(celeba.attributes, 16, 4, 2, discriminator_width=4, head_width=8).double()
    batch = celeba.get_fixed_batch("train", 3)
    real, source, target, mix = model.prepare_batch(batch)
    (fake,) = model.generator(real, target - source)
    (reconstruction,) = model.generator(real, 0 * source)
    real_scores, real_logits = model.discriminator(real)
    fake_scores, fake_logits = model.discriminator(fake)
    assert compute_terms(model, "discriminator", batch) == to_approx(
        adversarial=fake_scores.mean() - real_scores.mean(),
        penalty=10 * compute_wgan_penalty(lambda image: model.discriminator(image)[0][0], real, fake, mix),
        classification=compute_bce(real_logits, source),
    )
    assert compute_terms(model, "generator", batch) == to_approx(
        adversarial=-fake_scores.mean(),
        attribute=10 * compute_bce(fake_logits, target),
        reconstruction=100 * compute_l1(reconstruction, real),
    )


def test_attgan_edits_with_the_target_attributes_and_reconstructs_with_the_source(celeba):
    model = AttGAN(celeba.attributes, image_size=16, width=4, depth=2, discriminator_width=4, head_width=8).double()
    batch = celeba.get_fixed_batch("train", 3)
    real, source, target, _ = model.prepare_batch(batch)
    (fake,) = model.generator(real, target - 0.5)
    (reconstruction,) = model.generator(real, source - 0.5)
    scores, logits = model.discriminator(fake)
    assert compute_terms(model, "generator", batch) == to_approx(
        adversarial=-scores.mean(),
        attribute=10 * compute_bce(logits, target),
        reconstruction=100 * compute_l1(reconstruction, real),
    )


@pytest.mark.parametrize("conditioning", ["target", "difference"])
def test_stargan_losses_match_the_formulas(conditioning, celeba):
    model = StarGAN(
        celeba.attributes, conditioning, image_size=16, width=4, blocks=1, discriminator_width=4, discriminator_depth=2
    ).double()
    batch = celeba.get_fixed_batch("train", 3)
    real, source, target, mix = model.prepare_batch(batch)
    (fake,) = model.generator(real, target if conditioning == "target" else target - source)
    (cycled,) = model.generator(fake, source if conditioning == "target" else source - target)
    real_scores, real_logits = model.discriminator(real)
    fake_scores, fake_logits = model.discriminator(fake)
    # The classification losses are sums over the 7 attributes.
    assert compute_terms(model, "discriminator", batch) == to_approx(
        adversarial=fake_scores.mean() - real_scores.mean(),
        penalty=10 * compute_wgan_penalty(lambda image: model.discriminator(image)[0].sum(), real, fake, mix),
        classification=7 * compute_bce(real_logits, source),
    )
    assert compute_terms(model, "generator", batch) == to_approx(
        adversarial=-fake_scores.mean(),
        label=7 * compute_bce(fake_logits, target),
        cycle=10 * compute_l1(cycled, real),
    )


@pytest.mark.parametrize("shots", [1, 2])
def test_funit_losses_match_the_formulas(shots, synthetic_root):
    data = AnimalFaces(synthetic_root / "animal_faces", shots, image_size=16)
    model = FUNIT(data.classes, 16, 4, 2, 1, 4, 8, discriminator_width=4, discriminator_stages=2).double()
    batch = data.get_fixed_batch("train", 3)
    content, content_class, references, reference_class, _ = model.prepare_batch(batch)
    real = references[:, 0]
    (fake,) = model.generator(content, references)
    (reconstruction,) = model.generator(content, content[:, None])

    def score_patches(images, labels):
        scores = model.discriminator.to_classes(model.discriminator.features(images).permute(0, 2, 3, 1))
        return torch.stack([patches[..., label] for patches, label in zip(scores, labels, strict=True)])

    def compute_features(images):
        return model.discriminator.features(images).mean((2, 3))

    def compute_r1(image, label):
        return compute_gradient_norm(lambda x: score_patches(x, [label]).mean(), image) ** 2

    fake_scores = score_patches(fake, reference_class)
    assert compute_terms(model, "discriminator", batch) == to_approx(
        real=(1 - score_patches(real, reference_class)).clamp(min=0).mean(),
        fake=(1 + fake_scores).clamp(min=0).mean(),
        r1=0.15625 * torch.stack(list(map(compute_r1, real, reference_class))).mean(),
    )
    class_features = torch.stack([compute_features(images).mean(0) for images in references])
    assert compute_terms(model, "generator", batch) == to_approx(
        adversarial=-(fake_scores.mean() + score_patches(reconstruction, content_class).mean()) / 2,
        reconstruction=0.1 * compute_l1(reconstruction, content),
        features=compute_l1(compute_features(fake), class_features)
        + compute_l1(compute_features(reconstruction), compute_features(content)),
    )


def test_beautygan_losses_match_the_formulas(synthetic_root):
    model = BeautyGAN(32, 4, 1, discriminator_width=4, discriminator_depth=2, perceptual_weight=0.5).double().eval()
    model.vgg = torch.nn.Conv2d(3, 2, 3).double()  # any features show whether the right images are compared
    batch = MakeupTransfer(synthetic_root / "mt", image_size=32).get_fixed_batch("train", 2)
    source, source_regions, reference, reference_regions = model.prepare_batch(batch)
    applied, removed = model.generator(source, reference)
    applied_scores = model.discriminator.made_up(applied)
    removed_scores = model.discriminator.bare(removed)
    assert compute_terms(model, "discriminator", batch) == to_approx(
        made_up=(compute_mse(model.discriminator.made_up(reference), 1) + compute_mse(applied_scores, 0)) / 2,
        bare=(compute_mse(model.discriminator.bare(source), 1) + compute_mse(removed_scores, 0)) / 2,
    )
    cycled_reference, cycled_source = model.generator(removed, applied)
    identity = sum(compute_l1(output, face) for face in (source, reference) for output in model.generator(face, face))
    perceptual = compute_mse(model.vgg(applied), model.vgg(source))
    perceptual += compute_mse(model.vgg(removed), model.vgg(reference))
    histogram = histogram_loss(applied, source_regions, reference, reference_regions)
    histogram += histogram_loss(removed, reference_regions, source, source_regions)
    assert compute_terms(model, "generator", batch) == to_approx(
        adversarial=compute_mse(applied_scores, 1) + compute_mse(removed_scores, 1),
        cycle=5 * compute_l1(cycled_reference, reference) + 5 * compute_l1(cycled_source, source),
        identity=2.5 * identity,
        perceptual=0.5 * perceptual,
        lips=histogram[0],
        shadow=histogram[1] + histogram[2],
        skin=0.1 * histogram[3],
    )


def test_beautygan_paper_objective_has_a_log_loss_and_one_squared_shadow_term(synthetic_root):
    model = BeautyGAN(32, 4, 1, discriminator_width=4, discriminator_depth=1, objective="paper", perceptual_weight=0)
    model.double().eval()
    batch = MakeupTransfer(synthetic_root / "mt", image_size=32).get_fixed_batch("train", 1)
    source, source_regions, reference, reference_regions = model.prepare_batch(batch)
    applied, removed = model.generator(source, reference)
    source_eyes = source_regions[:, 1:2] | source_regions[:, 2:3]
    reference_eyes = reference_regions[:, 1:2] | reference_regions[:, 2:3]
    error = (applied + 1) * 127.5 - match_histograms(applied.detach(), source_eyes, reference, reference_eyes)[:, 0]
    actual = compute_terms(model, "generator", batch)
    assert {name: actual[name] for name in ("adversarial", "shadow")} == to_approx(
        adversarial=-sum(
            scores.sigmoid().log().mean()
            for scores in (model.discriminator.made_up(applied), model.discriminator.bare(removed))
        ),
        shadow=(error**2 * source_eyes).mean() / 16,
    )


def build_two_domain_batch(model, batch_size):
    pixels = torch.randint(256, (2, batch_size, 32, 32, 3), dtype=torch.uint8)
    seeds = 7 + torch.arange(2 * batch_size).view(2, batch_size)
    return model.training_batch(DomainBatch(*pixels, *seeds))


def compute_cyclegan_direction(model, batch, source, target):
    """Return the translation from domain `source` to `target`, "a" or "b", and its non-adversarial terms."""
    image = getattr(batch, source)
    forward = model.generator[f"{source.upper()}to{target.upper()}"]
    inverse = model.generator[f"{target.upper()}to{source.upper()}"]
    fake = forward(image)
    return fake, {"cycle": 10 * compute_l1(inverse(fake), image), "identity": 5 * compute_l1(inverse(image), image)}


def compute_unit_direction(model, batch, source, target):
    image = getattr(batch, source)
    seeds = getattr(batch, f"seed_{source}")
    source_vae = model.generator[source]
    target_vae = model.generator[target]
    content = source_vae.content_encoder(image)
    latent = content + normal_noise(seeds, 1, content)
    fake = target_vae.decode_image(latent)
    fake_content = target_vae.content_encoder(fake)
    fake_latent = fake_content + normal_noise(seeds, 2, fake_content)
    return fake, {
        "reconstruction": 10 * compute_l1(source_vae.decode_image(latent), image),
        "cycle": 10 * compute_l1(source_vae.decode_image(fake_latent), image),
        "kl": 0.01 * (content.square().mean() + fake_content.square().mean()),
    }


def compute_munit_direction(model, batch, source, target):
    image = getattr(batch, source)
    source_autoencoder = model.generator[source]
    target_autoencoder = model.generator[target]
    content, style = source_autoencoder.encode_image(image)
    random_style = model.sample_style(getattr(batch, f"seed_{target}"))
    fake = target_autoencoder.decode_image(content, random_style)
    fake_content, fake_style = target_autoencoder.encode_image(fake)
    return fake, {
        "reconstruction": 10 * compute_l1(source_autoencoder.decode_image(content, style), image),
        "cycle": 10 * compute_l1(source_autoencoder.decode_image(fake_content, style), image),
        "style": compute_l1(fake_style, random_style),
        "content": compute_l1(fake_content, content),
    }


@pytest.mark.parametrize(
    ("model_class", "compute_direction"),
    [(CycleGAN, compute_cyclegan_direction), (UNIT, compute_unit_direction), (MUNIT, compute_munit_direction)],
)
def test_traced_generator_losses_are_the_sum_over_both_directions(model_class, compute_direction):
    model = model_class(**TWO_DOMAIN_OPTIONS).double()
    batch = build_two_domain_batch(model, 1)
    expected = {}
    for source, target in ("ab", "ba"):
        fake, terms = compute_direction(model, model.prepare_batch(batch), source, target)
        terms["adversarial"] = sum(compute_mse(scores, 1) for scores in model.discriminator[target](fake))
        expected |= {name: expected.get(name, 0) + term for name, term in terms.items()}
        if model_class is CycleGAN:
            expected[f"fake_{target}"] = fake
    compiled = Compiled(build_objective(model, "generator"))
    graph, names = compiled.trace(batch)
    with torch.no_grad():
        traced = dict(zip(names, graph(*compiled.state.values(), *batch), strict=False))
    torch.testing.assert_close(traced, expected)


def get_cyclegan_fake(model, batch, source, target):
    """Return the fakes that the discriminator of domain `target` should train on."""
    return getattr(batch, f"fake_{target}")


def sample_unit_fake(model, batch, source, target):
    content = model.generator[source].content_encoder(getattr(batch, source))
    return model.generator[target].decode_image(content + normal_noise(getattr(batch, f"seed_{source}"), 0, content))


def sample_munit_fake(model, batch, source, target):
    content = model.generator[source].content_encoder(getattr(batch, source))
    style = normal_noise(getattr(batch, f"seed_{target}"), 0, content.new_empty(len(content), 8))
    return model.generator[target].decode_image(content, style)


@pytest.mark.parametrize(
    ("model_class", "get_fake", "weight", "scale_count"),
    [(CycleGAN, get_cyclegan_fake, 0.5, 1), (UNIT, sample_unit_fake, 1, 3), (MUNIT, sample_munit_fake, 1, 3)],
)
def test_discriminator_losses_are_the_sum_over_domains_and_scales(model_class, get_fake, weight, scale_count):
    model = model_class(**TWO_DOMAIN_OPTIONS).double()
    for parameter in model.discriminator.parameters():
        torch.nn.init.normal_(parameter, std=0.3)  # the initial scores are near 0 for every image
    batch = model.prepare_batch(build_two_domain_batch(model, 2))
    if model_class is CycleGAN:  # the placeholders equal the real images
        batch = batch._replace(fake_a=torch.rand_like(batch.a), fake_b=torch.rand_like(batch.b))
    real_terms = []
    fake_terms = []
    for source, target in ("ab", "ba"):
        discriminator = model.discriminator[target]
        real_terms += [compute_mse(scores, 1) for scores in discriminator(getattr(batch, target))]
        fake_terms += [compute_mse(scores, 0) for scores in discriminator(get_fake(model, batch, source, target))]
    assert len(real_terms) == 2 * scale_count
    assert compute_terms(model, "discriminator", batch) == to_approx(
        real=weight * sum(real_terms), fake=weight * sum(fake_terms)
    )
