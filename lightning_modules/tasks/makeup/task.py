"""Inference with a makeup transfer model."""

from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from datamodules.batches import to_model_range
from datamodules.faces.detection import FaceDetectorError, load_face_detector
from datamodules.faces.landmark_masks import draw_mask
from datamodules.faces.masks import get_makeup_regions
from lightning_modules.errors import RunError
from lightning_modules.inference.compositing import Crop, blur_maps
from lightning_modules.inference.controls import Checkbox, Controls, Slider, Upload
from lightning_modules.inference.request import ImageInputs, IncompleteRequestError, Request
from lightning_modules.inference.task import EditFunction, ReferenceReader, RequestOptions, Task
from lightning_modules.tasks.makeup.evaluator import MakeupEvaluator
from lightning_modules.tasks.makeup.model import MakeupModel

BLEND_GROUP = "Blend with a second reference"
REGION_GROUP = "Take lips, eyes or skin from other faces"
REMOVE_CONTROL = "remove_makeup"
BARE_REFERENCE_CONTROL = "bare_reference"
REFERENCE_FIELDS = ("reference", "second_reference", "skin", "eyes", "lips")  # regions are composited in this order


@dataclass
class MakeupRequest(Request):
    """The faces whose makeup to transfer.

    Args:
        reference: One face whose makeup to transfer.
        second_reference: A second face, to blend with.
        blend: Blend weight of the second reference, from 0 to 1.
        lips: A reference face for the lips only.
        eyes: A reference face for the eye shadow only.
        skin: A reference face for the skin tone only.
        remove_makeup: If true, remove makeup, toward a reference without makeup or the training set's average one.
    """

    reference: Annotated[ImageInputs, Upload("Makeup reference", unless=REMOVE_CONTROL)] = ()
    second_reference: Annotated[ImageInputs, Upload("Second reference", group=BLEND_GROUP, unless=REMOVE_CONTROL)] = ()
    blend: Annotated[float, Slider("Blend weight", needs="second_reference")] = 0.5
    lips: Annotated[ImageInputs, Upload("Lips from", group=REGION_GROUP, unless=REMOVE_CONTROL)] = ()
    eyes: Annotated[ImageInputs, Upload("Eyes from", group=REGION_GROUP)] = ()
    skin: Annotated[ImageInputs, Upload("Skin from", group=REGION_GROUP)] = ()
    remove_makeup: Annotated[bool, Checkbox("Remove makeup instead of transferring it")] = False


class MakeupTask(Task[MakeupRequest]):
    """Transfers or removes makeup. Each reference gives a full output, and masks from landmarks combine them."""

    evaluator = MakeupEvaluator
    request = MakeupRequest
    keeps_grayscale = True
    changes_shapes = False
    model: MakeupModel

    def edit(self, request: MakeupRequest, read: ReferenceReader) -> EditFunction:
        references = self._read_references(request, read)

        def edit_batch(images: Tensor, crops: list[Crop], strength: float) -> Tensor:
            if request.remove_makeup:
                edited = self.model.remove_makeup(images, references["reference"])
            else:
                outputs = {field: self.model(images, reference) for field, reference in references.items()}
                edited = self._combine_outputs(images, outputs, crops, request.blend)
            face_masks = torch.stack([self._create_face_mask(crop) for crop in crops]).to(images)
            return images.lerp(edited, strength * face_masks).clamp(-1, 1)

        return edit_batch

    def needs_landmarks(self, request: MakeupRequest) -> bool:
        return bool(request.lips or request.eyes or request.skin)

    def create_example_inputs(self) -> dict[str, Tensor]:
        return {"source": self.create_random_images(2), "reference": self.create_random_images(2).flip(0)}

    def purpose(self) -> str:
        return "Transfers the makeup of one face to another, or removes makeup."

    def create_controls(self) -> Controls:
        controls = super().create_controls()
        controls = {REMOVE_CONTROL: controls[REMOVE_CONTROL]} | controls  # it must precede the controls that it hides
        if "bare_face" not in self.preprocessing:
            controls[BARE_REFERENCE_CONTROL] = (Upload("A face without makeup", needs=REMOVE_CONTROL), None)
        try:
            load_face_detector(str(self.model.device))
        except FaceDetectorError:  # the regions' masks require landmarks
            return {
                name: (control, value) for name, (control, value) in controls.items() if control.group != REGION_GROUP
            }
        return controls

    def read_controls(self, values: dict[str, Any]) -> RequestOptions:
        return {"reference" if name == BARE_REFERENCE_CONTROL else name: value for name, value in values.items()}

    def _read_references(self, request: MakeupRequest, read: ReferenceReader) -> dict[str, Tensor]:
        """Return the (1, 3, H, W) reference of each field that is set, after checking their combination."""
        references = {field: read(getattr(request, field)) for field in REFERENCE_FIELDS if getattr(request, field)}
        for field, images in references.items():
            if len(images) > 1:
                raise RunError(f"--{field} must be one image, not {len(images)}. To blend two, use --second_reference.")
        if request.remove_makeup:
            if references.keys() - {"reference"}:
                raise RunError(
                    "--remove_makeup accepts no other image than --reference: a face without makeup, as the target."
                )
            if not references and "bare_face" in self.preprocessing:
                references["reference"] = to_model_range(self.preprocessing["bare_face"][None]).to(self.model.device)
        if not references or ("second_reference" in references and "reference" not in references):
            raise IncompleteRequestError(
                f"Set --reference to a face {'without' if request.remove_makeup else 'with'} makeup."
            )
        return references

    def _combine_outputs(self, images: Tensor, outputs: dict[str, Tensor], crops: list[Crop], blend: float) -> Tensor:
        """Blend the outputs of the two whole-face references, then composite each region's output over the result."""
        combined = outputs.pop("reference", images)
        if "second_reference" in outputs:
            combined = combined.lerp(outputs.pop("second_reference"), blend)
        if not outputs:
            return combined
        masks_by_crop = [self._create_region_masks(crop) for crop in crops]
        for region, output in outputs.items():
            combined = combined.lerp(output, torch.stack([masks[region] for masks in masks_by_crop]).to(images))
        return combined

    def _create_region_masks(self, crop: Crop) -> dict[str, Tensor]:
        """Return soft (1, H, W) masks of the lips, the eyes, and everything else as the skin."""
        assert crop.landmarks is not None
        labels = np.asarray(draw_mask(crop.landmarks, self.image_size))
        lips, left_shadow, right_shadow, _ = torch.from_numpy(get_makeup_regions(labels)).float()
        lips = blur_maps(self._dilate_mask(lips[None], 0.008), self.image_size / 200)
        eyes = blur_maps((left_shadow + right_shadow)[None], self.image_size / 80)
        return {"lips": lips, "eyes": eyes.clamp(max=1), "skin": (1 - lips - eyes).clamp(min=0)}

    def _create_face_mask(self, crop: Crop) -> Tensor:
        """Return a soft (1, H, W) mask that confines a composited edit to the face; all ones for an unaligned image."""
        if crop.frame is None or crop.landmarks is None:
            return torch.ones(1, self.image_size, self.image_size)
        face = torch.from_numpy(np.asarray(draw_mask(crop.landmarks, self.image_size)) > 0).float()[None]
        return blur_maps(self._dilate_mask(face, 0.06), self.image_size / 30)

    def _dilate_mask(self, mask: Tensor, radius_fraction: float) -> Tensor:
        radius = round(radius_fraction * self.image_size)
        return F.max_pool2d(mask, 2 * radius + 1, stride=1, padding=radius)
