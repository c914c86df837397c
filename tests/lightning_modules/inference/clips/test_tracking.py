import numpy as np
from portraits import LANDMARKS

from datamodules.faces.landmarks import EYES, MOUTH
from lightning_modules.inference.clips.tracking import MAX_MISSED_FRAMES, FaceTracker

FACE = LANDMARKS * 100 + 300  # 200 px wide


def test_face_tracker_holds_a_still_face_despite_noise():
    tracker = FaceTracker()
    noise = np.random.default_rng(0).normal(0, 1, (50, 68, 2))
    assert not np.ptp([tracker.update_tracks([FACE + each]) for each in noise], axis=0).any()


def test_face_tracker_follows_movement_with_a_bounded_lag():
    for speed, max_lag in ((0.5, 5), (25, 1)):
        tracker = FaceTracker()
        for offset in np.arange(40) * speed:
            (face,) = tracker.update_tracks([FACE + np.array([offset, 0])])
            assert np.abs(face - FACE - [offset, 0]).max() <= max_lag + 0.01


def test_face_tracker_follows_the_mouth_alone():
    tracker = FaceTracker()
    tracker.update_tracks([FACE])
    speaking = FACE + 1
    speaking[MOUTH, 1] += 20
    (face,) = tracker.update_tracks([speaking])
    np.testing.assert_allclose(face[MOUTH], speaking[MOUTH], atol=1.5)
    assert np.array_equal(face[EYES[0]], FACE[EYES[0]])


def test_face_tracker_matches_faces_and_bridges_missed_detections():
    tracker = FaceTracker()
    faces = [FACE, FACE + 400]
    tracker.update_tracks(faces)
    assert np.array_equal(tracker.update_tracks([FACE + 401, FACE + 1]), faces)
    face_counts = [len(tracker.update_tracks([FACE])) for _ in range(MAX_MISSED_FRAMES + 1)]
    assert face_counts == [2] * MAX_MISSED_FRAMES + [1]
    assert np.array_equal(tracker.update_tracks([FACE + 900]), [FACE + 900]), "a cut must end the previous track"
