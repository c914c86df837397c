"""Inference with a few-shot translator."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated, ClassVar

import torch
from PIL import Image
from torch import Tensor

from datamodules.animal_faces import ShorterSide
from datamodules.images import Pixels
from lightning_modules.inference.compositing import Crop
from lightning_modules.inference.controls import Slider, Upload
from lightning_modules.inference.request import ImageInputs, IncompleteRequestError, Request
from lightning_modules.inference.task import EditFunction, ReferenceReader, Task, subtract_reconstruction_error
from lightning_modules.tasks.few_shot.evaluator import FewShotEvaluator
from lightning_modules.tasks.few_shot.model import FewShotModel

REFERENCE_BATCH_SIZE = 16
MAX_ATTENDED_REFERENCES = 32  # attention takes memory for each reference
BLEND_GROUP = "Blend with a second class"
WeightedTensor = tuple[float, Tensor]


@dataclass
class FewShotRequest(Request):
    """The class to translate into.

    Args:
        reference: Images or directories of the target class.
        second_reference: Images or directories of a second class, to blend with.
        blend: Blend weight of the second reference, from 0 to 1.
    """

    reference: Annotated[ImageInputs, Upload("Images of the target class", many=True)] = ()
    second_reference: Annotated[ImageInputs, Upload("Images of the second class", many=True, group=BLEND_GROUP)] = ()
    blend: Annotated[float, Slider("Blend weight", needs="second_reference")] = 0.5


class FewShotTask(Task[FewShotRequest]):
    """Translates into the class of the references. Blends and partial strengths interpolate the class codes."""

    evaluator = FewShotEvaluator
    request = FewShotRequest
    keeps_grayscale = True
    dynamic_axes: ClassVar = {"references": 1}
    model: FewShotModel

    def frame_image(self, image: Image.Image, as_in_training: bool) -> Pixels:
        if not as_in_training:
            return super().frame_image(image, as_in_training)
        decoder = ShorterSide(self.image_size)
        return decoder.center_crop(decoder.frame(image))

    def edit(self, request: FewShotRequest, read: ReferenceReader) -> EditFunction:
        if not request.reference:
            raise IncompleteRequestError("Set --reference to one or more images of the target class.")
        first_code = self.encode_references(read(request.reference))
        target_codes = [(1.0, first_code)]
        if request.second_reference:
            second_code = self.encode_references(read(request.second_reference))
            target_codes = [(1 - request.blend, first_code), (request.blend, second_code)]

        def edit_batch(images: Tensor, crops: list[Crop], strength: float) -> Tensor:
            codes = [(strength * weight, code.expand(len(images), *code.shape[1:])) for weight, code in target_codes]
            if strength == 1:
                return self.translate_to_mixture(images, codes)
            input_code = self.model.class_code(images[:, None])
            edited = self.translate_to_mixture(images, [(1 - strength, input_code), *codes])
            return subtract_reconstruction_error(
                images, edited, lambda: self.model.translate(images, input_code), strength
            )

        return edit_batch

    def encode_references(self, references: Tensor) -> Tensor:
        """Return the class code of (K, 3, H, W) `references`, with a batch size of 1."""
        batches = references.split(REFERENCE_BATCH_SIZE)
        return _sum_weighted((len(batch) / len(references), self.model.class_code(batch[None])) for batch in batches)

    def translate_to_mixture(self, images: Tensor, codes: list[WeightedTensor]) -> Tensor:
        """Translate (batch, 3, H, W) `images` into a weighted mixture of classes.

        The weights of `codes` sum to 1. Above a strength of 1, one of them is negative.
        """
        return self.model.translate(images, _sum_weighted(codes))

    def create_example_inputs(self) -> dict[str, Tensor]:
        return {"content": self.create_random_images(2), "references": self.create_random_images(2, 3)}

    def purpose(self) -> str:
        return "Translates an image into the class that a few reference images show, and preserves its pose."


class CrossFadingTask(FewShotTask):
    """Blends outputs instead of class codes, for a model whose codes cannot be averaged, as with attention."""

    def encode_references(self, references: Tensor) -> Tensor:
        count = min(len(references), MAX_ATTENDED_REFERENCES)
        indices = torch.linspace(0, len(references) - 1, count).round().long()
        return self.model.class_code(references[indices][None])

    def translate_to_mixture(self, images: Tensor, codes: list[WeightedTensor]) -> Tensor:
        return _sum_weighted((weight, self.model.translate(images, code)) for weight, code in codes).clamp(-1, 1)


def _sum_weighted(terms: Iterable[WeightedTensor]) -> Tensor:
    return torch.stack([weight * tensor.float() for weight, tensor in terms]).sum(0)
