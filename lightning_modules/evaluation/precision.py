"""The numeric settings under which all scores are computed."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch


@contextmanager
def use_fp32(device: torch.device) -> Iterator[None]:
    """Compute in fp32 without gradients, regardless of the global settings of the enclosing Lightning loop.

    Disables autocast on `device`, and TF32, whose rounding depends on the kernel and therefore on the batch size.
    Inference mode is replaced by `no_grad`, because a classifier may need to be trained inside the block.
    """
    previous_dtype = torch.get_default_dtype()
    previous_allow_tf32 = torch.backends.cudnn.allow_tf32
    previous_matmul_precision = torch.get_float32_matmul_precision()
    torch.set_default_dtype(torch.float32)
    torch.backends.cudnn.allow_tf32 = False
    torch.set_float32_matmul_precision("highest")
    try:
        with torch.inference_mode(False), torch.no_grad(), torch.autocast(device.type, enabled=False):
            yield
    finally:
        torch.set_default_dtype(previous_dtype)
        torch.backends.cudnn.allow_tf32 = previous_allow_tf32
        torch.set_float32_matmul_precision(previous_matmul_precision)
