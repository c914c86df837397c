"""Images of synthetic faces whose landmarks are known: each face is a disc of one exact color."""

import numpy as np
from PIL import Image, ImageDraw
from scipy import ndimage

SKIN = (220, 170, 140)


def _sample_arc(x, y, width, height, start, end, count):
    angles = np.radians(np.linspace(start, end, count))
    return np.column_stack([x + width * np.cos(angles), y + height * np.sin(angles)])


LANDMARKS = np.concatenate(
    [
        _sample_arc(0, 0, 1, 1, 180, 0, 17),
        *(_sample_arc(x, -0.35, 0.25, 0.1, 180, 360, 5) for x in (-0.45, 0.45)),
        _sample_arc(0, 0.05, 0, 0.25, 270, 450, 9),
        *(_sample_arc(x, -0.15, 0.18, 0.08, 180, 480, 6) for x in (-0.45, 0.45)),
        _sample_arc(0, 0.6, 0.35, 0.18, 180, 510, 12),
        _sample_arc(0, 0.6, 0.25, 0.03, 180, 495, 8),
    ]
)


def draw_portrait(size, *faces, seed=0):
    """Each face is (x, y, radius), on a noisy blue background."""
    image = Image.fromarray(
        np.random.default_rng(seed).integers((20, 40, 120), (50, 70, 150), (*size[::-1], 3), np.uint8)
    )
    for x, y, radius in faces:
        ImageDraw.Draw(image).circle((x, y), radius, SKIN)
    return image


class Detector:
    @staticmethod
    def detect_from_image(pixels):
        discs, _ = ndimage.label(np.abs(pixels - np.array(SKIN)).max(2) < 40)
        return [np.array([x.start, y.start, x.stop, y.stop, 0.9]) for y, x in ndimage.find_objects(discs)]


class Finder:
    face_detector = Detector

    @staticmethod
    def get_landmarks_from_image(_pixels, detected_faces):
        boxes = [np.reshape(box[:4], (2, 2)) for box in detected_faces]
        return [box.mean(0) + LANDMARKS * np.ptp(box[:, 0]) / 2 for box in boxes]
