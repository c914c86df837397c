import os
from pathlib import Path

import numpy as np
import portraits
import pytest
import torch
from face_alignment.detection.sfd.net_s3fd import s3fd
from face_alignment.models import FAN
from real_faces import load_astronaut
from support import save_legacy

from datamodules.faces import detection
from datamodules.faces.detection import FaceDetectorError, find_faces


def test_find_faces_passes_device_downscales_input_and_restores_cudnn_benchmark(face_finder, monkeypatch):
    recorded = {}
    original_detect = portraits.Detector.detect_from_image

    # Both enable cudnn.benchmark, as face-alignment does.
    def load_detector(device):
        recorded["device"] = device
        torch.backends.cudnn.benchmark = True
        return portraits.Finder

    def detect_from_image(pixels):
        recorded["shape"] = pixels.shape
        torch.backends.cudnn.benchmark = True
        return original_detect(pixels)

    monkeypatch.setattr(detection, "_load_face_alignment", load_detector)
    monkeypatch.setattr(portraits.Detector, "detect_from_image", detect_from_image)
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", False)
    (points,) = find_faces(portraits.draw_portrait((2000, 1000), (1400, 400, 300)), "cuda:1")
    np.testing.assert_allclose(points, portraits.LANDMARKS * 300 + (1400, 400), atol=6)
    assert recorded == {"device": "cuda:1", "shape": (256, 512, 3)}
    assert not torch.backends.cudnn.benchmark


@pytest.fixture
def legacy_weights_directory(monkeypatch):
    """Random weights in the published files' format and cache paths. The detector fires only at its coarsest scale."""
    monkeypatch.setenv("TORCH_HOME", "torch")
    directory = Path("torch/hub/checkpoints")
    directory.mkdir(parents=True)
    detector_state = s3fd().state_dict()
    for name, tensor in detector_state.items():
        if "mbox" in name:
            tensor.zero_()
            if name.endswith("conf.bias"):
                tensor[-1] = 9 if name.startswith("conv7_2") else -9
    for constant, state in (("DETECTOR_WEIGHTS", detector_state), ("LANDMARK_WEIGHTS", FAN(4).state_dict())):
        file = getattr(detection, constant)
        sha256 = save_legacy(state, directory / file.name)
        monkeypatch.setattr(detection, constant, file._replace(sha256=sha256))
    detection.load_face_detector.cache_clear()
    yield directory
    detection.load_face_detector.cache_clear()


def test_find_faces_runs_face_alignment_on_verified_legacy_weights(legacy_weights_directory):
    image = load_astronaut().resize((64, 64))
    assert {points.shape for points in find_faces(image)} == {(68, 2)}

    detection.load_face_detector.cache_clear()
    with (legacy_weights_directory / detection.LANDMARK_WEIGHTS.name).open("r+b") as stream:
        stream.seek(-4096, os.SEEK_END)
        stream.write(b"\1" * 1024)
    with pytest.raises(FaceDetectorError, match=r"2DFAN4-11f355bf06\.pth\.tar is corrupt"):
        find_faces(image)
