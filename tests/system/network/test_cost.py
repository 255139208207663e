"""The daemon's CPU time and memory for each camera type, with one face or none. Run it on an idle machine."""

import time
from contextlib import closing

import pytest

from emosense.firmware.board import read_process_cpu_seconds
from tests.support.fake_camera import make_scene, write_clip
from tests.support.processes import get_process_tree, measure_usage
from tests.support.web_camera import WebCamera

FPS = 15
WARM_UP_SECONDS, DURATION_SECONDS = 6, 10  # after the former, an empty scene is idle
MAX_PSS_MIB, MAX_RTSP_PSS_MIB = 100, 108  # RTSP loads FFmpeg in the capture process


@pytest.mark.parametrize("labels", [["happy"], []], ids=["one face", "empty"])
@pytest.mark.parametrize("camera_type", ["picamera2", "RTSP", "Motion JPEG", "snapshots", "file"])
def test_camera_cpu_time_and_memory(
    camera_type, labels, start_daemon, broker, camera, start_rtsp_server, tmp_path
):
    camera.show_image(image := make_scene(*labels))
    clip = write_clip(tmp_path / "clip.avi", (image, 4))
    with closing(WebCamera(image)) as web_camera:
        if camera_type == "picamera2":
            daemon = start_daemon(broker=broker, camera=camera)
        else:
            urls = {
                "Motion JPEG": web_camera.get_url("/stream"),
                "snapshots": web_camera.get_url("/capture.jpg"),
            }
            source = (
                start_rtsp_server(clip).get_url() if camera_type == "RTSP" else urls.get(camera_type, clip)
            )
            daemon = start_daemon({"camera.source": source}, broker=broker)
        daemon.wait_for_state(status="ok", faces=len(labels))
        time.sleep(WARM_UP_SECONDS)
        pids = get_process_tree(daemon.process.pid)
        initial_cpu_seconds = [read_process_cpu_seconds(pid) for pid in pids]
        time.sleep(DURATION_SECONDS)
        milliseconds = " + ".join(
            f"{(read_process_cpu_seconds(pid) - initial) / (DURATION_SECONDS * FPS) * 1e3:.2f}"
            for pid, initial in zip(pids, initial_cpu_seconds, strict=True)
        )
        pss_mib, fps = measure_usage(*pids).pss_mib, daemon.get_state()["live"]["fps"]
    print(f"\n{camera_type}, {labels}: {milliseconds} ms per 1/{FPS} s; {fps} fps; {pss_mib:.0f} MiB PSS")
    assert pss_mib < (MAX_RTSP_PSS_MIB if camera_type == "RTSP" else MAX_PSS_MIB)
