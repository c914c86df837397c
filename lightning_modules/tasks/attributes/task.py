"""Inference with an attribute editor."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from datamodules.celeba import FaceCrop
from datamodules.images import Pixels
from datamodules.manifests.tables import normalize_attribute_name
from datamodules.utils.errors import format_suggestion
from lightning_modules.errors import RunError
from lightning_modules.inference.compositing import Crop
from lightning_modules.inference.controls import Controls, Slider
from lightning_modules.inference.request import AttributeNames, IncompleteRequestError, Request
from lightning_modules.inference.task import (
    Column,
    EditFunction,
    ReferenceReader,
    RequestOptions,
    Task,
    subtract_reconstruction_error,
)
from lightning_modules.tasks.attributes.conventions import EDIT_INTENSITY
from lightning_modules.tasks.attributes.evaluator import AttributeEvaluator
from lightning_modules.tasks.attributes.model import AttributeModel

MAX_SLIDER_STRENGTH = 1.5


@dataclass
class AttributeRequest(Request):
    """The attributes to change.

    Args:
        add: Names of the attributes to add.
        remove: Names of the attributes to remove.
    """

    add: AttributeNames = ()
    remove: AttributeNames = ()


class AttributeTask(Task[AttributeRequest]):
    """Adds and removes named attributes. The model predicts which attributes an input already has."""

    evaluator = AttributeEvaluator
    request = AttributeRequest
    keeps_grayscale = True
    model: AttributeModel

    def frame_image(self, image: Image.Image, as_in_training: bool) -> Pixels:
        return FaceCrop(self.image_size, self.preprocessing.get("crop", True)).frame(image)

    def edit(self, request: AttributeRequest, read: ReferenceReader) -> EditFunction:
        additions = self._resolve_attributes(request.add)
        removals = self._resolve_attributes(request.remove)
        if not additions and not removals:
            raise IncompleteRequestError(f"Set --add or --remove. This model edits: {', '.join(self.model.labels)}.")
        if overlap := additions.keys() & removals.keys():
            raise RunError(f"{self.model.labels[min(overlap)]} is in both --add and --remove. Keep only one.")
        max_amount = max((additions | removals).values())

        def edit_batch(images: Tensor, crops: list[Crop], strength: float) -> Tensor:
            source = self.model.predict_attributes(images)
            change = torch.zeros_like(source)
            for index, amount in additions.items():  # clear the predicted attributes that conflict with an addition
                conflicts = source.new_tensor(self.model.get_conflict_mask(index))
                change = change.minimum(-source * conflicts * min(1, amount * strength))
            if strength:  # the request overrides the prediction: adding an attribute implies that the face lacks it
                for index, amount in additions.items():
                    source[:, index] = 0
                    change[:, index] = amount * strength * EDIT_INTENSITY
                for index, amount in removals.items():
                    source[:, index] = 1
                    change[:, index] = -amount * strength * EDIT_INTENSITY
            edited = self.model(images, change, source)
            return subtract_reconstruction_error(
                images, edited, lambda: self.model(images, torch.zeros_like(change), source), strength * max_amount
            )

        return edit_batch

    def get_grid_columns(self, options: RequestOptions) -> list[Column]:
        """Return a grid column for each attribute to add or remove."""
        columns = [
            Column(f"{action} {self.model.labels[index]}", options | {"add": (), "remove": (), action: name})
            for action in ("add", "remove")
            for name in options.get(action) or ()
            for index in self._resolve_attributes(name)
        ]
        return columns or super().get_grid_columns(options)

    def create_example_inputs(self) -> dict[str, Tensor]:
        source = (torch.arange(2 * len(self.model.labels)).view(2, -1) % 3 == 0).float()
        inputs = {"image": self.create_random_images(2), "change": self.model.build_flip_change(source, 0)}
        if self.model.conditioning == "target":
            inputs["source"] = source
        return inputs

    def purpose(self) -> str:
        return "Changes the selected attributes, and preserves the rest of the image."

    def create_controls(self) -> Controls:
        controls: Controls = {}
        for index, label in enumerate(self.model.labels):
            hint = "Slide right to add, and left to remove." if index == 0 else None
            slider = Slider(label.replace("_", " "), -MAX_SLIDER_STRENGTH, MAX_SLIDER_STRENGTH, hint=hint)
            controls[f"attribute-{index}"] = (slider, 0)
        return controls

    def read_controls(self, values: dict[str, Any]) -> RequestOptions:
        amounts = dict(zip(self.model.labels, values.values(), strict=True))
        return {
            "add": {label: amount for label, amount in amounts.items() if amount > 0},
            "remove": {label: -amount for label, amount in amounts.items() if amount < 0},
        }

    def _resolve_attributes(self, names: AttributeNames) -> dict[int, float]:
        """Return the amount of each named attribute, by its index in the model's labels."""
        labels = self.model.labels
        index_by_name = {normalize_attribute_name(label): index for index, label in enumerate(labels)}
        if isinstance(names, str):
            names = [names]
        amounts = names if isinstance(names, Mapping) else dict.fromkeys(names, 1.0)
        for name in amounts:
            if normalize_attribute_name(name) not in index_by_name:
                suggestion = format_suggestion(name, labels)
                raise RunError(f"This model has no attribute {name}.{suggestion}\nIt edits: {', '.join(labels)}.")
        return {index_by_name[normalize_attribute_name(name)]: amount for name, amount in amounts.items()}
