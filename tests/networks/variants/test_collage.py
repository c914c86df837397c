import pytest
import torch
from torch.nn import functional as F

from networks.variants.collage import (
    DESCRIPTOR_SIZE,
    EMBEDDING_SIZE,
    GRID_SIZE,
    ImageFeatures,
    WarpGenerator,
    build_collage,
    warp_best_reference,
)


@pytest.fixture
def references():
    return ImageFeatures(
        image=torch.rand(1, 3, 3, 32, 32),
        descriptors=F.normalize(torch.randn(1, 3, DESCRIPTOR_SIZE, GRID_SIZE, GRID_SIZE), dim=2),
        foreground_mask=torch.ones(1, 3, 1, GRID_SIZE, GRID_SIZE),
        embedding=torch.rand(1, 3, EMBEDDING_SIZE),
    )


def test_build_collage_recovers_a_mirrored_reference_from_its_descriptors(references):
    mirrored = ImageFeatures(*(field[:, 1:2].flip(-1) for field in references))
    content = mirrored._replace(image=torch.zeros_like(mirrored.image))
    torch.testing.assert_close(build_collage(content, references), mirrored.image[:, 0])


def test_image_features_round_trip_through_a_class_code(references):
    torch.testing.assert_close(ImageFeatures.from_class_code(references.to_class_code(), 32), references)


def test_warp_best_reference_selects_each_samples_reference_from_shared_ones(references):
    references = references._replace(embedding=torch.ones_like(references.embedding))
    expected = ImageFeatures(*(torch.cat([field[:, 2:], field[:, 1:2].flip(-1)]) for field in references))
    warped, _ = warp_best_reference(expected._replace(image=torch.zeros_like(expected.image)), references)
    torch.testing.assert_close(warped, expected.image[:, 0], atol=1e-3, rtol=0)


def test_warp_best_reference_avoids_an_atypical_reference(references):
    references = references._replace(
        descriptors=references.descriptors[:, :1].expand_as(references.descriptors),
        embedding=torch.eye(EMBEDDING_SIZE)[None, [0, 1, 1]],
        image=torch.tensor([0.0, 1, 1])[:, None, None, None].expand_as(references.image),
    )
    warped, _ = warp_best_reference(ImageFeatures(*(field[:, :1] for field in references)), references)
    torch.testing.assert_close(warped, torch.ones_like(warped))


def test_warp_best_reference_ignores_autocast(references):
    content = ImageFeatures(*(field[:, :1].roll(1, -1) for field in references))
    expected = warp_best_reference(content, references)
    with torch.autocast("cpu", torch.bfloat16):
        torch.testing.assert_close(warp_best_reference(content, references), expected, atol=0, rtol=0)


def test_warp_generator_changes_only_the_foreground_of_either_image(references):
    reference = ImageFeatures(*(field[:, :1] for field in references))
    content_mask, reference_mask = torch.zeros(2, 1, 1, 1, GRID_SIZE, GRID_SIZE)
    content_mask[..., :4] = 1
    reference_mask[..., -4:] = 1
    content = reference._replace(image=torch.zeros_like(reference.image), foreground_mask=content_mask)
    reference = reference._replace(image=torch.ones_like(reference.image), foreground_mask=reference_mask)
    generator = WarpGenerator(width=4, depth=2).requires_grad_(False)
    generator.foreground_probe.bias.zero_()
    generator.unet.last.weight.zero_()
    generator.unet.last.bias.copy_(torch.tensor([-0.25, 0, 0, 0]))
    translated, composite = generator(content, reference)
    columns = [3, 16, 28]  # in the content's foreground, in neither, and in the reference's
    assert translated[0, 0, 16, columns].tolist() == pytest.approx([0.75, 0, 0.75], abs=1e-4)
    assert composite[0, 0, 16, columns].tolist() == pytest.approx([1, 0, 1], abs=1e-4)


def test_warp_generator_covers_the_cells_that_only_the_probe_marks(references):
    descriptors = torch.zeros_like(references.descriptors[:, :1])
    descriptors[:, :, 0, :4] = 1  # the top rows have one descriptor, and the other rows another
    descriptors[:, :, 1, 4:] = 1
    image = torch.zeros_like(references.image[:, :1])
    content = ImageFeatures(image, descriptors, torch.zeros_like(descriptors[:, :, :1]), references.embedding[:, :1])
    generator = WarpGenerator(width=4, depth=2).requires_grad_(False)
    generator.foreground_probe.bias.zero_()
    generator.foreground_probe.weight[0, 0] = 1
    _, composite = generator(content, content._replace(image=image + 1))
    assert composite[0, 0, [3, 20], 16].tolist() == pytest.approx([1, 0], abs=1e-4)
