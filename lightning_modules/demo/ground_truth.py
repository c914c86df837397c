"""Running the demo's models on new synthetic images, for which the ground-truth translation can be rendered too."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from datamodules.animal_faces import ShorterSide
from datamodules.batches import to_model_range
from datamodules.celeba import FaceCrop
from datamodules.images import Pixels
from datamodules.makeup import FaceWithMask
from datamodules.synthetic.canvas import Canvas
from datamodules.synthetic.creatures import sample_pose
from datamodules.synthetic.faces import Face, Makeup
from datamodules.synthetic.layouts import get_unseen_species, sample_bare_face
from lightning_modules.beautygan import BeautyGAN
from lightning_modules.funit import FUNIT
from lightning_modules.stgan import STGAN

SEED = 100  # differs from every seed of the synthetic training data
SAMPLE_COUNT = 140
REFERENCE_COUNT = 5
CHANGE_THRESHOLD = 16  # in 8-bit levels; a pixel counts as changed if any channel differs by more


class DemoResult(NamedTuple):
    """A model's translations and their ground truth. Every field is (SAMPLE_COUNT, 3, H, W) in [−1, 1]."""

    inputs: Tensor
    outputs: Tensor
    targets: Tensor
    references: Tensor | None = None

    def compute_error(self, images: Tensor) -> float:
        """Compute the mean absolute error of `images`, in 8-bit levels, where `targets` differ from `inputs`."""
        should_change = (self.targets - self.inputs).abs().amax(1) * 127.5 > CHANGE_THRESHOLD
        return float((images - self.targets).abs().mean(1)[should_change].mean() * 127.5)


@torch.no_grad()
def edit_attributes(model: STGAN) -> DemoResult:
    """Invert one attribute of each synthetic face, or give it another hair color."""
    rng = np.random.default_rng(SEED)
    source_faces: list[Face] = []
    target_faces: list[Face] = []
    while len(source_faces) < SAMPLE_COUNT:
        face = Face.sample_random(rng)
        edited_face = face.with_attribute(model.labels[len(source_faces) % len(model.labels)])
        if edited_face != face:
            source_faces.append(face)
            target_faces.append(edited_face)
    source = _encode_attributes(source_faces, model.labels)
    target = _encode_attributes(target_faces, model.labels)
    preprocess = FaceCrop(model.hparams["image_size"]).frame
    inputs = _render_batch((face.draw() for face in source_faces), preprocess)
    targets = _render_batch((face.draw() for face in target_faces), preprocess)
    return DemoResult(inputs, model(inputs, target - source, source), targets)


@torch.no_grad()
def translate_species(model: FUNIT) -> DemoResult:
    """Translate each synthetic creature to another species, given REFERENCE_COUNT images. Both species are unseen."""
    rng = np.random.default_rng(SEED)
    species = get_unseen_species()
    decoder = ShorterSide(model.hparams["image_size"])

    def preprocess_image(image: Image.Image) -> Pixels:
        return decoder.center_crop(decoder.frame(image))

    index_pairs = [rng.choice(len(species), 2, replace=False) for _ in range(SAMPLE_COUNT)]
    poses = [sample_pose(rng) for _ in range(SAMPLE_COUNT)]
    input_canvases = (species[source].draw(pose) for (source, _), pose in zip(index_pairs, poses, strict=True))
    target_canvases = (species[target].draw(pose) for (_, target), pose in zip(index_pairs, poses, strict=True))
    inputs = _render_batch(input_canvases, preprocess_image)
    targets = _render_batch(target_canvases, preprocess_image)
    reference_sets = []
    for _, target in index_pairs:
        canvases = [species[target].draw(sample_pose(rng)) for _ in range(REFERENCE_COUNT)]
        reference_sets.append(_render_batch(canvases, preprocess_image))
    references = torch.stack(reference_sets)
    return DemoResult(inputs, model(inputs, references), targets, references[:, 0])


@torch.no_grad()
def transfer_makeup(model: BeautyGAN) -> DemoResult:
    """Give each synthetic face a reference's lipstick, eye shadow and skin tone, which the histogram loss matches."""
    rng = np.random.default_rng(SEED)
    source_faces = [sample_bare_face(rng) for _ in range(SAMPLE_COUNT)]
    reference_faces = [replace(sample_bare_face(rng), makeup=Makeup.sample_random(rng)) for _ in range(SAMPLE_COUNT)]
    target_faces = [
        replace(source, makeup=reference.makeup, skin=reference.skin)
        for source, reference in zip(source_faces, reference_faces, strict=True)
    ]
    preprocess = FaceWithMask(model.hparams["image_size"]).frame
    inputs = _render_batch((face.draw() for face in source_faces), preprocess)
    references = _render_batch((face.draw() for face in reference_faces), preprocess)
    targets = _render_batch((face.draw() for face in target_faces), preprocess)
    return DemoResult(inputs, model(inputs, references), targets, references)


def _encode_attributes(faces: list[Face], attribute_names: list[str]) -> Tensor:
    return torch.tensor([[name in face.attributes for name in attribute_names] for face in faces]).float()


def _render_batch(canvases: Iterable[Canvas], preprocess: Callable[[Image.Image], Pixels]) -> Tensor:
    return to_model_range(torch.from_numpy(np.stack([preprocess(canvas.render_image()) for canvas in canvases])))
