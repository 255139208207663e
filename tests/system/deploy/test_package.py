"""The Debian package under real systemd, with no network, pip or compiler. The tests run in order."""

import json
import re
import shutil
import struct
from pathlib import Path

import pytest
from service import (
    CONFIG_PATH,
    PACKAGE,
    PYTHON,
    get_state,
    get_unit_property,
    install_package,
    receive_message,
    restart_service,
)
from shell import run_shell, wait_until

DEMO_CONFIG = '[camera]\nsource = "demo"\n'
CALIBRATION_PATH = Path(__file__).parents[2] / "appliance/service/lesson-1.npz"
EM_AARCH64, PT_LOAD = 183, 1
CAMERA_NAMES = ("door", "back-yard")
CAMERA_UNITS = " ".join(f"emosense@{name}" for name in CAMERA_NAMES)


def get_camera_statuses():
    """Return the status by device id, from each port that `emosense-camera` lists."""
    ports = run_shell("emosense-camera").split()[1::2]
    states = [json.loads(run_shell(f"curl -fsS localhost:{port}/api/state")) for port in ports]
    return {state["device"]: state["status"] for state in states}


def find_files_and_accounts():
    return run_shell("find / -xdev -iname '*emosense*'; grep emosense /etc/passwd /etc/group || true")


def test_package_installs_and_starts_without_demo_fallback():
    assert not shutil.which("pip") and not shutil.which("cc")
    install_package()
    assert (
        get_unit_property("ActiveState"),
        get_unit_property("UnitFileState"),
        get_unit_property("Type"),
    ) == ("active", "enabled", "notify")
    assert run_shell(f"ps -o user= {get_unit_property('MainPID')}") == "_emosense"
    wait_until(lambda: get_state()["status"] == "camera_down")
    assert run_shell(f"{PYTHON} -c 'import numpy; print(numpy.__file__)'").startswith("/usr/lib/python3/")


def test_package_adds_one_import_name_and_ignores_local_models_module():
    assert run_shell("cat /usr/lib/emosense/lib/*/site-packages/emosense-*/top_level.txt") == "emosense"
    script = (
        "import emosense, models, numpy; print(models.IS_LOCAL, *emosense.rows(numpy.zeros((99, 99), 'u1')))"
    )
    assert "'absent'" in run_shell(f'cd $(mktemp -d); echo IS_LOCAL = 1 >models.py; {PYTHON} -c "{script}"')
    run_shell("cd $(mktemp -d); echo 'raise SystemExit(1)' >models.py; PYTHONPATH=. emosense config")


def test_package_excludes_development_tools():
    assert run_shell("find /usr/lib/emosense -name pretraining -o -name doc_tools") == ""


def test_unit_is_valid_and_sandboxed():
    assert run_shell("systemd-analyze verify --man=no emosense.service 2>&1") == ""
    print(exposure := run_shell("systemd-analyze security emosense").splitlines()[-1])
    assert float(re.search(r"\d+\.\d", exposure)[0]) <= 2.5


def test_event_is_published_to_mqtt():
    restart_service(DEMO_CONFIG)
    print(event := receive_message("event"))
    assert event["emotion"] in {"happy", "neutral", "absent"}


def test_only_video_group_can_access_control_socket():
    run_shell("useradd -m -G video member; useradd -m guest")
    assert "capture to event" in run_shell("runuser -l member -c 'emosense bench'")
    assert "adduser $USER video" in run_shell("! runuser -l guest -c 'emosense pause' 2>&1")
    assert "Permission denied" in run_shell("! runuser -u member cat /etc/emosense/secrets.toml 2>&1")


def test_any_user_can_analyze_evaluate_and_check_config():
    script = """import cv2
from emosense.firmware.capture import demo
image = demo.load_portraits()["happy"]
cv2.imwrite("/tmp/face.jpg", image)
video = cv2.VideoWriter("/tmp/face.mp4", cv2.VideoWriter_fourcc(*"mp4v"), 15, (240, 240), False)
for _ in range(15): video.write(image)
video.release()"""
    run_shell(f"{PYTHON} -c '{script}'")
    for file in ("face.jpg", "--events face.mp4"):
        assert re.search(
            r'"emotion": ?"happy"', run_shell(f"cd /tmp; runuser -u guest -- emosense analyze {file}")
        )
    run_shell("mkdir -p /tmp/set/happy; cp /tmp/face.jpg /tmp/set/happy")
    assert re.search(r'"accuracy": ?1', run_shell("runuser -u guest -- emosense evaluate --json /tmp/set"))
    assert "may not read" not in run_shell("runuser -l guest -c 'emosense config' 2>&1")


def test_bash_completes_subcommands():
    completion_function = run_shell(
        "source /usr/share/bash-completion/completions/emosense; complete -p emosense"
    ).split()[-2]
    script = f"COMP_WORDS=(emosense doc) COMP_CWORD=1; {completion_function} emosense; echo $COMPREPLY"
    assert run_shell(f"source /usr/share/bash-completion/completions/emosense; {script}") == "doctor"


def test_watchdog_restarts_hung_daemon():
    boot_id = receive_message("event")["boot"]
    run_shell(f"kill -STOP {get_unit_property('MainPID')}")
    wait_until(
        lambda: get_unit_property("NRestarts") == "1" and get_unit_property("ActiveState") == "active", 180
    )
    assert "Failed with result 'watchdog'" in run_shell("journalctl -u emosense")
    assert receive_message("event")["boot"] != boot_id


def test_template_runs_one_daemon_for_each_camera():
    assert run_shell("systemd-analyze verify --man=no emosense@door.service 2>&1") == ""
    for name in CAMERA_NAMES:
        Path(f"/etc/emosense/cameras/{name}.toml").write_text(f"{DEMO_CONFIG}fps = 4\n")
    run_shell(f"systemctl enable --now {CAMERA_UNITS}")
    for name in CAMERA_NAMES:
        assert json.loads(run_shell(f"mosquitto_sub -t emosense/{name}/event -C 1 -W 120"))["device"] == name
    exposure = run_shell("systemd-analyze security emosense@door").splitlines()[-1]
    assert float(re.search(r"\d+\.\d", exposure)[0]) <= 2.5

    run_shell("emosense-camera door pause")
    assert get_camera_statuses() == {"door": "paused", "back-yard": "ok"}
    assert run_shell("emosense status") == "ok"
    assert re.search(r"ok +broker", run_shell("emosense-camera back-yard doctor || true"))
    assert "with sudo" in run_shell("! runuser -u member emosense-camera door status 2>&1")


def test_upgrade_preserves_settings_and_calibrations():
    assert "demo" in run_shell("! runuser -l member -c 'emosense teach --resting' </dev/null 2>&1")
    installed_path = "/var/lib/emosense/taught/default/000001.npz"
    run_shell(f"install -D -o _emosense -g _emosense -m 640 {CALIBRATION_PATH} {installed_path}")
    run_shell("chown -R _emosense: /var/lib/emosense/taught")
    restart_service(DEMO_CONFIG)
    assert "neutral, wink" in run_shell("runuser -l member -c 'emosense teach --list'")
    run_shell("emosense pause")
    wait_until(Path("/var/lib/emosense/pause-published").exists)
    checksums = run_shell("find /var/lib/emosense -type f | sort | xargs sha256sum")
    run_shell(f"dpkg-deb -R {PACKAGE} /tmp/next; sed -i 's/^Version: .*/&+next/' /tmp/next/DEBIAN/control")
    run_shell("dpkg-deb -Znone --build /tmp/next /tmp/next.deb; rm -r /tmp/next")
    previous_pid = get_unit_property("MainPID")
    install_package("/tmp/next.deb")
    assert run_shell("dpkg-query -W emosense").endswith("+next")
    assert get_unit_property("ActiveState") == "active" and get_unit_property("MainPID") != previous_pid
    assert CONFIG_PATH.read_text() == DEMO_CONFIG
    assert run_shell("find /var/lib/emosense -type f | sort | xargs sha256sum") == checksums
    assert get_state()["status"] == "paused"
    wait_until(lambda: get_camera_statuses() == {"door": "paused", "back-yard": "ok"})
    assert "0 lessons left" in run_shell("emosense teach --undo")


def test_purge_removes_files_accounts_and_processes():
    assert find_files_and_accounts()
    run_shell("apt-get purge -y emosense")
    assert find_files_and_accounts() == ""
    assert run_shell("! pgrep -f '[e]mosense run'") == ""


@pytest.mark.parametrize("has_user_account", [False, True])
def test_upgrade_renames_service_account_and_preserves_user_account(has_user_account):
    if has_user_account:
        run_shell("useradd --create-home --shell /bin/bash emosense")
    # Rebuild the package like release 0.1.0, whose service account is `emosense`.
    run_shell(f"""dpkg-deb -R {PACKAGE} /tmp/old; cd /tmp/old; sed -i 's/^Version: .*/&~old/' DEBIAN/control
        sed -i s/_emosense/emosense/g DEBIAN/post* usr/lib/sysusers.d/* usr/lib/systemd/system/*
        dpkg-deb -Znone --build . /tmp/old.deb; rm -r /tmp/old""")
    install_package("/tmp/old.deb")
    run_shell("""echo 'device.name = "preserved"' >/etc/emosense/secrets.toml""")
    restart_service(DEMO_CONFIG)
    run_shell("emosense pause")
    assert run_shell(f"ps -o user= {get_unit_property('MainPID')}") == "emosense"

    install_package()
    assert run_shell(f"ps -o user= {get_unit_property('MainPID')}") == "_emosense"
    assert (get_state()["status"], get_state()["name"]) == ("paused", "preserved")
    run_shell("emosense resume; apt-get purge -y emosense")
    assert run_shell("grep -o '^_*emosense:' /etc/passwd || true") == (
        "emosense:" if has_user_account else ""
    )
    run_shell("userdel --remove emosense || true")


def test_arm64_libraries_are_aligned_for_16k_pages(tmp_path):
    run_shell(f"dpkg-deb -x {PACKAGE.replace('$(dpkg --print-architecture)', 'arm64')} {tmp_path}")
    libraries = [file for file in Path(tmp_path).rglob("*.so*") if file.is_file()]
    assert any("kernels" in str(file) for file in libraries)
    for library in libraries:
        elf = library.read_bytes()
        machine, table_offset, entry_size, entry_count = struct.unpack_from("<H12xQ14xHH", elf, 18)
        segments = [
            struct.unpack_from("<I4xQQ", elf, table_offset + index * entry_size)
            for index in range(entry_count)
        ]
        assert machine == EM_AARCH64, library
        assert all(
            (address - offset) % 16384 == 0 for kind, offset, address in segments if kind == PT_LOAD
        ), library
