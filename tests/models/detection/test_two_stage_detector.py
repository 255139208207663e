import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from emosense.firmware.capture.demo import compose_frame, load_portraits
from emosense.firmware.kernels import ImagePyramid
from emosense.models.detection.geometry import Detection
from emosense.models.detection.region_proposal import build_scan_levels
from emosense.models.detection.spatial_index import SpatialIndex
from emosense.models.detection.tile_scheduler import (
    FAR_INTERVAL_SECONDS,
    STATIC_INTERVAL_SECONDS,
    TileScheduler,
)
from emosense.models.detection.two_stage_detector import TwoStageDetector
from emosense.models.detection.verifier import Verifier


def transform_portrait(name, side=240, roll=0.0):
    return ImagePyramid(load_portraits()[name]).crop_box((120, 120, 240, -roll), side)


@pytest.mark.parametrize("name", ["happy", "neutral"])
@pytest.mark.parametrize(
    ("side", "roll", "gain"), [(110, 0, 1), (470, 0, 1), (240, 0.3, 1), (240, -0.3, 1), (240, 0, 0.2)]
)
def test_face_is_localized_across_size_roll_and_brightness(name, side, roll, gain):
    detector = TwoStageDetector.from_bundled_weights()
    (reference,) = detector.detect_in_image(ImagePyramid(load_portraits()[name]))
    pixels = compose_frame([(transform_portrait(name, side, roll), 30, 5)]) * gain
    (face,) = detector.detect_in_image(ImagePyramid(pixels.astype(np.uint8)))
    assert face.rotated_box.roll == pytest.approx(reference.rotated_box.roll + roll, abs=0.1)
    assert face.rotated_box.size == pytest.approx(reference.rotated_box.size * side / 240, rel=0.1)
    assert face.landmarks[0][0] < face.landmarks[1][0]


@pytest.mark.parametrize(("x_offset", "y_offset"), [(125, 0), (120, 40), (0, 165)])
def test_adjacent_face_is_not_suppressed_as_hair(x_offset, y_offset):
    first, second = (load_portraits()[name][30:200, 55:185] for name in ("neutral", "happy"))
    image = ImagePyramid(compose_frame([(second, 150 + x_offset, 60 + y_offset), (first, 150, 60)]))
    assert len(TwoStageDetector.from_bundled_weights().detect_in_image(image)) == 2


def test_detects_all_of_fifty_faces():
    pixels = np.tile(
        np.hstack([transform_portrait("happy", 120), transform_portrait("neutral", 120)]), (5, 5)
    )
    assert len(TwoStageDetector.from_bundled_weights().detect_in_image(ImagePyramid(pixels))) == 50


@pytest.mark.parametrize("shape", [(1, 1), (3, 700), (39, 39), (241, 317)])
@pytest.mark.parametrize(("low", "high"), [(0, 1), (255, 256), (0, 256)])
def test_no_detection_in_uniform_or_noise_images(shape, low, high):
    rng, detector = np.random.default_rng(0), TwoStageDetector.from_bundled_weights()
    images = [ImagePyramid(rng.integers(low, high, shape, np.uint8)) for _ in range(4)]
    assert detector.detect_in_image(images[0]) == []
    assert not any(detector.detect_in_frame(image, index / 3, []) for index, image in enumerate(images))


@pytest.mark.parametrize("zoom", [0.85, 1.0, 1.4, 2.2])
def test_align_crop_recovers_face_size_at_any_zoom(zoom):
    portrait = ImagePyramid(load_portraits()["happy"])
    (face,) = TwoStageDetector.from_bundled_weights().detect_in_image(portrait)
    x, y, size, _ = face.rotated_box
    crop = ImagePyramid(portrait.crop_box((x, y, size * zoom, 0), 100))
    aligned = Verifier.from_bundled_weights().align_crop(crop)
    assert aligned.rotated_box.size == pytest.approx(100 / zoom, rel=0.12)
    assert aligned.box == (0, 0, 100, 100)


def measure_scan_coverage(make_frame, duration_seconds, fps):
    """Return the scanned area of each level as a multiple of its total area. Frame 0 is blank."""
    levels = build_scan_levels(640, 480, 40, 0)
    scheduler = TileScheduler(ImagePyramid(compose_frame([])), 0, levels)
    scanned_areas = {scale: 0 for scale, _ in levels}
    for index in range(1, round(duration_seconds * fps) + 1):
        for scale, tiles in scheduler.take_due_tiles(ImagePyramid(make_frame(index)), index / fps):
            scanned_areas[scale] += sum(width * height for *_, width, height in tiles)
    return np.array([scanned_areas[scale] / sum(w * h for *_, w, h in tiles) for scale, tiles in levels])


@pytest.mark.parametrize("fps", [2, 15, 30])
def test_static_scene_is_scanned_once_per_static_interval(fps):
    max_latency_seconds = STATIC_INTERVAL_SECONDS + FAR_INTERVAL_SECONDS + 1 / fps
    assert (measure_scan_coverage(lambda _: compose_frame([]), max_latency_seconds, fps) >= 1).all()
    assert (measure_scan_coverage(lambda _: compose_frame([]), 3 * STATIC_INTERVAL_SECONDS, fps) <= 3).all()


@pytest.mark.parametrize("fps", [2, 15, 30])
def test_changing_scene_is_fully_scanned_within_far_interval(fps):
    def make_frame(index):
        return compose_frame([]) + np.uint8(13 * index)

    assert (measure_scan_coverage(make_frame, FAR_INTERVAL_SECONDS + 1 / fps, fps) > 0.95).all()


@settings(derandomize=True, deadline=None, suppress_health_check=[HealthCheck.too_slow])
@given(st.integers(0, 99), st.floats(-50, 2000), st.floats(-50, 2000), st.floats(0, 300))
def test_spatial_index_returns_every_face_within_radius(seed, x, y, radius):
    corners = np.random.default_rng(seed).integers(-50, 2000, (300, 2)).tolist()
    faces = [Detection.from_box((left, top, 50, 50)) for left, top in corners]
    expected = {
        index
        for index, face in enumerate(faces)
        if max(abs(face.rotated_box.x - x), abs(face.rotated_box.y - y)) <= radius
    }
    actual = SpatialIndex(faces).query_neighbors(x, y, radius)
    assert expected <= set(actual) and len(actual) < 100
