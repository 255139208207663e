"""Labels faces with EmotiEffLib's MobileFaceNet, the teacher of expressions, valence and arousal."""

from pathlib import Path

import onnxruntime
import torch
from torch.nn import functional

from emosense.models.classification.labels import LABELS
from emosense.models.pretraining.sample_set import CANVAS_FACE_PIXELS, CANVAS_PIXELS

TEACHER_FILE, INPUT_PIXELS = "emotiefflib_mbf_va_mtl.onnx", 112
# The model orders its logits alphabetically, and appends valence and arousal.
OUTPUT_ORDER = [*(sorted(LABELS).index(label) for label in LABELS), len(LABELS), len(LABELS) + 1]
CROP_ZOOM = 1.05  # of the face's size
FACE_MEAN, FACE_DEVIATION = 135, 38  # the grey levels to which each face is normalised
BATCH_SIZE = 16


class ExpressionTeacher:
    def __init__(self, directory: Path) -> None:
        self._session = onnxruntime.InferenceSession(directory / TEACHER_FILE)

    def label_canvases(self, canvases: torch.Tensor) -> torch.Tensor:
        """Return float[n, labels + 2] for uint8 `canvases`: logits in LABELS order, valence and arousal."""
        labels = [self._label_batch(batch) for batch in canvases.cpu().split(BATCH_SIZE)]
        return torch.cat(labels).to(canvases.device)

    def _label_batch(self, canvases: torch.Tensor) -> torch.Tensor:
        margin = round((CANVAS_PIXELS - CANVAS_FACE_PIXELS * CROP_ZOOM) / 2)
        crops = canvases[:, None, margin:-margin, margin:-margin].float()
        inset = crops.shape[-1] // 6
        deviation, mean = torch.std_mean(crops[..., inset:-inset, inset:-inset], (2, 3), keepdim=True)
        crops = ((crops - mean) / (deviation + 2) * FACE_DEVIATION + FACE_MEAN).clamp(0, 255) / 127.5 - 1
        inputs = functional.interpolate(crops, INPUT_PIXELS, mode="bilinear").repeat(1, 3, 1, 1)
        return torch.tensor(self._session.run(None, {"input": inputs.numpy()})[0])[:, OUTPUT_ORDER]
