"""A small network that classifies a window as face or background, and regresses its geometry."""

import math
from copy import replace
from struct import Struct

from emosense.firmware.kernels import ImagePyramid
from emosense.models import WEIGHTS_DIRECTORY
from emosense.models.detection.geometry import Detection, Point, RotatedBox
from emosense.models.detection.input_specs import InputSpec
from emosense.models.detection.litert_network import Int8Model

VERIFIER_INPUT_SPEC = InputSpec(side=32, zoom=1.25, margin=5)
# Output 0 is the face logit. The others are in the window's coordinate frame, times REGRESSION_GAIN:
# the centre (1, 2), log size (3), roll (4), five landmarks (5 to 14) and half the yaw (15).
OUTPUT_COUNT = 16
REGRESSION_GAIN = 12.0
MAX_LOGIT = 8.0
_unpack_outputs = Struct(f"{OUTPUT_COUNT}b").unpack


class Verifier:
    def __init__(self, tflite: bytes) -> None:
        self._network = Int8Model(tflite, (VERIFIER_INPUT_SPEC.side, VERIFIER_INPUT_SPEC.side))
        self._logit_scale: float = self._network.scale
        self._regression_scale: float = self._logit_scale / REGRESSION_GAIN

    @staticmethod
    def from_bundled_weights() -> "Verifier":
        return Verifier((WEIGHTS_DIRECTORY / "verifier.tflite").read_bytes())

    def score_window(self, image: ImagePyramid, window: RotatedBox, min_logit: float) -> Detection | None:
        """Return the face in or near `window` with its logit as `score`, or None if below `min_logit`."""
        outputs = _unpack_outputs(
            self._network.run_on_patch(image.extract_patch(window, VERIFIER_INPUT_SPEC))
        )
        logit = float(outputs[0]) * self._logit_scale
        if logit < min_logit:
            return None
        scale = self._regression_scale
        output_frame = RotatedBox(window.x, window.y, window.size * scale, window.roll)
        landmarks: list[Point] = [
            output_frame.to_image_point(outputs[index], outputs[index + 1]) for index in range(5, 15, 2)
        ]
        x, y = output_frame.to_image_point(outputs[1], outputs[2])
        size = window.size * math.exp(float(outputs[3]) * scale)
        side = round(size)
        return Detection(
            RotatedBox(x, y, size, window.roll + float(outputs[4]) * scale),
            (round(x - size / 2), round(y - size / 2), side, side),
            tuple(landmarks),
            max(-1.0, min(float(outputs[15]) * scale * 2, 1.0)),
            logit,
        )

    def refine_detection(
        self,
        image: ImagePyramid,
        window: RotatedBox,
        min_logit: float,
        tolerance: float = 0.15,
        max_iterations: int = 3,
    ) -> Detection | None:
        """Iterate `score_window` on its own result until the box moves by less than `tolerance` face sizes.

        The regression is most accurate when the window matches the face.
        """
        for _ in range(max_iterations):
            face = self.score_window(image, window, min_logit)
            if face is None:
                break
            box = face.rotated_box
            displacement = abs(box.x - window.x) + abs(box.y - window.y) + abs(box.size - window.size)
            if displacement / box.size + abs(box.roll - window.roll) / 2 < tolerance:
                break
            window = box
        return face

    def align_face(self, image: ImagePyramid, face: Detection) -> Detection:
        """Return `face`, from another detector, with measured landmarks; or unchanged if it is rejected."""
        return self._align_in_box(image, face, (1.0,))

    def align_crop(self, image: ImagePyramid) -> Detection:
        """Return the single face of a tight or loose crop. Its `box` is the whole of `image`."""
        return self._align_in_box(
            image, Detection.from_box((0, 0, image.width, image.height)), (0.9, 0.62, 0.42)
        )

    def _align_in_box(self, image: ImagePyramid, initial: Detection, zooms: tuple[float, ...]) -> Detection:
        """Return the best detection in the box of `initial` scaled by each of `zooms`, or else `initial`."""
        x, y, side, _ = initial.rotated_box
        best = None
        for zoom in zooms:
            coarse = self.score_window(image, initial.rotated_box.scale_size(zoom), -MAX_LOGIT - 1)
            face = self.refine_detection(image, coarse.rotated_box, -3.0) if coarse else None
            if face and max(abs(face.rotated_box.x - x), abs(face.rotated_box.y - y)) < side * 0.3:
                if 0.7 < face.rotated_box.size / side / zoom < 1.5 and (
                    best is None or face.score > best.score
                ):
                    best = face
                if best and best.score > 2:
                    break
        return replace(best, box=initial.box) if best else initial
