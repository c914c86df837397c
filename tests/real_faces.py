"""A face finder for real photographs, on dlib's landmark model, with the interface of face-alignment."""

from pathlib import Path

import dlib
import numpy as np
from PIL import Image
from skimage import data

LANDMARK_MODEL = Path("/usr/share/dlib/shape_predictor_68_face_landmarks.dat")


def load_astronaut():
    """Return scikit-image's portrait of Eileen Collins (NASA, public domain), 512 × 512."""
    return Image.fromarray(data.astronaut())


class DlibFinder:
    def __init__(self):
        self.face_detector = self
        self._detect = dlib.get_frontal_face_detector()
        self._predict = dlib.shape_predictor(str(LANDMARK_MODEL))

    def detect_from_image(self, pixels):
        detections = zip(*self._detect.run(pixels, 1)[:2], strict=True)
        return [np.array([x.left(), x.top(), x.right(), x.bottom()]) for x, score in detections if score > 0.5]

    def get_landmarks_from_image(self, pixels, boxes):
        shapes = (self._predict(np.array(pixels), dlib.rectangle(*map(round, box))) for box in boxes)
        return [np.array([(point.x, point.y) for point in shape.parts()]) for shape in shapes]
