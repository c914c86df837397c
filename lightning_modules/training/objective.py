"""Computing the weighted loss terms and the gradients of one network (generator or discriminator)."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple, Self

import torch
from torch import Tensor, nn

from datamodules.batches import Tensors, convert_batch
from datamodules.utils.errors import format_suggestion
from lightning_modules.errors import RunError

# What a model's loss functions return: scalar loss terms by name. With `GAN.generator_first`, the generator's may also
# hold fields of the batch, of shape (batch, ...).
Losses = dict[str, Tensor]


class LossOutput(NamedTuple):
    """A loss function's result, split by role.

    Attributes:
        terms: The scalar loss terms.
        auxiliary: Outputs of shape (batch, ...) for the other network's update, such as fake images.
    """

    terms: dict[str, Tensor]
    auxiliary: dict[str, Tensor]

    @classmethod
    def from_losses(cls, losses: Losses) -> Self:
        """Split a loss function's dictionary into its scalars and the rest."""
        terms = {name: tensor for name, tensor in losses.items() if tensor.ndim == 0}
        auxiliary = {name: tensor for name, tensor in losses.items() if tensor.ndim > 0}
        return cls(terms, auxiliary)


class ObjectiveOutput(NamedTuple):
    """The detached fields of a LossOutput, with weighted terms, and one gradient for each trainable parameter."""

    terms: dict[str, Tensor]
    auxiliary: dict[str, Tensor]
    gradients: tuple[Tensor, ...]


class Objective[Batch: Tensors](nn.Module):
    """Maps a batch to weighted loss terms and their gradients. Eager mode calls it, and compiled mode traces it."""

    def __init__(
        self,
        model: nn.Module,
        network: nn.Module,
        compute_losses: Callable[[Batch], Losses],
        weights: dict[str, float],
        bf16: bool = False,
    ) -> None:
        """Bind a loss function to the network that it trains.

        Args:
            model: The module that holds every tensor that `compute_losses` reads.
            network: The submodule of `model` to compute gradients for.
            compute_losses: The loss function. It gets the batch's images as floats in [−1, 1].
            weights: The weight of each loss term. The default is 1.
            bf16: Run the loss function under bfloat16 autocast.
        """
        super().__init__()
        self.model = model
        self.compute_losses = compute_losses
        self.weights = weights
        self.bf16 = bf16
        self._iterate_parameters = network.parameters  # storing `network` would register it a second time

    def get_trainable_parameters(self) -> list[nn.Parameter]:
        """Return the network's parameters that require a gradient, or raise RunError if there are none."""
        parameters = [parameter for parameter in self._iterate_parameters() if parameter.requires_grad]
        if not parameters:
            raise RunError("The generator or the discriminator has no parameter with requires_grad=True.")
        return parameters

    def forward(self, batch: Batch) -> ObjectiveOutput:
        parameters = self.get_trainable_parameters()
        device_type = parameters[0].device.type
        # Autocast's cached copies of the weights would outlive the optimizer steps within one training step.
        with torch.enable_grad(), torch.autocast(device_type, torch.bfloat16, self.bf16, cache_enabled=False):
            output = LossOutput.from_losses(self.compute_losses(convert_batch(batch, parameters[0].dtype)))
            terms = {name: self.weights.get(name, 1.0) * loss for name, loss in output.terms.items()}
            total_loss = torch.stack(list(terms.values())).sum()
        with torch.autocast(device_type, enabled=False):
            gradients = torch.autograd.grad(total_loss, parameters, materialize_grads=True)
        return ObjectiveOutput(_detach_tensors(terms), _detach_tensors(output.auxiliary), gradients)


def merge_loss_outputs(outputs: Sequence[LossOutput]) -> LossOutput:
    """Average the terms of several batches or micro-batches, and concatenate their auxiliary outputs."""
    if len(outputs) == 1:
        return outputs[0]
    terms = {name: torch.stack([each.terms[name] for each in outputs]).mean() for name in outputs[0].terms}
    auxiliary = {name: torch.cat([each.auxiliary[name] for each in outputs]) for name in outputs[0].auxiliary}
    return LossOutput(terms, auxiliary)


def check_loss_terms(model_name: str, outputs: Collection[LossOutput], weights: Mapping[str, float]) -> None:
    """Raise RunError if `outputs` have an auxiliary output left, or if `weights` names a term that none of them has."""
    non_scalar_names = [name for output in outputs for name in output.auxiliary]
    if non_scalar_names:
        raise RunError(f"The loss term {non_scalar_names[0]} of {model_name} is not a scalar. Return its mean.")
    term_names = [name for output in outputs for name in output.terms]
    unknown_names = [name for name in weights if name not in term_names]
    if unknown_names:
        suggestion = format_suggestion(unknown_names[0], term_names)
        raise RunError(f"{model_name}.weights has the key {unknown_names[0]}, which is not a loss term.{suggestion}")


def _detach_tensors(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name: tensor.detach() for name, tensor in tensors.items()}
