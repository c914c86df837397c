"""Each variant's weighted loss terms, against the formulas written out for one image at a time."""

from collections import defaultdict

import pytest
import torch
from torch.nn import functional as F

from datamodules.batches import AttributeBatch, EpisodeBatch, MakeupBatch
from datamodules.two_domains import DomainBatch
from lightning_modules import BrushGAN, ClassGuidedGAN, CollageGAN, GlazeGAN, PaletteGAN, ProjectedCycleGAN, RetouchGAN
from lightning_modules.training.objective import Objective
from losses.histogram import histogram_loss
from networks.variants.collage import extract_features
from networks.variants.glaze import apply_color_transfer

IMAGE_SIZE = 32
ATTRIBUTES = ["Bangs", "Eyeglasses", "Mustache"]
CLASSES = ["cat", "dog", "fox"]
# The values of the projected discriminator's `purpose` in each network's update
GENERATOR_PURPOSE = 0
DISCRIMINATOR_PURPOSE = 1


def sample_pixels(*batch_shape):
    """Return uint8 images with a different mean color each."""
    colors = torch.randint(128, (*batch_shape, 1, 1, 3), dtype=torch.uint8)
    return colors + torch.randint(128, (*batch_shape, IMAGE_SIZE, IMAGE_SIZE, 3), dtype=torch.uint8)


@pytest.fixture
def attribute_batch():
    source = torch.tensor([[0.0, 1, 0], [1, 1, 0]])
    target = torch.tensor([[1.0, 1, 0], [1, 0, 1]])
    return AttributeBatch(sample_pixels(2), source, target, torch.rand(2))


@pytest.fixture
def episode_batch():
    content_class = torch.tensor([0, 1])
    reference_class = torch.tensor([2, 0])
    return EpisodeBatch(sample_pixels(2), content_class, sample_pixels(2, 2), reference_class, torch.rand(2))


@pytest.fixture
def makeup_batch():
    source_regions, reference_regions = torch.rand(2, 2, 4, IMAGE_SIZE, IMAGE_SIZE) < 0.2
    reference_regions[0, 1] = False  # a closed eye
    return MakeupBatch(sample_pixels(2), source_regions, sample_pixels(2), reference_regions)


@pytest.fixture
def build_projected_model(random_efficientnet):
    def build_model(model_class, **options):
        model = model_class(
            width=2, discriminator_width=4, discriminator_size=32, feature_weights=str(random_efficientnet), **options
        )
        model.load_frozen_networks()
        # Scores of about ±1 reach both sides of the hinge.
        for head in model.discriminator.heads:
            torch.nn.init.normal_(head.direction, std=3)
        return model.double().eval()  # evaluation mode fixes the spectral norms' estimates

    return build_model


def prepare_projected_batch(model, batch):
    """Return the model's training batch, with random fakes instead of the placeholders that equal the real images."""
    batch = model.prepare_batch(model.training_batch(batch))
    fields = [name for name in batch._fields if name.startswith("fake")]
    return batch._replace(**{name: torch.rand_like(getattr(batch, name)) for name in fields})


def assert_terms(model, network_name, batch, samples):
    """Assert that a network's scalar loss terms are the means of `samples`, a dict of weighted terms for each image."""
    values = defaultdict(list)
    for sample in samples:
        for name, value in sample.items():
            values[name].append(float(value.detach()))
    expected = {name: sum(term_values) / len(term_values) for name, term_values in values.items()}
    objective = Objective(model, getattr(model, network_name), getattr(model, f"{network_name}_losses"), model.weights)
    actual = {name: float(value) for name, value in objective(batch).terms.items() if value.ndim == 0}
    assert actual == pytest.approx(expected, rel=1e-6, abs=1e-9)


def compute_l1(first, second):
    return (first - second).abs().mean()


def compute_bce(logits, labels):
    """Return the binary cross-entropy of each element."""
    return -labels * logits.sigmoid().log() - (1 - labels) * (-logits).sigmoid().log()


def compute_cross_entropy(logits, label):
    """Return the mean cross-entropy of (…, classes) logits for one class index."""
    return (logits.logsumexp(-1) - logits[..., label]).mean()


def compute_embedding(feature_map):
    pooled = feature_map[0].mean((1, 2))
    return pooled / pooled.norm()


def run_discriminator(model, image, seed, purpose, condition=None):
    """Run the projected discriminator on a single image."""
    if condition is not None:
        condition = torch.as_tensor(condition, dtype=image.dtype)[None]
    return model.discriminator(image[None], seed[None], purpose, condition)


def average_scores(output, compute_loss):
    """Average a loss over the levels, with equal weight for a level's patches and its image score."""
    level_losses = [
        (compute_loss(patch_scores).mean() + compute_loss(image_score).mean()) / 2
        for patch_scores, image_score in zip(output.patch_scores, output.image_scores, strict=True)
    ]
    return sum(level_losses) / len(level_losses)


def compute_hinge_terms(model, real, fake, seed, real_condition=None, fake_condition=None):
    """Return the terms of one real and one fake image, and the discriminator's output for each."""
    real_output = run_discriminator(model, real, seed, DISCRIMINATOR_PURPOSE, real_condition)
    fake_output = run_discriminator(model, fake, seed + 2**31, DISCRIMINATOR_PURPOSE, fake_condition)
    terms = {
        "real": average_scores(real_output, lambda scores: (1 - scores).clamp(min=0)),
        "fake": average_scores(fake_output, lambda scores: (1 + scores).clamp(min=0)),
    }
    return terms, real_output, fake_output


def test_retouch_gan_losses_match_the_formulas(attribute_batch):
    model = RetouchGAN(ATTRIBUTES, image_size=IMAGE_SIZE, width=4, depth=2, discriminator_width=4, head_width=8)
    model.double().eval()  # evaluation mode makes BatchNorm independent of the batch
    torch.nn.init.normal_(model.generator.to_image.from_attributes.weight, std=0.3)
    batch = model.prepare_batch(attribute_batch)
    generator_samples = []
    discriminator_samples = []
    for image, source, target, mix in zip(*batch, strict=True):
        (edited,) = model.generator(image[None], (target - source)[None])
        (reconstruction,) = model.generator(image[None], 0 * source[None])
        real_score, real_logits = model.discriminator(image[None])
        fake_score, fake_logits = model.discriminator(edited)
        interpolated = (1 - mix) * image + mix * edited
        (gradient,) = torch.autograd.grad(model.discriminator(interpolated)[0][0], interpolated)
        generator_samples.append(
            {
                "adversarial": -fake_score[0],
                "attribute": 10 * compute_bce(fake_logits, target).mean(),
                "reconstruction": 100 * compute_l1(reconstruction, image),
                "edit": 8 * compute_l1(edited, image),
            }
        )
        discriminator_samples.append(
            {
                "adversarial": fake_score[0] - real_score[0],
                "penalty": 10 * (gradient.norm() - 1) ** 2,
                "classification": compute_bce(real_logits, source).mean(),
            }
        )
    assert_terms(model, "generator", batch, generator_samples)
    assert_terms(model, "discriminator", batch, discriminator_samples)


def test_class_guided_gan_losses_match_the_formulas(episode_batch):
    sizes = {"image_size": IMAGE_SIZE, "width": 4, "depth": 2, "discriminator_width": 4, "discriminator_stages": 2}
    model = ClassGuidedGAN(CLASSES, class_weight=0.7, **sizes).double()
    batch = model.prepare_batch(episode_batch)

    def compute_features(images):
        return model.discriminator.features(images).mean((0, 2, 3))

    def score_patches(images, label):
        return model.discriminator.to_classes(model.discriminator.features(images).movedim(1, -1))[..., label]

    def classify_image(image, label):
        return compute_cross_entropy(model.discriminator.to_logits(compute_features(image)), label)

    generator_samples = []
    discriminator_samples = []
    for content, content_class, references, label, _ in zip(*batch, strict=True):
        (fake,) = model.generator(content[None], references[None])
        (reconstruction,) = model.generator(content[None], content[None, None])
        real = references[:1].clone().requires_grad_()
        (gradient,) = torch.autograd.grad(score_patches(real, label).mean(), real)
        fake_scores = score_patches(fake, label)
        generator_samples.append(
            {
                "adversarial": -(fake_scores.mean() + score_patches(reconstruction, content_class).mean()) / 2,
                "reconstruction": 0.1 * compute_l1(reconstruction, content),
                "features": compute_l1(compute_features(fake), compute_features(references))
                + compute_l1(compute_features(reconstruction), compute_features(content[None])),
                "class": 0.7 * classify_image(fake, label),
            }
        )
        discriminator_samples.append(
            {
                "real": (1 - score_patches(real, label)).clamp(min=0).mean(),
                "fake": (1 + fake_scores).clamp(min=0).mean(),
                "r1": 0.15625 * gradient.norm() ** 2,
                "classification": classify_image(real, label),
            }
        )
    assert_terms(model, "generator", batch, generator_samples)
    assert_terms(model, "discriminator", batch, discriminator_samples)


def test_palette_gan_losses_match_the_formulas(makeup_batch):
    sizes = {"image_size": IMAGE_SIZE, "width": 4, "blocks": 1, "discriminator_width": 4, "discriminator_depth": 2}
    model = PaletteGAN(cycle_weight=0, identity_weight=0, perceptual_weight=0, **sizes).double().eval()
    batch = model.prepare_batch(makeup_batch)

    def compute_background_change(output, image, regions):
        return (output - image)[0][:, regions[0].sum(0) == 0].abs().sum() / image.numel()

    generator_samples = []
    discriminator_samples = []
    for source, source_regions, reference, reference_regions in zip(*(field.split(1) for field in batch), strict=True):
        applied, removed = model.generator(source, reference)
        applied_scores = model.discriminator.made_up(applied)
        removed_scores = model.discriminator.bare(removed)
        reference_scores = model.discriminator.made_up(reference)
        source_scores = model.discriminator.bare(source)
        histogram = histogram_loss(applied, source_regions, reference, reference_regions)
        histogram += histogram_loss(removed, reference_regions, source, source_regions)
        generator_samples.append(
            {
                "adversarial": ((applied_scores - 1) ** 2 + (removed_scores - 1) ** 2).mean(),
                "lips": histogram[0],
                "shadow": histogram[1] + histogram[2],
                "skin": 0.1 * histogram[3],
                "background": 100 * compute_background_change(applied, source, source_regions)
                + 100 * compute_background_change(removed, reference, reference_regions),
            }
        )
        discriminator_samples.append(
            {
                "made_up": ((reference_scores - 1) ** 2 + applied_scores**2).mean() / 2,
                "bare": ((source_scores - 1) ** 2 + removed_scores**2).mean() / 2,
            }
        )
    assert_terms(model, "generator", batch, generator_samples)
    assert_terms(model, "discriminator", batch, discriminator_samples)


def test_brush_gan_losses_match_the_formulas(build_projected_model, attribute_batch):
    model = build_projected_model(BrushGAN, attributes=ATTRIBUTES, image_size=IMAGE_SIZE, depth=2)
    torch.nn.init.normal_(model.generator.unet.last.weight, std=0.3)  # some edited pixels then leave [−1, 1]
    torch.nn.init.normal_(model.discriminator.means, std=0.1)
    batch = prepare_projected_batch(model, attribute_batch)
    real_means, fake_means = 0.25 * model.discriminator.means
    generator_samples = []
    discriminator_samples = []
    for image, source, target, seed, stored_fake in zip(*batch, strict=True):
        is_changed = source != target
        requested = torch.cat([target > source, target < source])  # the additions, then the removals
        opposite = torch.cat([target < source, target > source])

        edited = model.generator(image[None], requested[None].double())[0]
        assert edited.abs().max() > 1
        output = run_discriminator(model, edited.clamp(-1, 1), seed, GENERATOR_PURPOSE, requested)
        real_mean = real_means[requested].sum(0)
        fake_mean = fake_means[requested].sum(0)
        generator_samples.append(
            {
                "adversarial": average_scores(output, torch.neg),
                "attribute": 1.4 * compute_bce(output.logits[:, 0], target).mean(0)[is_changed].sum(),
                "mean": 40 * (compute_embedding(output.feature_maps[-1]) - real_mean).dot(fake_mean - real_mean),
                "edit": 4 * compute_l1(edited, image),
            }
        )

        terms, real_output, fake_output = compute_hinge_terms(model, image, stored_fake, seed, opposite, requested)
        attribute_losses = compute_bce(real_output.logits[:, 0], source).mean(0)
        real_distance = torch.dist(real_means[opposite].sum(0), compute_embedding(real_output.feature_maps[-1]))
        fake_distance = torch.dist(fake_mean, compute_embedding(fake_output.feature_maps[-1]))
        terms["classification"] = attribute_losses.mean() + attribute_losses[is_changed].sum()
        terms["means"] = (real_distance**2 + fake_distance**2) / 2
        discriminator_samples.append(terms)
    assert_terms(model, "generator", batch, generator_samples)
    assert_terms(model, "discriminator", batch, discriminator_samples)


@pytest.mark.parametrize("warp", [False, True])
def test_collage_gan_losses_match_the_formulas(build_projected_model, episode_batch, warp):
    model = build_projected_model(CollageGAN, classes=CLASSES, image_size=IMAGE_SIZE, depth=2, warp=warp)
    torch.nn.init.normal_(model.generator.unet.last.weight, std=0.3)
    batch = prepare_projected_batch(model, episode_batch)
    generator_samples = []
    discriminator_samples = []
    for content, references, label, seed, stored_fake in zip(*batch, strict=True):
        condition = F.one_hot(label, len(CLASSES))
        reference_features = extract_features(model.features, references[None])
        content_features = extract_features(model.features, content[None, None])
        fake, composite = model.generator(content_features, reference_features)
        output = run_discriminator(model, fake[0].clamp(-1, 1), seed, GENERATOR_PURPOSE, condition)
        class_embedding = reference_features.embedding[0].mean(0)
        similarity = compute_embedding(output.feature_maps[-1]).dot(class_embedding / class_embedding.norm())
        cell_differences = (fake - composite).reshape(3, 16, 2, 16, 2).mean((2, 4))
        generator_samples.append(
            {
                "adversarial": average_scores(output, torch.neg),
                "class": 0.4 * compute_cross_entropy(output.logits, label),
                "likeness": 10 * (1 - similarity),
                "collage": 5 * cell_differences.abs().mean(),
            }
        )
        if warp:  # the probe's initial output is 0.5
            generator_samples[-1]["foreground"] = (content_features.foreground_mask - 0.5).square().mean()
        terms, real_output, _ = compute_hinge_terms(model, references[0], stored_fake, seed, condition, condition)
        discriminator_samples.append(terms | {"classification": compute_cross_entropy(real_output.logits, label)})
    assert_terms(model, "generator", batch, generator_samples)
    assert_terms(model, "discriminator", batch, discriminator_samples)


def test_glaze_gan_losses_match_the_formulas(build_projected_model, makeup_batch):
    model = build_projected_model(GlazeGAN, region_size=IMAGE_SIZE)
    torch.nn.init.normal_(model.generator.unet.last.weight, std=0.3)
    batch = prepare_projected_batch(model, makeup_batch)

    def predict_masks(face):
        logits = model.generator(face[None], model.features)[0]
        skin, shadow, lids, lips = logits.sigmoid()
        return logits, torch.stack([skin, skin * shadow, skin * shadow * lids, lips])

    def compute_segmentation_loss(logits, regions):
        lips, left_shadow, right_shadow, skin = regions.double()
        box_kernel = lips.new_ones(1, 1, 3, 3) / 9
        shadow = F.conv2d((left_shadow + right_shadow)[None], box_kernel, padding=1)[0].clamp(max=1)
        return (
            compute_bce(logits[0], skin) + compute_bce(logits[1], shadow) + 10 * compute_bce(logits[3], lips)
        ).mean()

    def compute_color_loss(fake, regions, reference, reference_regions):
        distances = [
            compute_l1(fake[:, mask].mean(1), reference[:, reference_mask].mean(1))
            for mask, reference_mask in zip(regions, reference_regions, strict=True)
            if mask.any() and reference_mask.any()
        ]
        return sum(distances) / 4

    def compute_vertical_seams(fake, face):
        change = fake - face
        edges = (face[..., 1:] - face[..., :-1]).abs().mean(0)
        return ((change[..., 1:] - change[..., :-1]).abs() * torch.exp(-edges / 0.05)).mean()

    generator_samples = []
    discriminator_samples = []
    for faces, regions, pair_seed, stored_fakes in zip(*batch, strict=True):
        for index, other_index in ((0, 1), (1, 0)):
            face = faces[index]
            reference = faces[other_index]
            seed = pair_seed + index * 2**30
            logits, masks = predict_masks(face)
            _, reference_masks = predict_masks(reference)
            fake = apply_color_transfer(face[None], masks[None], reference[None], reference_masks[None])[0]
            output = run_discriminator(model, fake, seed, GENERATOR_PURPOSE)
            generator_samples.append(
                {
                    "adversarial": 0.05 * average_scores(output, torch.neg),
                    "regions": compute_segmentation_loss(logits, regions[index]),
                    "colour": 6 * compute_color_loss(fake, regions[index], reference, regions[other_index]),
                    "seams": 100 * (compute_vertical_seams(fake, face) + compute_vertical_seams(fake.mT, face.mT)),
                }
            )
            terms, _, _ = compute_hinge_terms(model, face, stored_fakes[index], seed)
            discriminator_samples.append(terms)
    assert_terms(model, "generator", batch, generator_samples)
    assert_terms(model, "discriminator", batch, discriminator_samples)


def test_projected_cyclegan_losses_match_the_formulas(build_projected_model):
    model = build_projected_model(ProjectedCycleGAN, image_size=IMAGE_SIZE, blocks=1)
    seeds = torch.tensor([[7, 8], [9, 10]])
    batch = prepare_projected_batch(model, DomainBatch(*sample_pixels(2, 2), *seeds))
    to_a = model.generator["BtoA"]
    to_b = model.generator["AtoB"]
    generator_samples = []
    discriminator_samples = []
    for a, b, seed_a, seed_b, stored_fake_a, stored_fake_b in zip(*batch, strict=True):
        fake_a = to_a(b[None])
        fake_b = to_b(a[None])
        output_a = run_discriminator(model, fake_a[0], seed_a, GENERATOR_PURPOSE, [1, 0])
        output_b = run_discriminator(model, fake_b[0], seed_b, GENERATOR_PURPOSE, [0, 1])
        generator_samples.append(
            {
                "adversarial": (average_scores(output_a, torch.neg) + average_scores(output_b, torch.neg)) / 2,
                "cycle": 10 * (compute_l1(to_a(fake_b), a) + compute_l1(to_b(fake_a), b)),
                "identity": 5 * (compute_l1(to_a(a[None]), a) + compute_l1(to_b(b[None]), b)),
            }
        )
        for real, fake, seed, domain in ((a, stored_fake_a, seed_a, [1, 0]), (b, stored_fake_b, seed_b, [0, 1])):
            terms, _, _ = compute_hinge_terms(model, real, fake, seed, domain, domain)
            discriminator_samples.append({name: 0.5 * term for name, term in terms.items()})
    assert_terms(model, "generator", batch, generator_samples)
    assert_terms(model, "discriminator", batch, discriminator_samples)
