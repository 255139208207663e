"""Real encoded packets, which arrive on a simulated clock."""

from fractions import Fraction
from types import SimpleNamespace

import av
import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from emosense.common.errors import CameraError
from emosense.firmware.capture import stream_decoder
from emosense.firmware.capture.camera_source import CameraSource
from emosense.firmware.capture.capture_rate import CaptureRate
from emosense.firmware.capture.ffmpeg_codec import FfmpegCodec
from emosense.firmware.capture.frame import CaptureConfig, RawFrame
from emosense.firmware.capture.jpeg_codec import JpegCodec
from emosense.firmware.capture.jpeg_splitter import split_jpegs
from emosense.firmware.capture.stream_clock import WINDOW_SECONDS, StreamClock
from emosense.media.orientation import crop_pixels
from tests.support.fake_camera import FakeClock

FPS = 15
NOISE = np.random.default_rng(0).integers(0, 255, (48, 64), np.uint8)
GRADIENT = np.add.outer(np.arange(483) // 4, np.arange(645) // 5).astype(np.uint8)
GRADIENT_JPEG = cv2.imencode(".jpg", np.dstack([GRADIENT] * 3))[1].tobytes()


@pytest.fixture
def clock(monkeypatch):
    monkeypatch.setattr(stream_decoder, "time", clock := FakeClock())
    return clock


def encode_h264(frame_count, image=NOISE, **options):
    encoder = av.CodecContext.create("libx264", "w")
    encoder.height, encoder.width = image.shape
    encoder.pix_fmt, encoder.time_base, encoder.options = (
        "yuv420p",
        Fraction(1, FPS),
        {"bf": "0", "qp": "5"} | options,
    )
    packets = []
    for index in range(frame_count):
        frame = av.VideoFrame.from_ndarray(image, "gray")
        frame.pts = index
        packets += encoder.encode(frame)
    return packets + encoder.encode(None)


def deliver_items(clock, items, burst_size):
    """Yield `items` at FPS, holding each back until its group of `burst_size` is complete."""
    started_at = clock.now
    for index, item in enumerate(items):
        clock.now = max(clock.now + 0.001, started_at + (index // burst_size + 1) * burst_size / FPS)
        yield item


def decode_h264(clock, packets, burst_size=1, rate=None, **options):
    """Return (delivery time, item) for each frame or error."""
    config = CaptureConfig(CameraSource.parse("rtsp://127.0.0.1/cam"), **options)
    stream = SimpleNamespace(codec_context=av.CodecContext.create("h264", "r"), time_base=1 / FPS)
    decoder = stream_decoder.StreamDecoder(config, rate or CaptureRate(FPS))
    items = decoder.decode_packets(FfmpegCodec(stream, decoder), deliver_items(clock, packets, burst_size))
    return [(clock.now, item) for item in items]


def test_bursts_keep_every_frame_with_even_timestamps(clock):
    """The scene is static and lasts 40 s, so this also shows that H.264 is never reported as frozen."""
    delivery_times, frames = zip(*decode_h264(clock, encode_h264(600), burst_size=5), strict=True)
    assert len(frames) > 590
    assert np.diff([frame.captured_at for frame in frames[45:]]) == pytest.approx(1 / FPS, abs=0.005)
    assert np.diff(delivery_times).min() > 0.03  # the daemon has time to read each one
    assert max(np.subtract(delivery_times, [frame.captured_at for frame in frames])) < 0.5


def test_motion_jpeg_bursts_keep_every_frame(clock):
    jpegs = [cv2.imencode(".jpg", np.roll(NOISE, index))[1].tobytes() for index in range(150)]
    decoder = stream_decoder.StreamDecoder(
        CaptureConfig(CameraSource.parse("http://127.0.0.1/")), CaptureRate(FPS)
    )
    assert len(list(decoder.decode_packets(JpegCodec(decoder.config), deliver_items(clock, jpegs, 5)))) > 142


def test_wait_for_a_key_frame_is_named_and_never_silent(clock):
    started_at, packets = clock.now, encode_h264(610, g="600")[1:]
    times, items = zip(*decode_h264(clock, packets), strict=True)
    errors = [item for item in items if isinstance(item, CameraError)]
    assert all("key frame" in str(error) and "I-frame interval" in error.remedy for error in errors)
    assert [type(item) for item in items[len(errors) :]] == [RawFrame] * 10
    assert np.diff([started_at, *times]).max() < 7


def test_idle_stream_is_limited_to_the_idle_rate(clock):
    rate = CaptureRate(FPS)
    rate.set_idle(True)
    assert len(decode_h264(clock, encode_h264(150), rate=rate)) == pytest.approx(60, abs=1)


def test_crop_precedes_the_reduction_and_follows_the_aspect_ratio(clock):
    image = np.zeros((480, 640), np.uint8)
    image[121:361, 321:] = 200
    crop = 321 / 640, 121 / 480, 319 / 640, 0.5
    for options, expected_shape in [({}, (240, 319)), ({"aspect_ratio": 16 / 9, "width": 200}, (200, 354))]:
        ((_, frame),) = decode_h264(clock, encode_h264(1, image), crop=crop, **options)
        pixels = frame.plane.to_array()
        assert pixels.shape == expected_shape and np.abs(pixels - 200.0).max() < 5
        assert frame.reduction == 240 / expected_shape[0]


@settings(derandomize=True, deadline=None, max_examples=40)
@given(
    st.floats(0, 0.9),
    st.floats(0, 0.9),
    st.floats(0.01, 1),
    st.integers(20, 700),
    st.sampled_from([0, 16 / 9]),
)
def test_jpeg_crop_covers_its_region_at_any_reduction(x, y, fraction, size, aspect_ratio):
    crop = x, y, max((1 - x) * fraction, 0.01), max((1 - y) * fraction, 0.01)
    config = CaptureConfig(
        CameraSource.parse("http://127.0.0.1/"), size, size, crop=crop, aspect_ratio=aspect_ratio
    )
    plane, reduction = JpegCodec(config).decode_packet(GRADIENT_JPEG)
    expected = crop_pixels(GRADIENT, crop)
    assert max(plane.width, plane.height) <= size and plane.height * reduction == pytest.approx(len(expected))
    assert plane.to_array().mean() == pytest.approx(expected.mean(), abs=2)


def test_jpeg_needs_all_its_rows_but_no_end_marker():
    codec = JpegCodec(CaptureConfig(CameraSource.parse("http://127.0.0.1/")))
    assert codec.decode_packet(GRADIENT_JPEG[:-2] + b"\r\n--boundary\r\n")
    assert not any(codec.decode_packet(GRADIENT_JPEG[:size]) for size in (3, 30, 200, 700, -200))


@settings(derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.floats(-1e5, 1e5), st.floats(0, 5)), max_size=30))
def test_stream_clock_stays_near_the_arrival_time_for_any_timestamps(packets):
    stream_clock, arrived_at = StreamClock(), 0.0
    for stream_seconds, interval_seconds in packets:
        arrived_at += interval_seconds
        assert (
            -1e-6
            < arrived_at - stream_clock.convert_timestamp(stream_seconds, arrived_at)
            < WINDOW_SECONDS + 1e-6
        )


@settings(derandomize=True, deadline=None)
@given(st.integers(1, 5000), st.sampled_from([b"", b"\r\n--x\r\nContent-Type: image/jpg\r\n\r\n"]))
def test_jpegs_are_split_alike_for_any_chunk_size(chunk_size, separator):
    plain, thumbnail = (cv2.imencode(".jpg", image)[1].tobytes() for image in (NOISE[:16], NOISE[:8, :8]))
    with_exif = plain[:2] + b"\xff\xff\xe1" + (len(thumbnail) + 2).to_bytes(2) + thumbnail + plain[2:]
    truncated = plain[:-50] + separator
    stream = separator + plain + separator + with_exif + separator + truncated + plain
    chunks = (stream[start : start + chunk_size] for start in range(0, len(stream), chunk_size))
    assert list(split_jpegs(chunks)) == [plain, with_exif, truncated, plain]
