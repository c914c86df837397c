"""Following faces through the frames of a clip, so that the detector's noise does not make an edit flicker."""

from dataclasses import dataclass

import numpy as np

from datamodules.faces.detection import compute_face_size
from datamodules.faces.landmarks import BROWS, EYES, JAW, MOUTH, NOSE_BRIDGE, Points

# Distances are fractions of the face's size.
JITTER_DISTANCE = 0.025  # a facial feature that moves less than this is held still
MAX_MATCH_DISTANCE = 0.5  # between a face's centers in consecutive frames
MAX_MISSED_FRAMES = 3  # for which a face is still edited after its last detection
FEATURES = (JAW, *BROWS, slice(NOSE_BRIDGE, EYES[0].start), *EYES, MOUTH)


@dataclass
class _Track:
    landmarks: Points
    missed_frame_count: int = 0


class FaceTracker:
    """Matches each frame's faces to those of the previous frame, and smooths their landmarks."""

    def __init__(self) -> None:
        self._tracks: list[_Track] = []

    def update_tracks(self, faces: list[Points]) -> list[Points]:
        """Take the (68, 2) landmarks that were detected in the next frame, and return the smoothed ones.

        Returns:
            The faces in the order of their first appearance, including any that the detector just missed.
        """
        distances = sorted(
            (_compute_center_distance(track.landmarks, face), track_index, face_index)
            for track_index, track in enumerate(self._tracks)
            for face_index, face in enumerate(faces)
        )
        for track in self._tracks:
            track.missed_frame_count += 1
        unmatched_faces = dict(enumerate(faces))
        for distance, track_index, face_index in distances:
            track = self._tracks[track_index]
            if distance <= MAX_MATCH_DISTANCE and track.missed_frame_count and face_index in unmatched_faces:
                track.landmarks = _smooth_landmarks(track.landmarks, unmatched_faces.pop(face_index))
                track.missed_frame_count = 0
        # An unmatched face beside a missed one is a fast move or a cut, after which the old position is wrong.
        max_missed_frames = 0 if unmatched_faces else MAX_MISSED_FRAMES
        self._tracks = [track for track in self._tracks if track.missed_frame_count <= max_missed_frames]
        self._tracks += map(_Track, unmatched_faces.values())
        return [track.landmarks for track in self._tracks]


def _compute_center_distance(previous: Points, current: Points) -> float:
    return float(np.linalg.norm(current.mean(0) - previous.mean(0))) / compute_face_size(previous)


def _smooth_landmarks(previous: Points, detected: Points) -> Points:
    """Move each feature toward its detection. It lags by at most JITTER_DISTANCE, and by less the faster it moves."""
    threshold = (JITTER_DISTANCE * compute_face_size(previous)) ** 2
    smoothed = previous.copy()
    for feature in FEATURES:
        movement = detected[feature] - previous[feature]
        squared_distance = np.square(movement).sum(1).mean()
        if squared_distance > threshold:
            smoothed[feature] += (1 - threshold / squared_distance) * movement
    return smoothed
