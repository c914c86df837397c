"""The supported values of `trainer.precision`."""

import torch

from lightning_modules.errors import RunError

PRECISIONS = ("32-true", "bf16-mixed", "64-true")


def check_precision(precision: object) -> None:
    """Raise RunError unless `precision` is one of PRECISIONS."""
    if precision not in PRECISIONS:
        raise RunError(
            f"trainer.precision={precision} is not supported: gradient penalties underflow in fp16, "
            f"and small updates vanish in 16-bit weights.\nUse one of {', '.join(PRECISIONS)}."
        )


def has_native_bf16(device: torch.device) -> bool:
    """Return whether `device` is a CPU with AVX-512 bf16, or an NVIDIA GPU of the Ampere generation or later."""
    if device.type == "cpu":
        return torch.cpu._is_avx512_bf16_supported()
    return device.type == "cuda" and torch.cuda.get_device_capability(device) >= (8, 0)
