"""Operations that must not run in bf16."""

import torch
from torch import Tensor, nn


def to_full_precision(x: Tensor) -> Tensor:
    """Cast bf16 to fp32. An fp32 or fp64 tensor is returned unchanged."""
    return x.to(torch.promote_types(x.dtype, torch.float32))


class FullPrecisionTanh(nn.Module):
    """A generator's output activation. Near ±1, bf16 cannot resolve adjacent 8-bit levels."""

    def forward(self, x: Tensor) -> Tensor:
        return to_full_precision(x).tanh()
