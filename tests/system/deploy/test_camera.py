"""The real picamera2, on libcamera's virtual camera, feeds the installed service."""

from pathlib import Path

from service import PYTHON, get_state, get_unit_property, install_package, receive_message, restart_service
from shell import run_shell, wait_until

# JPEG only: the virtual camera loops forever on a PNG. Two images, since one would count as a frozen camera.
WRITE_IMAGES_SCRIPT = """
from PIL import Image
from emosense.firmware.capture import demo
for x in (300, 302):
    image = demo.compose_frame([(demo.load_portraits()["happy"], x, 100)])
    Image.fromarray(image).convert("RGB").save(f"/srv/frames/{x}.jpg", quality=95)
"""
CAMERA_CONFIG = "cam0: {supported_formats: [{width: 640, height: 480}], frames: {path: /srv/frames/}}\n"
UNIT_DROP_IN = f"""[Service]
Environment=PYTHONPATH={Path(__file__).with_name("shim")} LIBCAMERA_LOG_LEVELS=*:ERROR,DmaBufAllocator:FATAL
"""


def test_service_classifies_face_from_virtual_camera():
    install_package()
    run_shell(
        f"mkdir /srv/frames /run/systemd/system/emosense.service.d; {PYTHON} -c '{WRITE_IMAGES_SCRIPT}'"
    )
    Path("/usr/share/libcamera/pipeline/virtual/virtual.yaml").write_text(CAMERA_CONFIG)
    Path("/run/systemd/system/emosense.service.d/virtual.conf").write_text(UNIT_DROP_IN)
    run_shell("systemctl daemon-reload")
    restart_service("")

    wait_until(lambda: receive_message("state")["emotion"] == "happy")
    print(state := get_state())
    assert (state["status"], state["faces"]) == ("ok", 1)
    worker_pid = run_shell(f"pgrep -P {get_unit_property('MainPID')}")
    assert "libcamera.so" in Path(f"/proc/{worker_pid}/maps").read_text()
    print(
        run_shell(
            f"grep ^Pss: /proc/{get_unit_property('MainPID')}/smaps_rollup /proc/{worker_pid}/smaps_rollup"
        )
    )

    run_shell("emosense pause")
    wait_until(lambda: not Path(f"/proc/{worker_pid}").exists())
    run_shell("emosense resume")
    wait_until(lambda: get_state()["emotion"] == "happy")
