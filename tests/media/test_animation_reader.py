import numpy as np
import pytest
from PIL import Image, PngImagePlugin

from emosense.common.errors import EmosenseError
from emosense.media.file_types import detect_media_type
from emosense.media.video_reader import read_frame_rate, read_video

LEVELS = [20, 90, 160, 230]


def save_animation(path, frames=None, **options):
    frames = frames or [np.full((48, 64, 3), level, np.uint8) for level in LEVELS]
    first, *others = map(Image.fromarray, frames)
    first.save(path, save_all=True, append_images=others, **options)
    return path


@pytest.mark.parametrize("colour", [False, True])
@pytest.mark.parametrize("suffix", ["gif", "webp", "avif", "png"])
def test_animation_is_read_as_video_with_its_frame_durations(tmp_path, suffix, colour):
    path = save_animation(tmp_path / f"a.{suffix}", duration=[50, 200, 700, 100])
    assert detect_media_type(path) == "video"
    timestamps, frames = zip(*read_video(path, colour=colour), strict=True)
    assert timestamps == pytest.approx([0, 0.05, 0.25, 0.95])
    assert [frame.mean() for frame in frames] == pytest.approx(LEVELS, abs=3)
    assert frames[0].shape == ((48, 64, 3) if colour else (48, 64))
    assert read_frame_rate(path) == pytest.approx(20)


def test_zero_duration_is_a_tenth_of_a_second(tmp_path):
    path = save_animation(tmp_path / "a.gif", duration=0)
    assert [timestamp for timestamp, _ in read_video(path)] == pytest.approx([0, 0.1, 0.2, 0.3])


def test_png_with_long_metadata_and_fallback_image(tmp_path):
    metadata = PngImagePlugin.PngInfo()
    metadata.add_text("comment", "x" * 2000)
    path = save_animation(tmp_path / "a.png", duration=100, default_image=True, pnginfo=metadata)
    assert [frame.mean() for _, frame in read_video(path)] == LEVELS[1:]
    Image.new("L", (8, 8)).save(path, pnginfo=metadata)
    assert detect_media_type(path) == "image"


@pytest.mark.parametrize("suffix", ["webp", "avif", "png"])
def test_exif_orientation_applies_to_every_frame(tmp_path, suffix):
    exif = Image.Exif()
    exif[0x0112] = 6
    path = save_animation(tmp_path / f"a.{suffix}", duration=100, exif=exif)
    assert [frame.shape for _, frame in read_video(path)] == [(64, 48)] * 4


@pytest.mark.parametrize("suffix", ["gif", "png"])
def test_truncated_animation_yields_decodable_frames_then_raises(tmp_path, suffix):
    noise = list(np.random.default_rng(0).integers(0, 255, (10, 48, 64), np.uint8))
    path = save_animation(tmp_path / f"a.{suffix}", noise, duration=100)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 55 // 100])
    frames = []
    with pytest.raises(EmosenseError, match=r"truncated or corrupt after 0\.5 s"):
        frames.extend(read_video(path))
    assert len(frames) == 5
