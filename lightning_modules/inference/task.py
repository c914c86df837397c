"""The base class of tasks: everything that a family of models shares beyond training."""

from collections.abc import Callable, Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor

from datamodules.images import Pixels
from lightning_modules.checkpointing.classes import get_class_name
from lightning_modules.errors import RunError
from lightning_modules.evaluation.evaluator import Evaluator
from lightning_modules.inference.compositing import Crop
from lightning_modules.inference.controls import Controls, Upload
from lightning_modules.inference.request import ImageInputs, Request, list_images
from lightning_modules.training.gan import GAN

# (images, their crops, strength) → edited images. Both tensors are (batch, 3, H, W) in [−1, 1].
EditFunction = Callable[[Tensor, list[Crop], float], Tensor]
# Loads reference images and frames them like inputs, as (references, 3, H, W) on the model's device.
ReferenceReader = Callable[[ImageInputs], Tensor]
RequestOptions = dict[str, Any]  # the keyword arguments of a Request, in which None selects the default


class Column(NamedTuple):
    """One column of `predict --grid`."""

    caption: str
    options: RequestOptions


class Task[TaskRequest: Request]:
    """Connects a family of models to evaluation, `predict`, the web page and ONNX export.

    A model names its task's class in its `task` attribute. The base class serves as it is for a model that maps an
    image to an image and takes no options.

    Attributes:
        evaluator: The evaluator's class, or None if the models cannot be scored.
        request: The request's class. Its fields are the options of `predict` and the controls of the web page.
        changes_shapes: Whether the model changes shapes, and not only colors.
        keeps_grayscale: Whether the output for a grayscale input is grayscale, unless a call asks otherwise.
        dynamic_axes: By ONNX input name, an axis besides the batch that may have any length.
        side_multiple: If set, the model accepts any height and width that are multiples of it, and an image keeps
            its aspect ratio.
    """

    evaluator: ClassVar[type[Evaluator[Any]] | None] = None
    request: ClassVar[type[Request]] = Request
    changes_shapes: ClassVar[bool] = True
    keeps_grayscale: ClassVar[bool] = False
    dynamic_axes: ClassVar[Mapping[str, int]] = {}
    side_multiple: ClassVar[int | None] = None

    def __init__(self, model: Any, preprocessing: dict[str, Any]) -> None:
        """Bind the task to `model`. `preprocessing` is its checkpoint's record of how training images were framed."""
        self.model = model
        self.preprocessing = preprocessing
        self.name = get_class_name(type(model))
        self.image_size = int(preprocessing.get("image_size") or model.hparams["image_size"])

    @property
    def resized_size(self) -> tuple[int, int]:
        """The width and height that a training image was resized to cover, before it was cropped."""
        height, width = self.preprocessing.get("crop_shape", (self.image_size, self.image_size))
        zoom = self.preprocessing.get("zoom", 1)
        return round(width * zoom), round(height * zoom)

    @classmethod
    def create_evaluator(cls, model: Any, data: Any, split: str, quick: bool) -> Evaluator[Any]:
        """Return the evaluator of `model` on a split of `data`. `quick` is for validation during `fit`."""
        assert cls.evaluator is not None
        return cls.evaluator(model, data, split, model.evaluation, quick)

    # Translation

    def parse_request(self, options: Mapping[str, Any]) -> TaskRequest:
        """Return the validated request. Options whose value is None are ignored.

        Raises:
            RunError: If the task has no such option, or a value is out of range.
        """
        known_names = [field.name for field in fields(self.request)]
        options = {name: value for name, value in options.items() if value is not None}
        unknown_names = [name for name in options if name not in known_names]
        if unknown_names:
            raise RunError(f"{self.name} has no option {unknown_names[0]}. Its options are: {', '.join(known_names)}.")
        return self.request(**options)  # type: ignore[return-value]

    def frame_image(self, image: Image.Image, as_in_training: bool) -> Pixels:
        """Crop and resize a whole image to the model's input, uint8 (image_size, image_size, 3).

        Args:
            image: An RGB image of any size.
            as_in_training: Use the training data's framing, if it differs from the central square.
        """
        return np.asarray(ImageOps.fit(image, (self.image_size, self.image_size), Image.Resampling.BILINEAR))

    def edit(self, request: TaskRequest, read: ReferenceReader) -> EditFunction:
        """Return the function that applies `request` to a batch. Work that all batches share is done here, once.

        Args:
            request: The validated options.
            read: Loads the request's reference images.

        Raises:
            IncompleteRequestError: If the request lacks a required option.
        """

        def edit_batch(images: Tensor, crops: list[Crop], strength: float) -> Tensor:
            return images.lerp(self.model(images).to(images), strength).clamp(-1, 1)

        return edit_batch

    def needs_landmarks(self, request: TaskRequest) -> bool:
        """Return whether the edit requires each crop's `landmarks`, even for an image that is not aligned."""
        return False

    def get_sample_options(self, options: RequestOptions, count: int) -> list[RequestOptions]:
        """Return `count` copies of `options` with different random seeds, for `predict --samples`."""
        raise RunError(f"--samples {count} does not apply to {self.name}, which has one output for each input.")

    def get_sweep_options(self, options: RequestOptions, fraction: float) -> RequestOptions:
        """Return the options at `fraction` of a sweep.

        The sweep varies `blend` if there is a second reference and no blend is set, and otherwise `strength`, from 0.
        """
        if options.get("second_reference") and options.get("blend") is None:
            return options | {"blend": fraction}
        return options | {"strength": fraction * self.parse_request(options).strength}

    def get_grid_columns(self, options: RequestOptions) -> list[Column]:
        """Return a grid column for each reference. A directory is one column if a reference may be several images."""
        references = options.get("reference")
        if not references:
            return [Column("result", options)]
        control = self.request.get_controls().get("reference")
        if not (isinstance(control, Upload) and control.many):
            references = list_images(references)
        return [Column(Path(str(reference)).stem, options | {"reference": reference}) for reference in references]

    # ONNX export

    def get_forward_function(self, direction: str | None = None) -> Callable[..., Tensor]:
        """Return the function to export. `direction` is valid only for a task that has several."""
        if direction:
            raise RunError(f"--direction {direction} does not apply to {self.name}, which has only one direction.")
        return self.model.forward

    def get_export_metadata(self, direction: str | None = None) -> dict[str, Any]:
        """Return what a user of the exported function must know, as values that JSON can hold."""
        metadata = {
            "model": self.name,
            "labels": self.model.labels,
            "image_size": self.image_size,
            "framing": self.preprocessing.get("framing"),
            "images": "float32 RGB, channels first, level / 127.5 - 1",
        }
        if self.side_multiple:
            squash = self.preprocessing.get("squash", False)
            width, height = self.resized_size
            metadata["scale"] = {"width": width, "height": height, "squash": squash, "multiple": self.side_multiple}
        return metadata

    def create_example_inputs(self) -> dict[str, Tensor]:
        """Return the arguments of the exported function at a batch size of 2, by their ONNX input names."""
        return {"image": self.create_random_images(2)}

    def create_random_images(self, *batch_shape: int) -> Tensor:
        """Return seeded uniform noise in [−1, 1], (*batch_shape, 3, image_size, image_size)."""
        generator = torch.Generator().manual_seed(len(batch_shape))
        return torch.rand(*batch_shape, 3, self.image_size, self.image_size, generator=generator) * 2 - 1

    # Web page

    def purpose(self) -> str:
        """Return the line under the page's title."""
        return "Translates an image."

    def create_controls(self) -> Controls:
        """Return the page's controls and their initial values, by name."""
        return {name: (control, getattr(self.request, name)) for name, control in self.request.get_controls().items()}

    def read_controls(self, values: dict[str, Any]) -> RequestOptions:
        """Convert the values of the visible controls to the request's options."""
        return values


def subtract_reconstruction_error(
    images: Tensor, edited: Tensor, reconstruct: Callable[[], Tensor], strength: float
) -> Tensor:
    """Remove the fraction 1 − `strength` of the model's reconstruction error, so that strength 0 returns the input.

    Args:
        images: The inputs, (batch, 3, H, W).
        edited: The model's outputs at `strength`.
        reconstruct: Returns the model's outputs when no change is requested. It is called only below a strength of 1.
        strength: The scale of the edit.
    """
    if strength >= 1:
        return edited
    return (edited + (1 - strength) * (images - reconstruct())).clamp(-1, 1)


def create_task(model: GAN[Any, Any], preprocessing: dict[str, Any]) -> Task[Any]:
    """Instantiate the task that `model` names, with its checkpoint's `preprocessing`.

    Raises:
        RunError: If the model names no task.
    """
    if model.task is None:
        raise RunError(
            f"{get_class_name(type(model))}.task is None, and inference requires a task. See docs/own-paper.md."
        )
    return model.task(model, preprocessing)
