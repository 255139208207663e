"""Annotated videos and large images. test_analyze.py covers the names of the copies."""

import base64
import subprocess
import sys

import av
import numpy as np
import pytest
from msgspec.structs import replace
from PIL import Image

import emosense
from emosense.appliance.batch.analysis.drawing import draw_faces, list_details
from emosense.media.video_reader import read_video
from tests.support.files import invoke_cli, make_portrait
from tests.support.media_files import encode_video, find_beep_seconds, list_codecs

TIMESTAMPS = [0, 0.04, 0.08, 0.2, 1.5, 1.54]
HAPPY_IMAGE = make_portrait("happy")


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    """A video with a variable frame rate, and PCM audio with a tone at 1 s."""
    path = tmp_path_factory.mktemp("recording") / "recording.mkv"
    return encode_video(path, [HAPPY_IMAGE] * len(TIMESTAMPS), TIMESTAMPS, beep_seconds=1)


@pytest.mark.parametrize("suffix", ["mp4", "mov", "mkv"])
def test_video_keeps_its_timestamps_and_audio(recording, tmp_path, suffix):
    invoke_cli("analyze", recording, "--annotate", output_path := tmp_path / f"a:b %d.{suffix}")
    assert list_codecs(output_path) == ["h264", "aac"]
    timestamps, frames = zip(*read_video(output_path), strict=True)
    assert timestamps == pytest.approx(TIMESTAMPS, abs=0.002)
    assert np.median(np.abs(frames[0] - HAPPY_IMAGE.astype(int))) < 4
    assert find_beep_seconds(output_path) == pytest.approx(1, abs=0.05)


def test_explicit_avi_keeps_timestamps_at_its_frame_rate(recording, tmp_path):
    invoke_cli("analyze", recording, "--annotate", tmp_path / "copy.avi")
    assert list_codecs(tmp_path / "copy.avi") == ["h264", "aac"]
    with av.open(tmp_path / "copy.avi") as file:
        timestamps = [float(packet.dts * packet.time_base) for packet in file.demux(video=0) if packet.size]
    assert timestamps == pytest.approx([0, 0.1, 0.2, 1.5])


def test_browser_plays_video(recording, tmp_path, browser):
    invoke_cli("analyze", recording, "--annotate", tmp_path / "copy.mp4")
    with browser.new_page() as page:
        state = page.evaluate(
            """async (contents) => {
                const video = document.createElement("video");
                Object.assign(video, {src: `data:video/mp4;base64,${contents}`, muted: true});
                const ended = new Promise((resolve) => video.addEventListener("ended", resolve));
                await video.play();
                await ended;
                return [video.videoWidth, video.duration, video.webkitAudioDecodedByteCount > 0];
            }""",
            base64.b64encode((tmp_path / "copy.mp4").read_bytes()).decode(),
        )
    assert state == [320, pytest.approx(1.6, abs=0.3), True]


def test_animation_with_odd_dimensions_becomes_mp4(tmp_path):
    first, *others = (Image.fromarray(make_portrait("happy", index)[:239, :319]) for index in range(3))
    first.save(tmp_path / "a.webp", save_all=True, append_images=others, duration=200)
    invoke_cli("analyze", tmp_path / "a.webp", "--annotate", tmp_path / "out")
    assert [(timestamp, pixels.shape) for timestamp, pixels in read_video(tmp_path / "out/a.webp.mp4")] == [
        (pytest.approx(timestamp), (240, 320)) for timestamp in (0, 0.2, 0.4)
    ]


def test_truncated_video_is_annotated_up_to_the_cut(tmp_path):
    frames = [make_portrait("happy", index) for index in range(8)]
    path = encode_video(tmp_path / "a.webm", frames, codec="libvpx", live="1")
    path.write_bytes(path.read_bytes()[:-50])
    result = invoke_cli("analyze", path, "--annotate", tmp_path / "copy.mp4", expected_status=1)
    assert "truncated after 0.6 s" in result.stderr and len(list(read_video(tmp_path / "copy.mp4"))) == 7


def test_full_disk_is_reported(recording, tmp_path):
    (tmp_path / "copy.mp4").symlink_to("/dev/full")
    result = invoke_cli("analyze", recording, "--annotate", tmp_path / "copy.mp4", expected_status=1)
    assert "copy.mp4" in result.stderr and "No space left" in result.stderr


def test_details_show_active_cues_affect_and_speech():
    ((face,),) = (frame.faces for frame in emosense.analyze(HAPPY_IMAGE))
    face = replace(face, cues={"smile": 0.9, "eyes_closed": 0.01}, valence=0.6, arousal=-0.1, speaking=True)
    assert list_details(face) == ["valence +0.60", "arousal -0.10", "smile 0.90", "speaking"]
    with_details, without_details = np.full((2, 240, 320, 3), 128, np.uint8)
    draw_faces(with_details, [face])
    draw_faces(without_details, [replace(face, cues=None, valence=None, speaking=None)])
    assert (with_details != without_details).any(axis=2).sum() > 1000


def test_rotated_100_megapixel_image_needs_under_700_mib(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (12_500, 8_000), "teal").save(tmp_path / "large.jpg", exif=exif)
    # VmHWM is used because ru_maxrss would include the peak of the process that forked this one.
    program = """
import emosense, pathlib
list(emosense.analyze("large.jpg", annotate="copy.jpg"))
print(pathlib.Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
"""
    process = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, check=True)
    assert int(process.stdout) < 700 * 1024
    assert (tmp_path / "copy.jpg").stat().st_size
