from pathlib import Path

import cv2
import numpy as np
import pytest

from emosense.common.errors import EmosenseError
from emosense.firmware.kernels import ImagePyramid
from emosense.models import WEIGHTS_DIRECTORY
from emosense.models.detection.cascade import import_xml, load_cascade
from emosense.models.detection.haar import HaarDetector
from emosense.models.detection.multiscale_scan import build_scan_level
from tests.support.fake_camera import make_scene

OPENCV_CASCADE_DIRECTORY = Path(cv2.data.haarcascades)
MINIMAL_XML = """<opencv_storage><cascade><featureType>HAAR</featureType><height>20</height><width>20</width>
<stages><_><stageThreshold>0.5</stageThreshold><weakClassifiers>
<_><internalNodes>0 -1 0 0.004</internalNodes><leafValues>0.03 0.8</leafValues></_>
</weakClassifiers></_></stages>
<features><_><rects><_>3 7 14 4 -1.</_><_>3 9 14 2 2.</_></rects></_></features></cascade></opencv_storage>"""


@pytest.mark.parametrize("name", ["alt", "default"])
def test_boxes_match_opencv(name):
    path = OPENCV_CASCADE_DIRECTORY / f"haarcascade_frontalface_{name}.xml"
    pixels = make_scene("happy", "neutral")
    expected = cv2.CascadeClassifier(str(path)).detectMultiScale(pixels, 1.1, 3, minSize=(60, 60))
    actual = HaarDetector(import_xml(path), 60).detect_boxes(ImagePyramid(pixels))
    assert len(actual) == len(expected) >= 2
    assert (
        np.abs(np.array(sorted(actual)) - sorted(expected.tolist())).max() <= 8
    )  # faces are 100 pixels wide


def test_bundled_cascade_equals_converted_opencv_cascade():
    converted = import_xml(OPENCV_CASCADE_DIRECTORY / "haarcascade_frontalface_alt.xml")
    assert all(map(np.array_equal, converted, load_cascade(WEIGHTS_DIRECTORY / "frontalface_alt.npz")))


@pytest.mark.parametrize("shape", [(1, 1), (19, 500), (41, 43), (241, 317)])
@pytest.mark.parametrize("value", [0, 255])
def test_no_detection_in_uniform_image(shape, value):
    assert HaarDetector().detect_boxes(ImagePyramid(np.full(shape, value, np.uint8))) == []


@pytest.mark.parametrize("stride", [1, 2])
def test_each_window_is_in_exactly_one_tile(stride):
    for width in np.random.default_rng(0).integers(1, 900, 50).tolist():
        _, tiles = build_scan_level(width, 20, 1.0, 20, stride)
        offsets = [
            offset for x, _, tile_width, _ in tiles for offset in range(x, x + tile_width - 19, stride)
        ]
        assert offsets == list(range(0, width - 19, stride))


@pytest.mark.parametrize(("name", "expected_message"), [("frontalface_alt2", "trees"), ("smile", "tilted")])
def test_import_error_names_unsupported_feature(name, expected_message):
    with pytest.raises(EmosenseError, match=expected_message):
        import_xml(OPENCV_CASCADE_DIRECTORY / f"haarcascade_{name}.xml")


@pytest.mark.parametrize(
    ("old", "new", "expected_message"),
    [
        ("HAAR", "LBP", "LBP features"),
        ("<width>20", "<width>36", "36x20"),
        ("14 2 2.", "14 2 200.", "16 bits"),
        ("3 9 14 2", "3 19 14 2", "outside the .*window"),
        ("</cascade>", "", "corrupt"),
    ],
)
def test_import_error_describes_invalid_cascade(tmp_path, old, new, expected_message):
    (tmp_path / "invalid.xml").write_text(MINIMAL_XML.replace(old, new))
    with pytest.raises(EmosenseError, match=expected_message):
        import_xml(tmp_path / "invalid.xml")


def test_fuzzed_cascade_is_rejected_or_runs(tmp_path):
    rng, path, outcomes = np.random.default_rng(0), tmp_path / "fuzz.xml", set()
    image = ImagePyramid(rng.integers(0, 256, (44, 45), np.uint8))
    replacements = ["", "-1", "0", "24", "1e308", "-1e9", "nan", "inf", "0.5", "<", "é", " 7 "]
    digit_indices = [index for index, character in enumerate(MINIMAL_XML) if character.isdigit()]
    for _ in range(600):
        index = rng.choice(digit_indices) if rng.random() < 0.8 else rng.integers(len(MINIMAL_XML))
        path.write_text(MINIMAL_XML[:index] + rng.choice(replacements) + MINIMAL_XML[index + 1 :])
        try:
            HaarDetector(import_xml(path)).detect_boxes(image)
            outcomes.add("ran")
        except EmosenseError as error:
            assert "fuzz.xml" in str(error)
            outcomes.add("rejected")
    assert outcomes == {"ran", "rejected"}
