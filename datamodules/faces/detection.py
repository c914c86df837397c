"""Detecting faces and their 68 landmarks with face-alignment."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np
import torch
from PIL import Image

from datamodules.faces.landmarks import Points
from datamodules.utils.errors import DataError
from datamodules.utils.extras import get_install_command
from networks.pretrained.weight_files import PublishedFile, WeightsError, read_weights, reserialize_weights

# Limits on the longer side. The detector does not downscale its input, and its time grows with the area.
MAX_DETECTION_SIZE = 512
MAX_LANDMARK_SIZE = 1280  # landmarks need more detail
MIN_DETECTION_SIZE = 32  # of the shorter side: the detector downsamples by 2 five times
WEIGHTS_URL = "https://www.adrianbulat.com/downloads/python-fan"
DETECTOR_WEIGHTS = PublishedFile(
    f"{WEIGHTS_URL}/s3fd-619a316812.pth", "619a31681264d3f7f7fc7a16a42cbbe8b23f31a256f75a366e5a1bcd59b33543"
)
LANDMARK_WEIGHTS = PublishedFile(
    f"{WEIGHTS_URL}/2DFAN4-11f355bf06.pth.tar", "11f355bf0693120222f5955ce3f9dc8fb5763ebb30a47d7906e509490d32e4aa"
)

_detector_lock = threading.Lock()


class FaceDetectorError(DataError):
    """face-alignment is not installed, or its weights cannot be loaded."""


@cache
def load_face_detector(device: str) -> Any:
    """Return face-alignment's `FaceAlignment` on `device`. It is loaded once per device.

    Raises:
        FaceDetectorError: If the package or its weights are unavailable.
    """
    try:
        with _preserve_cudnn_benchmark():
            return _load_face_alignment(device)
    except ImportError as error:
        raise FaceDetectorError(
            f"Face detection needs face-alignment ({error}).\nRun: {get_install_command('faces')}"
        ) from error
    except WeightsError as error:
        raise FaceDetectorError(f"face-alignment's weights could not be loaded. {error}") from error


def _load_face_alignment(device: str) -> Any:
    """Give face-alignment verified weights. Its own loaders check no hash, and cannot read the legacy format."""
    from face_alignment import FaceAlignment, LandmarksType
    from face_alignment.models import FAN

    class VerifiedFaceAlignment(FaceAlignment):  # type: ignore[misc]
        def _load_native(self, _name: str, module_count: int, device: str, dtype: torch.dtype) -> torch.nn.Module:
            network = FAN(module_count)
            network.load_state_dict(read_weights(LANDMARK_WEIGHTS.fetch_verified()))
            return network.to(device, dtype).eval()

    detector_options = {"path_to_detector": reserialize_weights(DETECTOR_WEIGHTS.fetch_verified())}
    return VerifiedFaceAlignment(
        LandmarksType.TWO_D, device=device, flip_input=False, face_detector_kwargs=detector_options, compile=False
    )


@contextmanager
def _preserve_cudnn_benchmark() -> Iterator[None]:
    """Restore `cudnn.benchmark`, which face-alignment enables for the whole process at every detection."""
    original_value = torch.backends.cudnn.benchmark
    try:
        yield
    finally:
        torch.backends.cudnn.benchmark = original_value


def find_faces(image: Image.Image, device: str = "cpu") -> list[Points]:
    """Detect the faces in an image. This is thread-safe.

    Args:
        image: An RGB image of any size.
        device: The device that runs the networks.

    Returns:
        Each face's landmarks, shape (68, 2), in the coordinates of `image`. The largest face is first.

    Raises:
        FaceDetectorError: If face-alignment or its weights are unavailable.
    """
    landmark_image = _limit_image_size(image, MAX_LANDMARK_SIZE)
    detection_image = _limit_image_size(landmark_image, MAX_DETECTION_SIZE)
    if min(detection_image.size) < MIN_DETECTION_SIZE:
        return []
    with _detector_lock, _preserve_cudnn_benchmark():
        detector = load_face_detector(device)
        detections = detector.face_detector.detect_from_image(np.array(detection_image))
        boxes = [np.asarray(box[:4]) * max(landmark_image.size) / max(detection_image.size) for box in detections]
        landmarks = detector.get_landmarks_from_image(np.asarray(landmark_image), boxes) if boxes else []
    scale = max(image.size) / max(landmark_image.size)
    faces = [(np.asarray(points, float) + 0.5) * scale for points in landmarks]
    return sorted(faces, key=compute_face_size, reverse=True)


def _limit_image_size(image: Image.Image, max_size: int) -> Image.Image:
    scale = min(1.0, max_size / max(image.size))
    return image.resize((max(1, round(image.width * scale)), max(1, round(image.height * scale))), reducing_gap=2)


def compute_face_size(points: Points) -> float:
    """Return the longer side of the bounding box of (n, 2) landmarks."""
    return float(np.ptp(points, axis=0).max())
