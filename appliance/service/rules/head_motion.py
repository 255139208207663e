"""Measures the amplitude of each face's recent head motion, for the threshold of a nod or a shake."""

from collections import deque

from emosense.appliance.pipeline.results import FaceResult, FrameResult
from emosense.models.classification.prediction import HeadPose

WINDOW_SECONDS = 1.5  # covers a whole gesture


class HeadMotionMeter:
    def __init__(self, gesture: str) -> None:
        self._angle_index = HeadPose._fields.index("pitch" if gesture == "nod" else "yaw")
        self._samples: deque[tuple[float, int, float]] = deque()  # timestamp, track id and angle

    def add_frame(self, result: FrameResult) -> None:
        samples, now = self._samples, result.timestamp
        while samples and not 0 <= now - samples[0][0] <= WINDOW_SECONDS:
            samples.popleft()
        for face in result.faces:
            if face.head_pose:
                samples.append((now, face.id, face.head_pose[self._angle_index]))

    def measure_amplitude(self, face: FaceResult) -> float:
        """Return the peak-to-peak angle over the last WINDOW_SECONDS, in degrees."""
        angles = [angle for _, track_id, angle in self._samples if track_id == face.id]
        return max(angles, default=0) - min(angles, default=0)
