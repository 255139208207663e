"""Baseline pipelines built from off-the-shelf models, each single-threaded and tuned for speed."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from ai_edge_litert.interpreter import Interpreter

from emosense.appliance.benchmark.throughput import Baseline, BaselineRunner
from emosense.common.errors import UsageError
from emosense.common.optional_dependencies import require_module
from emosense.firmware.capture.frame import Luma

YUNET_FILE = "yunet.onnx"
MINI_XCEPTION_FILE = "mini_xception.tflite"
ZOO_FILE = "opencv_zoo_expression_int8.onnx"
EMOTIEFFLIB_FILE = "emotiefflib_mbf_va_mtl.onnx"
SLOW_STRIDE = 4  # for the baselines that take ten times as long as the fast one
ARCFACE_LANDMARKS = np.array(
    [[38.29, 51.70], [73.53, 51.50], [56.03, 71.74], [41.55, 92.37], [70.73, 92.20]], np.float32
)
Classifier = Callable[[Luma, Luma, Any], object]  # takes the grey frame, the colour frame and a YuNet row
BaselinePipeline = Callable[[Luma, Luma], int]  # takes the grey and the colour frame; returns the face count

cv2.setNumThreads(1)


def _load_mini_xception(path: Path) -> Classifier:
    interpreter = Interpreter(str(path), num_threads=1)
    interpreter.allocate_tensors()
    input_index = interpreter.get_input_details()[0]["index"]
    output_index = interpreter.get_output_details()[0]["index"]

    def classify_face(grey: Luma, colour: Luma, face: Any) -> object:
        normalized = _crop_to_box(grey, face, 64) / np.float32(127.5) - 1
        interpreter.set_tensor(input_index, normalized[None, :, :, None])
        interpreter.invoke()
        return interpreter.get_tensor(output_index)

    return classify_face


def _load_mobile_face_net(path: Path, crop_face: Callable[[Luma, Any], Any]) -> Classifier:
    """`crop_face` takes the colour frame and a YuNet row, and returns 112x112 pixels."""
    require_module("onnxruntime", "--peers")
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(path, options)
    input_name = session.get_inputs()[0].name

    def classify_face(grey: Luma, colour: Luma, face: Any) -> object:
        blob = cv2.dnn.blobFromImage(crop_face(colour, face), 1 / 127.5, mean=(127.5,) * 3, swapRB=True)
        return session.run(None, {input_name: blob})

    return classify_face


def _crop_to_landmarks(colour: Luma, face: Any) -> Any:
    transform = cv2.estimateAffinePartial2D(face[4:14].reshape(5, 2), ARCFACE_LANDMARKS, method=cv2.LMEDS)[0]
    return cv2.warpAffine(colour, transform, (112, 112))


def _crop_to_box(pixels: Luma, face: Any, side: int = 112) -> Any:
    x, y, width, height = face[:4]
    crop = cv2.getRectSubPix(pixels, (int(width) + 1, int(height) + 1), (x + width / 2, y + height / 2))
    return cv2.resize(crop, (side, side))


def _create_yunet_pipeline(model_directory: Path, classify_face: Classifier) -> BaselinePipeline:
    """Return a pipeline that runs YuNet at half resolution, and `classify_face` on each detection."""
    yunet = cv2.FaceDetectorYN.create(str(model_directory / YUNET_FILE), "", (160, 120), 0.7)

    def process_frame(grey: Luma, colour: Luma) -> int:
        if tuple(yunet.getInputSize()) != (half_size := (grey.shape[1] // 2, grey.shape[0] // 2)):
            yunet.setInputSize(half_size)
        faces = yunet.detect(cv2.resize(colour, half_size))[1]
        return len([classify_face(grey, colour, face * 2) for face in (() if faces is None else faces)])

    return process_frame


def _make_runner(pipeline: BaselinePipeline) -> BaselineRunner:
    """The conversion to three channels is not timed, because a camera would deliver colour frames."""
    return lambda grey: partial(pipeline, grey, np.dstack([grey] * 3))


def create_fast_pipeline(model_directory: Path) -> BaselinePipeline:
    """Return YuNet followed by mini-Xception."""
    return _create_yunet_pipeline(model_directory, _load_mini_xception(model_directory / MINI_XCEPTION_FILE))


def create_fast_baseline(model_directory: Path) -> BaselineRunner:
    return _make_runner(create_fast_pipeline(model_directory))


def create_baselines(model_directory: Path) -> dict[str, Baseline]:
    """Return the baselines by the names that the report shows. EMOTIEFFLIB_FILE is optional."""
    required = YUNET_FILE, MINI_XCEPTION_FILE, ZOO_FILE
    if missing := [name for name in required if not (model_directory / name).is_file()]:
        raise UsageError(
            f"{model_directory} lacks {', '.join(missing)}; docs/benchmarks.md says where to get them"
        )
    try:
        baselines = {"fast peer": Baseline(create_fast_baseline(model_directory))}
        for name, path, crop_face in (
            ("Zoo peer", model_directory / ZOO_FILE, _crop_to_landmarks),
            ("EmotiEffLib peer", model_directory / EMOTIEFFLIB_FILE, _crop_to_box),
        ):
            if path.is_file():
                pipeline = _create_yunet_pipeline(model_directory, _load_mobile_face_net(path, crop_face))
                baselines[name] = Baseline(_make_runner(pipeline), SLOW_STRIDE)
    except UsageError:
        raise
    except Exception as error:  # OpenCV, LiteRT and ONNX Runtime have no common exception type
        raise UsageError(f"a model in {model_directory} is corrupt: {error}") from error
    return baselines


def create_cascade_baselines() -> dict[str, Baseline]:
    """Return OpenCV's Haar cascade, or an empty dict if OpenCV is installed without its cascade files."""
    path = Path(cv2.__file__).parent / "data" / "haarcascade_frontalface_alt.xml"
    if not path.exists():
        return {}
    cascade = cv2.CascadeClassifier(str(path))

    def count_faces(grey: Luma) -> int:
        return len(cascade.detectMultiScale(grey, 1.1, 3, minSize=(40, 40)))

    return {"OpenCV": Baseline(lambda grey: partial(count_faces, grey))}
