"""Computing a batch's gradients without side effects, and comparing them between execution modes."""

import torch
from torch import Tensor

from datamodules.batches import Tensors
from lightning_modules.training.updater import NetworkUpdater

# Errors are relative to the norm of all gradients. Zero gradients have an error of 1, and another batch's a larger one.
TOLERANCE = 0.2
# Compiled bf16 rounds at other points than eager bf16, so its error against fp32 is another sample of similar noise.
CALIBRATION_FACTOR = 1.5
CALIBRATION_MARGIN = 0.05
# A tensor's norm counts as at least this fraction of the total: a bias before a norm layer has only rounding noise.
MIN_NORM_FRACTION = 0.1
PER_TENSOR_FACTOR = 2  # bf16 changes single tensors about twice as much as the total


class GradientMismatchError(Exception):
    """An execution mode's gradients differ grossly from the reference."""


def probe_gradients[Batch: Tensors](updater: NetworkUpdater[Batch], batch: Batch) -> list[Tensor]:
    """Return CPU copies of the gradients in the updater's current mode. The model's buffers are left unchanged."""
    with updater.preserve_buffers():
        updater.gradient_buffer.zero_()  # or a mode that writes nothing would pass with the previous gradients
        updater.backward(batch)
    return [gradient.to("cpu", copy=True) for gradient in updater.gradients]


def check_gradients(
    actual: list[Tensor], expected: list[Tensor], network_name: str, eager_bf16: list[Tensor] | None = None
) -> None:
    """Raise GradientMismatchError unless `actual` is close to `expected`, in total and in each tensor.

    Args:
        actual: The gradients under test.
        expected: The reference. With `eager_bf16`, these are the fp32 gradients.
        network_name: For the message.
        eager_bf16: If given, its own error against `expected` sets the tolerance, instead of TOLERANCE.
    """
    norms = torch.stack([gradient.norm() for gradient in expected])
    total_norm = norms.norm()
    norms = norms.clamp(min=MIN_NORM_FRACTION * total_norm)
    total_limit = TOLERANCE * total_norm
    limits = PER_TENSOR_FACTOR * TOLERANCE * norms
    calibration = ""
    if eager_bf16 is not None:
        eager_errors = _compute_errors(eager_bf16, expected)
        total_limit = CALIBRATION_FACTOR * eager_errors.norm() + CALIBRATION_MARGIN * total_norm
        limits = limits + CALIBRATION_FACTOR * eager_errors
        calibration = f" from fp32, and eager bf16's by {float(eager_errors.norm() / total_norm):.0%}"
    errors = _compute_errors(actual, expected)
    is_close = (errors <= limits).all() and errors.norm() <= total_limit  # false for NaN
    if not is_close:
        relative_error = float(errors.norm() / total_norm)
        raise GradientMismatchError(f"the {network_name}'s gradients differ by {relative_error:.0%}{calibration}")


def _compute_errors(actual: list[Tensor], expected: list[Tensor]) -> Tensor:
    return torch.stack([(first - second).norm() for first, second in zip(actual, expected, strict=True)])
