"""Loading networks with ImageNet weights, from the Hugging Face hub or a local file."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from networks.pretrained.weight_files import WeightsError, read_weights, summarize_error, verify_hub_file

HUB_FILES = ("model.safetensors", "pytorch_model.bin")  # in timm's order of preference
STATE_DICT_KEYS = ("state_dict_ema", "model_ema", "state_dict", "model")  # where timm looks in a training checkpoint


@contextmanager
def wrap_weight_loading(name: str, file: str | None) -> Iterator[None]:
    """Preserve the random state while a pretrained network loads, and convert any failure to a WeightsError.

    Args:
        name: The timm model's name.
        file: The local weights file, or None if the weights come from the hub.
    """
    if file is not None and not Path(file).is_file():
        raise WeightsError(f"The weights file {file} does not exist.")
    try:
        with torch.random.fork_rng(devices=[]):
            yield
    except WeightsError:
        raise
    except Exception as error:  # the hub client, safetensors and torch.load share no narrower base class
        cause = summarize_error(error)
        if file:
            raise WeightsError(f"{file} does not contain weights for {name}: {cause}") from error
        raise WeightsError(
            f"The weights of {name} could not be loaded: {cause}\n"
            f"On a node without network access, run `prepare` first on one that has access and shares $HF_HOME, "
            f"or pass a local copy of https://huggingface.co/timm/{name}/resolve/main/model.safetensors."
        ) from error


def load_pretrained(name: str, file: str | None = None, **options: Any) -> nn.Module:
    """Load a timm model, frozen and in evaluation mode.

    Args:
        name: The timm model's name.
        file: A local weights file. By default, the published weights are downloaded and verified.
        options: Passed to `timm.create_model`.

    Raises:
        WeightsError: If the weights are unavailable, corrupt or for another model.
    """
    import timm  # slow to import, and training rarely needs it

    with wrap_weight_loading(name, file):
        overlay = {"state_dict": read_state_dict(Path(file))} if file else None
        model = timm.create_model(name, pretrained=True, pretrained_cfg_overlay=overlay, **options)
        if file:
            del model.pretrained_cfg["state_dict"]  # a second copy of the weights
        elif hub_id := model.pretrained_cfg.get("hf_hub_id"):
            _verify_cached_weights(hub_id)
    return model.eval().requires_grad_(False)


def _verify_cached_weights(hub_id: str) -> None:
    """Verify the file in the Hugging Face cache that timm loads for `hub_id`, which is REPOSITORY[@REVISION]."""
    from huggingface_hub import try_to_load_from_cache

    repository, _, revision = hub_id.partition("@")
    for file_name in HUB_FILES:
        path = try_to_load_from_cache(repository, file_name, revision=revision or None)
        if isinstance(path, str):
            verify_hub_file(repository, Path(path))
            return


def read_state_dict(path: Path) -> dict[str, Tensor]:
    """Read a state dict from a weights file, or from a training checkpoint that has one under STATE_DICT_KEYS."""
    from timm.models import clean_state_dict

    stored = read_weights(path)
    return clean_state_dict(next((stored[key] for key in STATE_DICT_KEYS if stored.get(key)), stored))


def freeze_as_buffers(network: nn.Module, persistent: bool) -> None:
    """Convert all parameters to buffers, which no optimizer updates. Unless `persistent`, the state_dict is empty."""
    for layer in network.modules():
        if not persistent:
            for name, buffer in list(layer.named_buffers(recurse=False)):
                layer.register_buffer(name, buffer, persistent=False)
        for name, weight in list(layer.named_parameters(recurse=False)):
            delattr(layer, name)
            layer.register_buffer(name, weight.data, persistent=persistent)


class ImageNetInput(nn.Module):
    """Normalizes RGB images in [−1, 1] as ImageNet weights expect. `mean` and `std` refer to the range [0, 1]."""

    mean: Tensor
    std: Tensor

    def __init__(
        self, mean: tuple[float, ...] = (0.485, 0.456, 0.406), std: tuple[float, ...] = (0.229, 0.224, 0.225)
    ) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor(mean)[:, None, None], persistent=False)
        self.register_buffer("std", torch.tensor(std)[:, None, None], persistent=False)

    def forward(self, image: Tensor) -> Tensor:
        return ((image + 1) / 2 - self.mean) / self.std
