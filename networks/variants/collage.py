"""CollageGAN's generators, which cover the foreground with pixels of the references and refine the result.

Images are matched on a grid of GRID_SIZE × GRID_SIZE cells.
"""

import math
from typing import NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from networks.layers.precision import to_full_precision
from networks.pretrained.efficientnet import FEATURE_CHANNELS, FrozenFeatures, compute_embedding
from networks.variants.unet import UNet
from networks.variants.warp import apply_warps, fit_warps, score_warps

GRID_SIZE = 16
BACKBONE_INPUT_SIZE = 8 * GRID_SIZE  # EfficientNet gets 8 pixels for each cell
DESCRIPTOR_SIZE = FEATURE_CHANNELS[1] + FEATURE_CHANNELS[2]
EMBEDDING_SIZE = FEATURE_CHANNELS[3]
CODE_SIZE = 64
PATCH_CELLS = 3  # a patch's height and width, in cells
INVERSE_TEMPERATURE = 100  # of the softmax over the patches' cosine similarities
NEIGHBORHOOD_WEIGHT = 0.7  # of the adjacent cells in a match's score, so that adjacent cells select adjacent patches
FOREGROUND_BONUS = 0.1  # added to the score of a patch in a reference's foreground
REFERENCE_SCORE_WEIGHT = 2.0  # of a reference's overall score, in the score of each of its patches
TYPICALITY_WEIGHT = 0.5  # of a reference's cosine similarity to the mean embedding, in the score of its warp
FOREGROUND_RAMP = (0.15, 0.35)  # the foreground probe's outputs at which its mask is 0 and 1


class ImageFeatures(NamedTuple):
    """Images and their EfficientNet features. Every field has the leading dimensions (batch, K)."""

    image: Tensor  # (batch, K, 3, H, W)
    descriptors: Tensor  # (batch, K, DESCRIPTOR_SIZE, GRID_SIZE, GRID_SIZE), L2-normalized over the channels
    foreground_mask: Tensor  # (batch, K, 1, GRID_SIZE, GRID_SIZE), from 0 on the background to 1
    embedding: Tensor  # (batch, K, EMBEDDING_SIZE), L2-normalized

    def to_class_code(self) -> Tensor:
        """Flatten and concatenate the fields into one (batch, K, length) tensor, as the few-shot task requires."""
        return torch.cat([field.flatten(self.embedding.ndim - 1) for field in self], -1)

    @classmethod
    def from_class_code(cls, class_code: Tensor, image_size: int) -> Self:
        """Invert `to_class_code`, for square images of `image_size` pixels."""
        shapes = [
            torch.Size([3, image_size, image_size]),
            torch.Size([DESCRIPTOR_SIZE, GRID_SIZE, GRID_SIZE]),
            torch.Size([1, GRID_SIZE, GRID_SIZE]),
            torch.Size([EMBEDDING_SIZE]),
        ]
        fields = class_code.split([shape.numel() for shape in shapes], -1)
        return cls(*(field.unflatten(-1, shape) for field, shape in zip(fields, shapes, strict=True)))


@torch.no_grad()
def extract_features(backbone: FrozenFeatures, images: Tensor) -> ImageFeatures:
    """Compute the features of (batch, K, 3, H, W) images with a `backbone` of four levels."""
    resized = _resize_square(images.flatten(0, 1), BACKBONE_INPUT_SIZE)
    _, stride_8, stride_16, stride_32 = map(to_full_precision, backbone(resized))
    fine = _compute_descriptors(stride_8)
    middle = _compute_descriptors(stride_16)
    coarse = _compute_descriptors(stride_32)
    descriptors = F.normalize(torch.cat([fine, middle], 1))
    foreground_mask = _estimate_foreground(stride_32, F.normalize(torch.cat([fine, middle, 0.7 * coarse], 1)))
    fields = (descriptors, foreground_mask, compute_embedding(stride_32))
    return ImageFeatures(images, *(field.to(images.dtype).unflatten(0, images.shape[:2]) for field in fields))


def _compute_descriptors(feature_map: Tensor) -> Tensor:
    # Without its spatial mean, a feature identifies the body part instead of the breed.
    centered = feature_map - feature_map.mean((2, 3), keepdim=True)
    return F.normalize(_resize_square(centered, GRID_SIZE))


def _estimate_foreground(last_feature_map: Tensor, descriptors: Tensor) -> Tensor:
    """Return a soft mask, (batch, 1, GRID_SIZE, GRID_SIZE).

    A class activation map marks the head, and three diffusion steps spread it to cells with similar descriptors.
    """
    activations = F.relu(last_feature_map)
    heatmap = (activations * activations.mean((2, 3), keepdim=True)).sum(1, keepdim=True)
    heatmap = _resize_square(heatmap, GRID_SIZE).flatten(2).sqrt()
    affinity = (12 * descriptors.flatten(2).mT @ descriptors.flatten(2)).softmax(1)
    heatmap = to_full_precision(heatmap @ affinity @ affinity @ affinity)
    heatmap = heatmap - heatmap.amin(2, keepdim=True)
    heatmap = (heatmap / (heatmap.amax(2, keepdim=True) + 1e-6)).unflatten(2, (GRID_SIZE, GRID_SIZE))
    # The threshold rises toward the corners.
    squared_offset = torch.linspace(-1, 1, GRID_SIZE, dtype=heatmap.dtype, device=heatmap.device).square()
    return ((heatmap - 0.2 - 0.3 * squared_offset * squared_offset[:, None]) / 0.25).clamp(0, 1)


@torch.no_grad()
def build_collage(content: ImageFeatures, references: ImageFeatures) -> Tensor:
    """Replace each cell of the content image with the most similar patch of the references or their mirror images.

    Args:
        content: The features of one image for each sample, so K = 1.
        references: The features of K images for each sample.

    Returns:
        The collage, (batch, 3, H, W).
    """
    images = _append_mirrored(references.image)
    descriptors = _append_mirrored(references.descriptors)
    foreground_masks = _append_mirrored(references.foreground_mask)
    return _blend_patches(images, _compute_patch_weights(content, descriptors, foreground_masks))


@torch.no_grad()
def warp_best_reference(content: ImageFeatures, references: ImageFeatures) -> tuple[Tensor, Tensor]:
    """Warp every reference and its mirror image onto the content image, and select the one that fits best.

    Args:
        content: The features of one image for each sample, so K = 1.
        references: The features of K images for each sample, or with a batch size of 1, for all samples.

    Returns:
        The warped reference, (batch, 3, H, W), and its foreground mask, (batch, 1, H, W), in full precision.
    """
    content = ImageFeatures(*map(to_full_precision, content))
    references = ImageFeatures(*map(to_full_precision, references))
    with torch.autocast(content.image.device.type, enabled=False):  # bf16 cannot resolve sub-pixel positions
        cosines = content.descriptors.flatten(3).mT @ _append_mirrored(references.descriptors).flatten(3)
        cell_weights = content.foreground_mask.flatten(2)[..., None]
        warps = fit_warps(cosines, cell_weights)
        typicality = F.cosine_similarity(references.embedding, references.embedding.mean(1, keepdim=True), 2)
        scores = score_warps(warps, cosines, cell_weights) + TYPICALITY_WEIGHT * typicality.repeat(1, 2)
        is_best = scores.argmax(1, keepdim=True) == torch.arange(scores.shape[1], device=scores.device)

        def select_best(candidates: Tensor) -> Tensor:
            return (is_best[:, None].to(scores.dtype) @ candidates.flatten(2)).reshape(-1, *candidates.shape[2:])

        warp = select_best(warps)
        image = select_best(_append_mirrored(references.image))
        mask = _resize_square(select_best(_append_mirrored(references.foreground_mask)), image.shape[-1])
        return apply_warps(image, warp, "border"), apply_warps(mask, warp, "zeros").clamp(0, 1)


def _append_mirrored(x: Tensor) -> Tensor:
    return torch.cat([x, x.flip(-1)], 1)


def _compute_patch_weights(content: ImageFeatures, descriptors: Tensor, foreground_masks: Tensor) -> Tensor:
    """Return each content cell's softmax over the references' patches, (batch, cells, references × cells)."""
    cosines = torch.einsum("bcij,bkcuv->bijkuv", content.descriptors[:, 0], descriptors)
    scores = to_full_precision(cosines).lerp(_average_neighborhoods(to_full_precision(cosines)), NEIGHBORHOOD_WEIGHT)
    scores = scores.flatten(4).flatten(1, 2) + FOREGROUND_BONUS * foreground_masks.flatten(2)[:, None]
    # A reference's overall score is the mean of its best matches over the content's foreground.
    content_mask = content.foreground_mask.flatten(1)[..., None]
    reference_scores = (scores.amax(3) * content_mask).sum(1) / (content_mask.sum(1) + 1e-6)
    scores = scores + REFERENCE_SCORE_WEIGHT * reference_scores[:, None, :, None]
    return (INVERSE_TEMPERATURE * scores).flatten(2).softmax(2)


def _average_neighborhoods(cosines: Tensor) -> Tensor:
    """Average each (content cell, reference cell) pair over the 3×3 offsets, applied to both cells at once."""
    x = F.pad(cosines, (1, 1, 1, 1, 0, 0, 1, 1, 1, 1))
    x = x[:, :-2, :, :, :-2] + x[:, 1:-1, :, :, 1:-1] + x[:, 2:, :, :, 2:]
    return (x[:, :, :-2, :, :, :-2] + x[:, :, 1:-1, :, :, 1:-1] + x[:, :, 2:, :, :, 2:]) / 9


def _blend_patches(images: Tensor, patch_weights: Tensor) -> Tensor:
    """Give each cell the weighted sum of the patches of `images`, and blend the overlaps with a Hann window."""
    image_size = images.shape[-1]
    stride = image_size // GRID_SIZE
    patch_size = PATCH_CELLS * image_size // GRID_SIZE
    patches = F.unfold(F.pad(images.flatten(0, 1), (stride,) * 4, "reflect"), patch_size, stride=stride)
    selected = to_full_precision(patch_weights @ patches.mT.reshape(images.shape[0], -1, 3 * patch_size**2))
    angles = torch.linspace(0, torch.pi, patch_size + 2, dtype=selected.dtype, device=selected.device)[1:-1]
    window = angles.sin().square()
    window = (window[:, None] * window).flatten().repeat(3)

    def sum_overlaps(columns: Tensor) -> Tensor:
        return F.fold(columns.mT, (image_size, image_size), patch_size, stride=stride, padding=stride)

    return sum_overlaps(selected * window) / sum_overlaps(window.expand(1, GRID_SIZE**2, -1))


def _resize_square(x: Tensor, size: int) -> Tensor:
    if x.shape[-1] == size:
        return x
    return F.interpolate(x, (size, size), mode="bilinear", antialias=x.shape[-1] > size)


def _scale_descriptors(content: ImageFeatures) -> Tensor:
    """Return the (batch, DESCRIPTOR_SIZE, GRID_SIZE, GRID_SIZE) descriptors, scaled to a mean square of 1."""
    return content.descriptors[:, 0] * math.sqrt(DESCRIPTOR_SIZE)


class CollageGenerator(nn.Module):
    """Pastes the collage over the foreground and refines it with a U-Net. Background pixels keep their values.

    Args:
        width: Channels of the U-Net's first layer.
        depth: Number of the U-Net's downsampling layers.
    """

    def __init__(self, width: int, depth: int) -> None:
        super().__init__()
        self.from_embedding = nn.Linear(EMBEDDING_SIZE, CODE_SIZE, bias=False)
        nn.init.normal_(self.from_embedding.weight)
        self.unet = UNet(3 + 3 + 1, 3 + 1, width, depth, CODE_SIZE, DESCRIPTOR_SIZE)

    def forward(self, content: ImageFeatures, references: ImageFeatures) -> tuple[Tensor, Tensor]:
        """Translate the content image to the class of the references.

        Args:
            content: The features of one image for each sample, so K = 1.
            references: The features of K images for each sample.

        Returns:
            The translation, which is not clamped to [−1, 1], and the composite of collage and background that it
            refines. Each is (batch, 3, H, W).
        """
        image = content.image[:, 0]
        collage, mask = self.build_overlay(content, references)
        composite = image.lerp(collage, mask)
        code = self.from_embedding(references.embedding.mean(1))
        shift, gain = self.unet(torch.cat([composite, image, mask], 1), code, _scale_descriptors(content)).split(3, 1)
        return composite + mask * (shift + gain * image), composite

    def build_overlay(self, content: ImageFeatures, references: ImageFeatures) -> tuple[Tensor, Tensor]:
        """Return the image to paste over the content image, (batch, 3, H, W), and its opacity, (batch, 1, H, W)."""
        mask = _resize_square(content.foreground_mask[:, 0], content.image.shape[-1])
        return build_collage(content, references), mask


class WarpGenerator(CollageGenerator):
    """Pastes one smoothly warped reference instead of patches, so that no part of a face repeats.

    It covers the foreground of both images. A linear probe extends the content's foreground: fitted to the masks of all
    training images, it also marks parts that one image's mask misses, such as ears.

    Args:
        width: Channels of the U-Net's first layer.
        depth: Number of the U-Net's downsampling layers.
    """

    def __init__(self, width: int, depth: int) -> None:
        super().__init__(width, depth)
        self.foreground_probe = nn.Conv2d(DESCRIPTOR_SIZE, 1, 1)
        nn.init.zeros_(self.foreground_probe.weight)
        nn.init.constant_(self.foreground_probe.get_parameter("bias"), 0.5)

    def predict_foreground(self, content: ImageFeatures) -> Tensor:
        """Regress the content's foreground mask from each cell's descriptor: (batch, 1, GRID_SIZE, GRID_SIZE)."""
        return to_full_precision(self.foreground_probe(_scale_descriptors(content)))

    def build_overlay(self, content: ImageFeatures, references: ImageFeatures) -> tuple[Tensor, Tensor]:
        warped, reference_mask = warp_best_reference(content, references)
        prediction = F.avg_pool2d(self.predict_foreground(content).detach(), 3, 1, 1, count_include_pad=False)
        low, high = FOREGROUND_RAMP
        content_mask = ((prediction - low) / (high - low)).clamp(0, 1).maximum(content.foreground_mask[:, 0])
        return warped, _resize_square(content_mask, warped.shape[-1]).maximum(reference_mask)
