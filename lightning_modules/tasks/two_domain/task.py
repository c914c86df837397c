"""Inference with a two-domain translator."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any

import torch
from torch import Tensor

from datamodules.two_domains import UnfairK
from lightning_modules.errors import RunError
from lightning_modules.evaluation.evaluator import Evaluator
from lightning_modules.inference.compositing import Crop
from lightning_modules.inference.controls import Choice, Controls, Slider, Upload
from lightning_modules.inference.request import ImageInputs, Request, list_images
from lightning_modules.inference.task import EditFunction, ReferenceReader, RequestOptions, Task
from lightning_modules.tasks.two_domain.evaluator import StyledEvaluator, TwoDomainEvaluator
from lightning_modules.tasks.two_domain.model import DIRECTIONS, Direction, TwoDomainModel
from lightning_modules.tasks.two_domain.unfair import UnfairEvaluator

MAX_STYLE_SEED = 999


@dataclass
class TwoDomainRequest(Request):
    """The direction of the translation.

    Args:
        direction: AtoB (the default) or BtoA.
    """

    direction: Annotated[Direction, Choice("Direction", DIRECTIONS)] = "AtoB"


@dataclass
class StyledRequest(TwoDomainRequest):
    """The direction and style of the translation.

    Args:
        reference: Images or directories of the target domain, whose mean style is used.
        seed: Seed of the random style, which is used if there is no reference.
    """

    reference: Annotated[ImageInputs, Upload("Style references (optional)", many=True)] = ()
    seed: Annotated[int, Slider("Random style", 0, MAX_STYLE_SEED, step=1, unless="reference")] = 0


class TwoDomainTask(Task[Any]):
    """Translates a whole image of any size from one domain to the other."""

    evaluator = TwoDomainEvaluator
    request = TwoDomainRequest
    keeps_grayscale = True
    side_multiple = 4
    model: TwoDomainModel

    @classmethod
    def create_evaluator(cls, model: Any, data: Any, split: str, quick: bool) -> Evaluator[Any]:
        """Return the task's evaluator, or FUNIT's protocol for the test of one of its Unfair-K baselines."""
        if not isinstance(data, UnfairK) or split != "test":
            return super().create_evaluator(model, data, split, quick)
        if model.labels != data.domain_names:
            raise RunError(
                f"data.target_class is {data.target_class}, but the model translates into {model.labels[1]}. "
                f"Use --data.target_class {model.labels[1]}."
            )
        return UnfairEvaluator({data.target_class: model}, data.class_data, model.evaluation)

    def edit(self, request: Any, read: ReferenceReader) -> EditFunction:
        translate = self.get_forward_function(request.direction)
        style = self.compute_style(request, read)

        def edit_batch(images: Tensor, crops: list[Crop], strength: float) -> Tensor:
            outputs = translate(images, None if style is None else style.expand(len(images), -1))
            return images.lerp(outputs.to(images), strength).clamp(-1, 1)

        return edit_batch

    def compute_style(self, request: Any, read: ReferenceReader) -> Tensor | None:
        """Return the request's (1, style_size) style code, or None if the model has no styles."""
        return None

    def get_forward_function(self, direction: str | None = None) -> Callable[..., Tensor]:
        for available in self.model.directions:
            if direction in (None, available):
                return partial(self.model.forward, direction=available)
        raise RunError(f"This model has no direction {direction}. It has: {', '.join(self.model.directions)}.")

    def get_export_metadata(self, direction: str | None = None) -> dict[str, Any]:
        direction = direction or self.model.directions[0]
        source, target = self.model.labels if direction == DIRECTIONS[0] else reversed(self.model.labels)
        direction_metadata = {"direction": direction, "source_domain": source, "target_domain": target}
        return super().get_export_metadata(direction) | direction_metadata

    def purpose(self) -> str:
        return f"Translates an image from {', or from '.join(label for label, _ in self._get_direction_choices())}."

    def create_controls(self) -> Controls:
        controls = super().create_controls()
        if len(self.model.directions) == 1:
            del controls["direction"]
        else:
            controls["direction"] = (Choice("Direction", self._get_direction_choices()), DIRECTIONS[0])
        return controls

    def _get_direction_choices(self) -> tuple[tuple[str, str], ...]:
        """Return a (label on the page, value in a request) pair for each of the model's directions."""
        name_a, name_b = (label.replace("_", " ") for label in self.model.labels)
        return tuple(zip((f"{name_a} to {name_b}", f"{name_b} to {name_a}"), self.model.directions, strict=False))


class StyledTask(TwoDomainTask):
    """The task of a model that has many translations of one image, selected by a style code."""

    evaluator = StyledEvaluator
    request = StyledRequest

    def compute_style(self, request: StyledRequest, read: ReferenceReader) -> Tensor | None:
        if not request.reference:
            return self.model.sample_style(torch.tensor([int(request.seed)], device=self.model.device))
        styles = [self.model.encode_style(read(image), request.direction) for image in list_images(request.reference)]
        return torch.stack(styles).mean(0)

    def get_sample_options(self, options: RequestOptions, count: int) -> list[RequestOptions]:
        request = self.parse_request(options)
        if request.reference:
            raise RunError("A reference determines the style, so set either --reference or --samples.")
        if request.seed + count > MAX_STYLE_SEED + 1:
            raise RunError(f"--seed {request.seed} plus --samples {count} must be at most {MAX_STYLE_SEED + 1:,}.")
        return [options | {"seed": request.seed + offset} for offset in range(count)]

    def create_example_inputs(self) -> dict[str, Tensor]:
        style = torch.linspace(-1, 1, 2 * self.model.style_size).view(2, -1)
        return super().create_example_inputs() | {"style": style}
