import logging
import socket

import pytest

from emosense.appliance.config.loader import build_settings
from emosense.appliance.control import client
from emosense.appliance.control.socket_path import get_socket_path
from emosense.appliance.web import auth
from emosense.appliance.web.auth import LoginRateLimiter
from emosense.common.errors import UsageError

PASSWORD = "pä:ss wörd"
CREDENTIALS = f"emosense:{PASSWORD}"


@pytest.fixture
def protected_web(start_web):
    return start_web(web={"password": PASSWORD, "preview": True, "names": ["Hall.Example.org"]})


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "192.0.2.7", "hall.local"])
def test_non_loopback_host_requires_password(host):
    with pytest.raises(UsageError, match=r"web\.password"):
        build_settings({"web.host": host})


def test_every_route_except_healthz_requires_credentials(protected_web):
    routes = [
        (route.method, route.resource.canonical)
        for route in protected_web.server.application.router.routes()
        if route.resource.canonical != "/healthz"
    ]
    assert len(routes) > 15
    for method, route in [
        *routes,
        ("GET", "/page/main.js"),
        ("GET", "/unknown"),
        ("GET", "/healthz/../metrics"),
    ]:
        response = protected_web.open_response(route, method)
        assert (route, response.status) == (route, 401)
        assert response.headers["WWW-Authenticate"].startswith("Basic")
    assert protected_web.send_request("/healthz").json == {"status": "starting"}
    assert protected_web.send_request("/api/state", credentials=CREDENTIALS).status == 200


def test_wrong_and_malformed_credentials_are_rejected(protected_web):
    for credentials in ("emosense:", f"other:{PASSWORD}", CREDENTIALS + "x"):
        assert protected_web.send_request("/", credentials=credentials).status == 401
    for header in ("Basic", "Basic ???=", "Basic é", "Bearer abc"):
        assert protected_web.send_request("/", headers={"Authorization": header}).status == 401


def test_unauthorized_response_has_percent_encoded_user_header(start_web):
    web = start_web(web={"user": "zoë, admin", "password": PASSWORD})
    assert web.send_request("/api/state").headers["Emosense-User"] == "zo%C3%AB%2C%20admin"


def test_rate_limit_applies_to_correct_password(protected_web, monkeypatch):
    monkeypatch.setattr(auth, "ATTEMPT_INTERVAL_SECONDS", 600)
    statuses = [
        protected_web.send_request("/", credentials=f"emosense:{attempt}").status for attempt in range(12)
    ]
    assert statuses == [401] * 10 + [429] * 2
    response = protected_web.send_request("/", credentials=CREDENTIALS)
    assert response.status == 429
    assert 0 < int(response.headers["Retry-After"]) <= 600
    assert protected_web.send_request("/healthz").json == {"status": "starting"}


def test_rate_limiter_refills_over_time_per_address():
    rate_limiter = LoginRateLimiter()
    for _ in range(10):
        rate_limiter.record_failure("a", 100)
    assert rate_limiter.get_retry_delay("a", 100) == 5
    assert rate_limiter.get_retry_delay("a", 105) == 0
    assert rate_limiter.get_retry_delay("b", 100) == 0


def test_untracked_addresses_use_one_bucket(monkeypatch):
    monkeypatch.setattr(auth, "MAX_TRACKED_ADDRESSES", 4)
    rate_limiter = LoginRateLimiter()
    for address in range(14):
        rate_limiter.record_failure(str(address), 100)
    assert rate_limiter.get_retry_delay("new", 100) == 5


def test_host_header_must_be_known_name_or_ip_address(protected_web):
    hostname = socket.gethostname().partition(".")[0]
    for host in ("localhost:80", "[::1]:8080", "192.0.2.7", f"{hostname}.local", "HALL.example.org.:8080"):
        response = protected_web.send_request("/", credentials=CREDENTIALS, headers={"Host": host})
        assert response.status == 200, host
    for host in (
        "evil.example",
        f"{hostname}.evil.example",
        "127.0.0.1.evil.example",
        "[",
        "hall.example.org.x",
    ):
        response = protected_web.send_request("/", credentials=CREDENTIALS, headers={"Host": host})
        assert response.status == 403, host
        assert "web.names" in response.json["error"]


def test_cross_site_requests_are_rejected(web):
    def request_pause(headers):
        return web.send_request("/api/pause", "POST", {"paused": True}, headers=headers)

    for headers in (
        {"Origin": "http://evil.example"},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:1"},
        {"Sec-Fetch-Site": "cross-site"},
    ):
        assert request_pause(headers).status == 403
        assert web.send_request("/api/state", headers=headers).status == 403
    assert request_pause({"Content-Type": "text/plain"}).status == 415
    assert not web.snapshot.pause.is_paused
    navigation_headers = {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}
    assert web.send_request("/", headers=navigation_headers).status == 200
    assert request_pause({"Origin": web.url.removesuffix("/")}).status == 200


def test_reverse_proxy_may_remove_the_port_from_the_host_header(protected_web):
    """nginx's `proxy_set_header Host $host` passes only the name."""

    def request_pause(origin, **headers):
        headers = {"Host": "hall.example.org", "Origin": origin} | headers
        return protected_web.send_request(
            "/api/pause", "POST", {"paused": True}, credentials=CREDENTIALS, headers=headers
        ).status

    assert request_pause("https://other.example.org:8443") == 403
    assert request_pause("https://hall.example.org:9000", **{"Sec-Fetch-Site": "same-site"}) == 403
    assert request_pause("https://hall.example.org:8443", **{"Sec-Fetch-Site": "same-origin"}) == 200
    assert request_pause("http://hall.example.org:8000") == 200
    rewritten = {"Host": "hall.example.org:80", "Sec-Fetch-Site": "same-origin"}
    assert request_pause("https://hall.example.org:8443", **rewritten) == 200
    headers = {"Host": "hall.example.org", "Referer": "https://hall.example.org:8443/"}
    assert "WWW-Authenticate" not in protected_web.send_request("/api/state", headers=headers).headers
    preflight = protected_web.open_response(
        "/api/pause", "OPTIONS", headers=headers | {"Origin": "http://hall.example.org:9000"}
    )
    assert "Access-Control-Allow-Origin" not in preflight.headers


def test_secrets_are_absent_from_responses_and_log(start_web, caplog):
    caplog.set_level(logging.DEBUG)
    web = start_web(web={"password": "web-secret"}, mqtt={"user": "hall", "password": "mqtt-secret"})
    web.send_request("/", credentials="emosense:mistyped-secret")
    with socket.create_connection(("127.0.0.1", web.port)) as connection:
        connection.sendall(b"GET / HTTP/1.1\r\nAuthorization Basic malformed-secret\r\n\r\n")
        assert b" 400 " in connection.recv(100)
    for route in ("/", "/api/state", "/api/history", "/api/teach", "/metrics"):
        assert b"secret" not in web.send_request(route, credentials="emosense:web-secret").body
    assert "failed web login" in caplog.text
    assert "secret" not in caplog.text


def test_control_socket_is_group_accessible_without_password(protected_web):
    assert get_socket_path().stat().st_mode & 0o777 == 0o660
    assert client.DaemonClient().post("/api/pause", {"paused": True})["status"] == "paused"
    with pytest.raises(UsageError, match="paused"):
        client.DaemonClient().post("/api/pause", {"paused": "yes"})
    protected_web.stop_server()
    with pytest.raises(client.DaemonNotRunningError):
        client.DaemonClient().get("/api/state")
