import pytest
import torch

from datamodules.utils.devices import DeviceError, choose_device, require_kernels

CUDA_13 = ["sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_120", "compute_120"]
CUDA_12_6 = ["sm_50", "sm_60", "sm_70", "sm_75", "sm_80", "sm_86", "sm_90"]


@pytest.mark.parametrize(
    ("capability", "architectures"), [((7, 5), CUDA_13), ((8, 9), CUDA_13), ((13, 0), CUDA_13), ((6, 1), CUDA_12_6)]
)
def test_require_kernels_accepts_supported_gpu(capability, architectures):
    require_kernels(capability, architectures)


@pytest.mark.parametrize(
    ("capability", "architectures", "pip_arguments"),
    [
        ((7, 0), CUDA_13, r"'torch<2.15' torchvision --index-url \S+/cu126"),
        ((12, 0), CUDA_12_6, r"'torch<2.17' torchvision --index-url \S+/cu132"),
    ],
)
def test_require_kernels_names_compatible_build_for_unsupported_gpu(capability, architectures, pip_arguments):
    with pytest.raises(DeviceError, match=rf"pip install --force-reinstall {pip_arguments}$"):
        require_kernels(capability, architectures)


@pytest.mark.parametrize(("has_mps", "expected"), [(True, "mps"), (False, "cpu")])
def test_choose_device_falls_back_to_mps_and_then_cpu(has_mps, expected, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: has_mps)
    monkeypatch.setattr(torch, "empty", lambda *_, **__: None)
    assert choose_device().type == expected
