import numpy as np
import pytest
from real_faces import load_astronaut

from datamodules.faces.alignment import FaceFrame
from datamodules.faces.detection import find_faces
from datamodules.faces.landmarks import MT_FRAMING

FACE_CENTER = (225, 120)


@pytest.mark.parametrize(("angle", "scale"), [(0, 1), (15, 1), (-12, 4)])
def test_face_frame_aligns_a_real_face_at_any_rotation_and_size(angle, scale, real_face_finder):
    image = load_astronaut().rotate(angle, center=FACE_CENTER).resize((512 * scale, 512 * scale))
    landmarks = min(find_faces(image), key=lambda points: abs(points.mean(0) / scale - FACE_CENTER).sum())
    aligned_image = FaceFrame(landmarks, MT_FRAMING).warp(image, 256)
    (aligned_landmarks,) = find_faces(aligned_image)
    eyes_and_mouth = (slice(36, 42), slice(42, 48), slice(48, 68))
    anchor_points = [aligned_landmarks[feature].mean(0) / 256 for feature in eyes_and_mouth]
    np.testing.assert_allclose(anchor_points, MT_FRAMING, atol=0.03)
