"""Anderson and McOwan 2006: one second of optical flow over 18 facial regions, compared in 36 pairs."""

from collections.abc import Sequence
from functools import cache

import numpy as np

from emosense.firmware.kernels import ImagePyramid
from emosense.models.classification.base import FloatClassifierModel, ModelRequirements, TrackState
from emosense.models.classification.labels import NEUTRAL
from emosense.models.classification.methods.classifiers import validate_array
from emosense.models.classification.methods.optical_flow import compute_optical_flow
from emosense.models.classification.model_file import Array, ModelFile
from emosense.models.detection.geometry import Detection

SAMPLE_FPS = 4
WINDOW_FRAMES = 4  # per prediction
WINDOW_SECONDS = WINDOW_FRAMES / SAMPLE_FPS
CROP_PIXELS, CROP_ZOOM = 48, 1.05
FIELD_CELLS = CROP_PIXELS // 2  # per side of a flow field
REGION_COUNT, PAIR_COUNT = 18, 36
MAX_FRAME_GAP_SECONDS = 1.5  # a longer gap between two frames resets the history
# A frame's input is the displacement since the window's start. Early frames have less weight, because the
# onset time varies.
FRAME_WEIGHTS = np.array([0.1, 0.2, 0.4, 1.0])
NOISE_FLOOR_PIXELS = 0.3  # the speed and direction of a much smaller displacement are noise
# The intervals are 0 because the model receives every frame, and subsamples them itself.
REQUIREMENTS = ModelRequirements(
    face_size=128, changing_interval_seconds=0, steady_interval_seconds=0, sequence_fps=SAMPLE_FPS
)


class FlowHistory:
    """The cumulative displacement field of one face at each sampled frame."""

    def __init__(self) -> None:
        self.timestamps: list[float] = []
        self.fields: list[Array] = []
        self._previous_crop = np.zeros(0, np.uint8)

    def is_sample_due(self, timestamp: float) -> bool:
        if not self.timestamps:
            return True
        return REQUIREMENTS.get_sample_index(timestamp) != REQUIREMENTS.get_sample_index(self.timestamps[-1])

    def add_frame(self, image: ImagePyramid, face: Detection, timestamp: float) -> None:
        crop = image.crop_box(face.rotated_box.scale_size(CROP_ZOOM), CROP_PIXELS)
        if self.timestamps and 0 < timestamp - self.timestamps[-1] <= MAX_FRAME_GAP_SECONDS:
            flow = compute_optical_flow(self._previous_crop, crop)
            field = flow.reshape(FIELD_CELLS, 2, FIELD_CELLS, 2).mean((1, 3))
            self.fields.append(self.fields[-1] + remove_rigid_motion(field))
        else:
            self.timestamps, self.fields = [], [np.zeros((FIELD_CELLS, FIELD_CELLS), np.complex64)]
        self.timestamps.append(timestamp)
        self._previous_crop = crop

    def drop_old_frames(self) -> None:
        del self.timestamps[: -WINDOW_FRAMES - 2], self.fields[: -WINDOW_FRAMES - 2]

    def sample_window(self, end_timestamp: float, duration_seconds: float = WINDOW_SECONDS) -> Array:
        """Return the displacement since the window's start, complex[WINDOW_FRAMES, rows, columns]."""
        timestamps = np.linspace(end_timestamp - duration_seconds, end_timestamp, WINDOW_FRAMES + 1)
        fractional_indices = np.interp(timestamps, self.timestamps, range(len(self.timestamps)))
        fields = [
            self.fields[int(index)] * (1 - index % 1) + self.fields[-int(-index // 1)] * (index % 1)
            for index in fractional_indices.tolist()
        ]
        return np.asarray(fields[1:] - fields[0])


@cache
def _build_rigid_basis() -> Array:
    """Return two orthonormal flattened complex fields: translation, and scaling or rotation."""
    coordinates = np.arange(FIELD_CELLS) - (FIELD_CELLS - 1) / 2
    radial = (coordinates + 1j * coordinates[:, None]).ravel()
    translation = np.full(FIELD_CELLS * FIELD_CELLS, 1 / FIELD_CELLS)
    return np.stack([translation, radial / np.linalg.norm(radial)]).astype(np.complex64)


def remove_rigid_motion(field: Array) -> Array:
    """Return `field` without its translation, scaling and rotation, which are alignment errors."""
    flattened, basis = field.ravel(), _build_rigid_basis()
    return np.asarray(flattened - basis.conj() @ flattened @ basis).reshape(FIELD_CELLS, FIELD_CELLS)


def compute_region_means(fields: Array, regions: Sequence[Sequence[int]]) -> Array:
    """Return complex[..., regions]. Each of `regions` is (left, top, width, height)."""
    return np.stack([fields[..., y : y + h, x : x + w].mean((-2, -1)) for x, y, w, h in regions], -1)


def compute_pair_features(means: Array, pairs: Array, use_ratio: bool) -> Array:
    """Return two values per pair of region `means`, in which global head motion cancels.

    They are the log speed ratio and the angle if `use_ratio`, and otherwise the x and y difference.
    """
    first, second = means[..., pairs[:, 0]], means[..., pairs[:, 1]]
    if not use_ratio:
        # The square root prevents large jaw displacements from dominating small brow displacements.
        difference = (first - second) / np.sqrt(np.abs(first - second) + NOISE_FLOOR_PIXELS)
        return np.concatenate([difference.real, difference.imag], -1)
    log_ratios = np.log((np.abs(first) + NOISE_FLOOR_PIXELS) / (np.abs(second) + NOISE_FLOOR_PIXELS))
    product = first * second.conj()
    angles = np.angle(product) * np.abs(product) / (np.abs(product) + NOISE_FLOOR_PIXELS**2) / 2
    return np.concatenate([log_ratios, angles], -1)


def compute_window_features(windows: Array, regions: Array, pairs: Array, use_ratio: bool) -> Array:
    """Return the 288 classifier inputs of each window."""
    means = compute_region_means(windows, regions.tolist())
    features = compute_pair_features(means, pairs, use_ratio) * FRAME_WEIGHTS[:, None]
    return np.asarray(features.reshape(*features.shape[:-2], -1))


class MotionModel(FloatClassifierModel):
    """`neutral` is the reject class: its bias includes the margin by which another label must exceed it."""

    requirements = REQUIREMENTS

    def __init__(self, file: ModelFile) -> None:
        super().__init__(file)
        self._regions = validate_array(file.arrays["regions"], REGION_COUNT, 4).astype(int)
        self._pairs = validate_array(file.arrays["pairs"], PAIR_COUNT, 2).astype(int)
        corners, extents = self._regions[:, :2], self._regions[:, 2:]
        if corners.min() < 0 or extents.min() < 1 or (corners + extents).max() > FIELD_CELLS:
            raise ValueError(
                f"regions must be non-empty and inside the {FIELD_CELLS}x{FIELD_CELLS} flow field"
            )
        if NEUTRAL not in self.labels:
            raise ValueError(f"labels must include {NEUTRAL!r}, got {self.labels}")
        self._use_ratio = file.meta["relation"] == "ratio"

    def predict_scores(
        self, image: ImagePyramid, face: Detection, timestamp: float, track_state: TrackState
    ) -> list[float]:
        if track_state.get("model") is not self:
            track_state.update(model=self, history=FlowHistory())
        if (history := track_state["history"]).is_sample_due(timestamp):
            history.add_frame(image, face, timestamp)
            history.drop_old_frames()
            window = history.sample_window(timestamp)
            features = compute_window_features(window, self._regions, self._pairs, self._use_ratio)
            track_state["scores"] = self.classifier.predict_scores(features)
        return list(track_state["scores"])
