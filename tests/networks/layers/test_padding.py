import pytest
import torch
from torch.nn import functional as F

from networks.layers.padding import _pad_as_volume


@pytest.mark.parametrize("mode", ["reflect", "replicate"])
def test_pad_as_volume_matches_pytorch_and_stays_channels_last(mode):
    x = torch.randn(2, 3, 4, 5, dtype=torch.float64).to(memory_format=torch.channels_last).requires_grad_()
    padded = _pad_as_volume(x, 1, 2, mode)
    assert torch.equal(padded, F.pad(x, (2, 2, 1, 1), mode))
    assert padded.is_contiguous(memory_format=torch.channels_last)
    assert torch.autograd.gradgradcheck(lambda x: _pad_as_volume(x, 1, 2, mode), x, fast_mode=True)
