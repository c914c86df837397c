import hashlib
import os
import pickle
import shutil
from pathlib import Path

import pytest
import timm
import torch
import torchmetrics
from huggingface_hub import constants
from safetensors.torch import save_file
from support import save_legacy

from networks.pretrained.loading import load_pretrained
from networks.pretrained.vgg import VGGFeatures
from networks.pretrained.weight_files import PublishedFile, WeightsError, read_weights


class CodePayload:
    """Creates a directory when it is unpickled."""

    def __reduce__(self):
        return os.mkdir, ("executed",)


def corrupt_file(path):
    """Overwrite 4 KiB in the last third of the file with zeros."""
    with Path(path).open("r+b") as stream:
        stream.seek(-Path(path).stat().st_size // 3, os.SEEK_END)
        stream.write(bytes(4096))


@pytest.mark.parametrize("save", [torch.save, save_legacy])
def test_read_weights_returns_the_saved_tensors(save):
    layer = torch.nn.BatchNorm2d(3)
    expected = {"state": layer.state_dict(), "parameter": layer.weight, "view": torch.rand(4, 5).half().T[1:]}
    save(expected, "weights.pth")
    torch.testing.assert_close(read_weights(Path("weights.pth")), expected, rtol=0, atol=0)


def test_read_weights_opens_a_published_legacy_file():
    path = Path(torchmetrics.__file__).parent / "functional/image/lpips_models/alex.pth"
    assert read_weights(path)["lin0.model.1.weight"].shape == (1, 64, 1, 1)


@pytest.mark.parametrize("payload", [CodePayload(), torch.nn.ReLU()])
@pytest.mark.parametrize("save", [torch.save, save_legacy, lambda x, path: Path(path).write_bytes(pickle.dumps(x))])
def test_read_weights_runs_no_code(save, payload):
    save({"weight": payload}, "weights.pth")
    with pytest.raises(WeightsError, match=r"weights\.pth"):
        read_weights(Path("weights.pth"))
    assert not Path("executed").exists()


def test_read_weights_checks_the_crc():
    torch.save(torch.rand(10_000), "weights.pth")
    corrupt_file("weights.pth")
    with pytest.raises(WeightsError, match="CRC"):
        read_weights(Path("weights.pth"))


def test_published_file_is_downloaded_once_and_verified(monkeypatch):
    monkeypatch.setenv("TORCH_HOME", "torch")
    file = PublishedFile(Path("origin.pth").resolve().as_uri(), save_legacy(torch.rand(10_000), "origin.pth"))
    with pytest.raises(WeightsError, match="invalid hash"):
        file._replace(sha256="0" * 64).fetch_verified()
    path = file.fetch_verified()
    Path("origin.pth").unlink()
    assert file.fetch_verified() == path
    corrupt_file(path)
    with pytest.raises(WeightsError, match="corrupt"):
        file.fetch_verified()


def test_load_pretrained_reads_a_legacy_file():
    expected = timm.create_model("test_resnet").state_dict()
    save_legacy(expected, "resnet.pth")
    torch.testing.assert_close(load_pretrained("test_resnet", "resnet.pth").state_dict(), expected)


@pytest.fixture
def add_to_hub_cache(monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(Path("hub").resolve()))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)

    def add_weights(name, state_dict):
        root = Path(f"hub/models--timm--{name}").resolve()
        for directory in ("blobs", "refs", f"snapshots/{'0' * 40}"):
            (root / directory).mkdir(parents=True)
        (root / "refs/main").write_text("0" * 40)
        save_file(state_dict, "blob")
        blob = Path("blob").rename(root / "blobs" / hashlib.sha256(Path("blob").read_bytes()).hexdigest())
        link = root / "snapshots" / ("0" * 40) / "model.safetensors"
        link.symlink_to(blob)
        return link

    return add_weights


def test_load_pretrained_rejects_a_corrupt_hub_file(add_to_hub_cache):
    link = add_to_hub_cache("test_resnet.r160_in1k", timm.create_model("test_resnet").state_dict())
    load_pretrained("test_resnet.r160_in1k")
    corrupt_file(link)
    with pytest.raises(WeightsError, match="corrupt"):
        load_pretrained("test_resnet.r160_in1k")


def test_vgg_rejects_a_corrupt_hub_file_with_or_without_links(add_to_hub_cache, synthetic_root):
    link = add_to_hub_cache("vgg16.tv_in1k", read_weights(synthetic_root / "random-vgg.pth"))
    VGGFeatures()
    corrupt_file(link)
    with pytest.raises(WeightsError, match="corrupt"):
        VGGFeatures()
    Path(shutil.copy(link, "copy")).replace(link)
    with pytest.raises(WeightsError, match="expected 57b026918159"):
        VGGFeatures()
