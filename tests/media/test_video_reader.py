"""The samples in videos/ are H.264 clips of one grey gradient, darkest at the top left."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import av
import cv2
import numpy as np
import pytest

from emosense.common.errors import EmosenseError
from emosense.media import video_reader
from emosense.media.file_types import detect_media_type
from emosense.media.video_reader import read_video
from tests.support.media_files import encode_video

SAMPLE_DIRECTORY = Path(__file__).parent / "videos"
GRADIENT = np.add.outer(np.linspace(0, 60, 48), np.linspace(0, 195, 64))


@pytest.mark.parametrize("name", ["portrait.mp4", "ten-bit.mkv", "variable-rate.mp4"])
def test_frames_are_upright_luma(name):
    frames = [pixels for _, pixels in read_video(SAMPLE_DIRECTORY / name)]
    assert len(frames) >= 4
    assert all(frame.flags.c_contiguous and np.abs(frame - GRADIENT).mean() < 3 for frame in frames)


@pytest.mark.parametrize("suffix", ["mp4", "mkv"])
@pytest.mark.parametrize("is_flipped", [False, True])
@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
def test_display_matrix_is_applied(tmp_path, suffix, degrees, is_flipped):
    stored_pixels = np.rot90(GRADIENT[:, ::-1] if is_flipped else GRADIENT, -degrees // 90).astype(np.uint8)
    path = encode_video(tmp_path / f"a.{suffix}", [stored_pixels] * 2, display_rotation=(degrees, is_flipped))
    assert [np.abs(pixels - GRADIENT).mean() < 3 for _, pixels in read_video(path)] == [True, True]


def test_variable_frame_rate_timestamps_are_preserved():
    timestamps = [timestamp for timestamp, _ in read_video(SAMPLE_DIRECTORY / "variable-rate.mp4")]
    assert timestamps == pytest.approx([0, 0.04, 0.08, 0.5, 1.5])


@pytest.mark.parametrize(
    "name", ["CLIP.MOV", "clip.jpg", "a:b %d.mp4", "ビデオ.mp4", os.fsdecode(b"caf\xe9.mp4")]
)
def test_video_is_read_regardless_of_file_name(tmp_path, name):
    path = Path(shutil.copy(SAMPLE_DIRECTORY / "portrait.mp4", tmp_path / name))
    assert detect_media_type(path) == "video"
    assert len(list(read_video(path))) == 4


@pytest.mark.parametrize("suffix", ["avi", "mkv", "mp4"])
def test_truncated_video_yields_decodable_frames_then_raises(tmp_path, suffix):
    path, rng = tmp_path / f"a.{suffix}", np.random.default_rng(0)
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"mp4v"), 10, (64, 48))
    for _ in range(40):
        writer.write(rng.integers(0, 255, (48, 64, 3), np.uint8))
    writer.release()
    assert len(list(read_video(path))) == 40
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    frames = []
    with pytest.raises(EmosenseError, match=rf"a\.{suffix}: truncated"):
        frames.extend(read_video(path))
    assert bool(frames) == (suffix != "mp4")  # the MP4 index is at the end of the file


@pytest.mark.parametrize("has_cluster_sizes", [True, False], ids=["FFmpeg", "MediaRecorder"])
def test_truncated_webm_without_duration_raises(tmp_path, has_cluster_sizes):
    noise = list(np.random.default_rng(0).integers(0, 255, (30, 48, 64), np.uint8))
    path = encode_video(tmp_path / "a.webm", noise, codec="libvpx", live="1")
    contents = bytearray(path.read_bytes())
    if not has_cluster_sizes:
        for cluster in re.finditer(b"\x1fC\xb6u", bytes(contents)):
            size_bytes = 9 - contents[cluster.end()].bit_length()
            unknown_size = ((2 << 7 * size_bytes) - 1).to_bytes(size_bytes)
            contents[cluster.end() : cluster.end() + size_bytes] = unknown_size
    path.write_bytes(contents)
    assert len(list(read_video(path))) == 30
    path.write_bytes(contents[: len(contents) // 3])
    frames = []
    with pytest.raises(EmosenseError, match=r"a\.webm: truncated after \d\.\d s"):
        frames.extend(read_video(path))
    assert 0 < len(frames) < 20


def test_truncated_transport_stream_raises(tmp_path):
    (tmp_path / "a.ts").write_bytes((SAMPLE_DIRECTORY / "stream.ts").read_bytes()[:-100])
    with pytest.raises(EmosenseError, match="truncated after"):
        list(read_video(tmp_path / "a.ts"))


@pytest.mark.parametrize(("contents", "expected_cause"), [(b"", "empty"), (b"words " * 50, "not a video")])
def test_non_video_is_rejected_with_cause(tmp_path, contents, expected_cause):
    (tmp_path / "a.mp4").write_bytes(contents)
    with pytest.raises(EmosenseError, match=expected_cause):
        next(read_video(tmp_path / "a.mp4"))
    process = subprocess.run(
        [sys.executable, "-m", "emosense", "analyze", tmp_path], capture_output=True, text=True
    )
    assert all(line.startswith("emosense:") for line in process.stderr.splitlines())  # no FFmpeg log lines


def test_oversized_frames_are_rejected(monkeypatch):
    monkeypatch.setattr(video_reader, "MAX_FRAME_PIXELS", 1000)
    with pytest.raises(EmosenseError, match="limit"):
        next(read_video(SAMPLE_DIRECTORY / "portrait.mp4"))


def test_ts_suffix_is_video_only_with_transport_stream_signature(tmp_path):
    (tmp_path / "page.ts").write_text("Good = 1;\n" * 99)
    stream = SAMPLE_DIRECTORY / "stream.ts"
    assert (detect_media_type(stream), detect_media_type(tmp_path / "page.ts")) == ("video", None)
    assert len(list(read_video(stream))) == 5


def test_raw_motion_jpeg_yields_every_frame(tmp_path):
    frames = (
        cv2.imencode(".jpg", np.full((48, 64), 40 * index, np.uint8))[1].tobytes() for index in range(6)
    )
    (path := tmp_path / "camera.mjpeg").write_bytes(b"".join(frames))
    assert detect_media_type(path) == "video"
    assert [round(pixels.mean() / 40) for _, pixels in read_video(path)] == list(range(6))


@pytest.mark.parametrize(
    ("name", "expected_shape"), [("anamorphic.mp4", (48, 96)), ("anamorphic-portrait.mp4", (96, 48))]
)
def test_anamorphic_video_is_scaled_to_square_pixels(name, expected_shape):
    assert next(read_video(SAMPLE_DIRECTORY / name))[1].shape == expected_shape


@pytest.mark.parametrize(
    ("codec", "pixel_format", "colour_range"),
    [
        ("ffv1", "yuv420p", "MPEG"),
        ("ffv1", "yuv420p", "JPEG"),
        ("ffv1", "gray16le", "JPEG"),
        ("ffv1", "bgr0", "JPEG"),
        ("mjpeg", "yuvj422p", "JPEG"),
    ],
)
def test_luma_is_independent_of_pixel_format_and_colour_range(tmp_path, codec, pixel_format, colour_range):
    with av.open(tmp_path / "a.mkv", "w") as file:
        stream = file.add_stream(codec, 10, width=64, height=48, pix_fmt=pixel_format)
        frame = av.VideoFrame.from_ndarray(np.dstack([GRADIENT.round().astype(np.uint8)] * 3))
        frame = frame.reformat(format=pixel_format, dst_color_range=colour_range)
        stream.codec_context.color_range = frame.color_range
        file.mux([*stream.encode(frame), *stream.encode()])
    ((_, pixels),) = read_video(tmp_path / "a.mkv")
    assert np.abs(pixels - GRADIENT).mean() < 1.5
