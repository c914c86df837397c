"""Device selection, with a check that the installed PyTorch supports the GPU."""

import re

import torch

from datamodules.utils.errors import summarize_error

# Turing. The CUDA 12.6 builds support GPUs back to Maxwell, and end with PyTorch 2.14.
MIN_CUDA_13_CAPABILITY = (7, 5)


class DeviceError(RuntimeError):
    """A device that is absent, or that the installed PyTorch does not support."""


def choose_device(name: str | None = None) -> torch.device:
    """Return the device called `name`, after checking that it is usable.

    Args:
        name: A PyTorch device string. By default, the first available of "cuda", "mps" and "cpu".

    Raises:
        DeviceError: If the device does not exist, or PyTorch has no kernels for it.
    """
    name = name or _get_default_device_name()
    try:
        device = torch.device(name)
        # Querying the capability creates no CUDA context, which every rank would otherwise leave on GPU 0.
        capability = torch.cuda.get_device_capability(device) if device.type == "cuda" else None
        if capability is None:
            torch.empty(0, device=device)
    except (RuntimeError, AssertionError) as error:  # a build without CUDA raises AssertionError
        raise DeviceError(f"The device {name} cannot be used: {summarize_error(error)}") from error
    if capability and torch.version.cuda:  # None on ROCm
        require_kernels(capability, torch.cuda.get_arch_list())
    return device


def _get_default_device_name() -> str:
    if torch.cuda.is_available():
        return "cuda"
    return "mps" if torch.backends.mps.is_available() else "cpu"


def require_kernels(capability: tuple[int, int], architectures: list[str]) -> None:
    """Check that a PyTorch build has kernels for a GPU.

    Machine code (sm_86) runs on later GPUs of the same major version, and PTX (compute_90) on all later GPUs.

    Args:
        capability: The GPU's compute capability, as (major, minor).
        architectures: The build's targets, from `torch.cuda.get_arch_list`.

    Raises:
        DeviceError: If no target is compatible. The message has the command that installs a compatible build.
    """
    for code_type, major, minor in re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(architectures)):
        if (int(major), int(minor)) <= capability and (code_type == "compute" or int(major) == capability[0]):
            return
    if capability < MIN_CUDA_13_CAPABILITY:
        requirement = "torch<2.15"
        build = "cu126"
    else:
        requirement = "torch<2.17"
        build = "cu132"
    raise DeviceError(
        f"The installed PyTorch has no kernels for this GPU (compute capability {capability[0]}.{capability[1]}).\n"
        f"Run: pip install --force-reinstall '{requirement}' torchvision "
        f"--index-url https://download.pytorch.org/whl/{build}"
    )
