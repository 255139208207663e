"""The small network that measures a tracked face's eyes, lips and head pose on every frame."""

from struct import Struct
from typing import NamedTuple

from emosense.firmware.kernels import ImagePyramid
from emosense.models import WEIGHTS_DIRECTORY
from emosense.models.detection.appearance import Thumbnail
from emosense.models.detection.geometry import Detection
from emosense.models.detection.input_specs import EYE_SPEC, FRAME_INPUT_SHAPE, FRAME_OUTPUT_UNITS, MOUTH_SPEC
from emosense.models.detection.litert_network import Int8Model

_unpack_outputs = Struct(f"{len(FRAME_OUTPUT_UNITS)}b").unpack


class FrameMeasurement(NamedTuple):
    """Left and right are the image's. Lengths are in face sizes, and angles in degrees."""

    left_closed_logit: float
    right_closed_logit: float
    left_aperture: float
    right_aperture: float
    lip_gap: float
    yaw: float
    pitch: float


class FrameNetwork:
    """Not thread-safe."""

    def __init__(self) -> None:
        self._model = Int8Model((WEIGHTS_DIRECTORY / "frame.tflite").read_bytes(), FRAME_INPUT_SHAPE)
        self._output_scales = [unit * self._model.scale for unit in FRAME_OUTPUT_UNITS]

    def measure_face(self, image: ImagePyramid, face: Detection, thumbnail: Thumbnail) -> FrameMeasurement:
        size, roll = face.rotated_box.size, face.rotated_box.roll
        (left_x, left_y), (right_x, right_y), _, mouth_left, mouth_right = face.landmarks
        mouth_x, mouth_y = (mouth_left[0] + mouth_right[0]) / 2, (mouth_left[1] + mouth_right[1]) / 2
        patches = (
            image.extract_patch((left_x, left_y, size, roll), EYE_SPEC),
            image.extract_patch((right_x, right_y, size, roll), EYE_SPEC),
            image.extract_patch((mouth_x, mouth_y, size, roll), MOUTH_SPEC),
            thumbnail,
        )
        outputs = _unpack_outputs(self._model.run_on_patch(b"".join(patches)))
        values = [float(outputs[index]) * scale for index, scale in enumerate(self._output_scales)]
        return tuple.__new__(FrameMeasurement, values)
