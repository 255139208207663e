import re
from contextlib import closing
from urllib.parse import quote, unquote, urlsplit

import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

from emosense.appliance.cli.cli import main
from emosense.appliance.config.loader import build_settings
from emosense.common.errors import UsageError
from emosense.firmware.capture import http_camera, ip_camera
from emosense.firmware.capture.camera_source import PATTERN, CameraSource
from emosense.firmware.capture.capture_rate import CaptureRate
from emosense.firmware.capture.frame import CaptureConfig, RawFrame
from tests.support.fake_camera import make_scene
from tests.support.web_camera import WebCamera


@settings(derandomize=True, deadline=None)
@given(st.text("ab1@/#?:! ü$", min_size=1), st.booleans(), st.sampled_from(["", "/live", "/s?user=a&pw=x@y"]))
def test_password_is_accepted_raw_or_percent_encoded(password, is_escaped, path):
    url = f"RTSP://admin:{quote(password, safe='') if is_escaped else password}@cam.lan:8554{path}"
    assert re.match(PATTERN, url)
    source = CameraSource.parse(url)
    components = urlsplit(source.url)
    assert (components.username, unquote(components.password), components.port) == ("admin", password, 8554)
    assert source.url.endswith(f"@cam.lan:8554{path}")
    assert source.name == "rtsp://cam.lan:8554/" + ("..." if path else "")
    assert CameraSource.parse(source.name).kind == "network"


@pytest.mark.parametrize(
    "url",
    [
        "rtsp://admin:hunter2@cam/live",
        "http://cam/snap.jpg?user=admin&password=hunter2",
        "rtsp://cam/user=admin&password=hunter2&channel=1",
        "rtmp://admin:hunter2@cam/live",
        "rtsp:/admin:hunter2@cam/live",
        " rtsp://admin:hunter2@cam/live",
        "rtsp//admin:hunter2@cam/live",
        "admin:hunter2@192.0.2.1/live",
        "rtsp://admin:hunter2@/live",
    ],
)
def test_commands_never_print_password_of_valid_or_malformed_url(url):
    for arguments in (
        ["config", "--set", f"camera.source={url}", "--set", "camera.frozen_after=1"],
        ["config", "--json", "--set", f"camera.source={url}"],
        ["config", "--set", f"camera.rotation={url}"],
        ["config", "--set", url],
        ["analyze", url],
    ):
        output = CliRunner().invoke(main, arguments, catch_exceptions=False).output
        assert output and "hunter2" not in output


@pytest.mark.parametrize(
    "url",
    [
        "http://admin:hunter2@cam/a@other/snap.jpg",
        "rtsp://admin:hunter2@cam:554/live?ann@other",
        "rtsp://admin:hunter2@a@cam/live@other",
        "http://cam:8080/ann@other/hunter2",
        "http://[::1]:80/hunter2@other",
    ],
)
def test_url_with_an_at_sign_that_may_be_in_its_path_is_rejected(url):
    with pytest.raises(UsageError, match=r"ambiguous.*%40") as caught:
        build_settings({"camera.source": url})
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(
    "remainder", ["admin:p@ss@cam/a%40b", "admin:pa/ss@cam/live", "cam/a@b", "admin:pw@cam/s?mail=a@b"]
)
def test_unambiguous_url_names_the_camera(remainder):
    assert (
        build_settings({"camera.source": f"http://{remainder}"}).camera.parsed_source.name == "http://cam/..."
    )


def test_camera_is_contacted_directly_despite_http_proxy(monkeypatch):
    monkeypatch.setattr(http_camera, "CONNECT_TIMEOUT_SECONDS", 60.0)
    monkeypatch.setattr(http_camera, "READ_TIMEOUT_SECONDS", 60.0)
    # The proxy answers 404 to the absolute URL of a proxied request.
    with closing(WebCamera(make_scene(), "Basic")) as camera, closing(WebCamera(make_scene())) as proxy:
        monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{proxy.server_port}")
        monkeypatch.delenv("no_proxy", raising=False)
        config = CaptureConfig(CameraSource.parse(camera.get_url("/capture.jpg")))
        with closing(ip_camera.capture_frames(config, CaptureRate(15))) as frames:
            assert isinstance(next(frames), RawFrame)


@pytest.mark.parametrize(
    "name", ["clip.mp4", "/srv/a:b@c.avi", "https.mp4", "me@home.avi", "./10:30@home.avi"]
)
def test_url_like_file_name_parses_as_file(name):
    assert re.match(PATTERN, name) and CameraSource.parse(name).kind == "file"
