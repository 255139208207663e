"""Requests an IP camera's URL, with persistent connections, logins and redirects. No proxy is ever used.

FFmpeg's own client is not used: it drops the login at an absolute redirect, reports a redirect loop as an
I/O error, and discards the text with which a camera rejects a login.
"""

import ssl
from contextlib import suppress
from functools import cached_property
from http.client import HTTPConnection, HTTPResponse, HTTPSConnection
from urllib.parse import SplitResult, quote, urljoin, urlsplit

from emosense.firmware.capture import network_errors
from emosense.firmware.capture.camera_url import SAFE_PATH_CHARACTERS, CameraUrl
from emosense.firmware.capture.frame import CaptureConfig
from emosense.firmware.capture.http_auth import Authenticator

MAX_REDIRECT_COUNT = 8
REDIRECT_STATUSES = (301, 302, 303, 307, 308)
MAX_DISCARDED_BYTES = 64 << 10


class _Endpoint:
    """The state of one scheme, host and port."""

    def __init__(self, connection: HTTPConnection) -> None:
        self.connection = connection
        self.authenticator: Authenticator | None = None
        self.cookies: dict[str, str] = {}


class HttpClient:
    def __init__(
        self, config: CaptureConfig, connect_timeout_seconds: float, read_timeout_seconds: float
    ) -> None:
        self._source, self._verify_tls = config.source, config.verify_tls
        self._connect_timeout_seconds, self._read_timeout_seconds = (
            connect_timeout_seconds,
            read_timeout_seconds,
        )
        self._url, camera_url = urlsplit(config.source.url), CameraUrl.parse(config.source.url)
        self._login = camera_url.login if camera_url.credentials else None
        self._endpoints: dict[tuple[str, str | None, int | None], _Endpoint] = {}

    def open_response(self) -> HTTPResponse:
        """Return the successful response. Raises CameraError, OSError or HTTPException.

        Call `close` before the next request, unless the response has been read to its end.
        """
        url = self._url
        for _ in range(MAX_REDIRECT_COUNT + 1):
            # The login goes only to the configured host, and never from HTTPS to plain HTTP.
            is_trusted = url.hostname == self._url.hostname and url.scheme in ("https", self._url.scheme)
            response = self._request_with_login(url, self._login if is_trusted else None)
            if 200 <= response.status < 300:
                return response
            if response.status == 401 and not is_trusted:
                raise network_errors.NetworkCameraError(
                    self._source,
                    f"redirects to {url.scheme}://{url.hostname}/, to which its login is not sent",
                    "put that address in camera.source, with the login",
                )
            if response.status not in REDIRECT_STATUSES or not (location := response.getheader("Location")):
                raise network_errors.make_status_error(self._source, response.status)
            url = self._resolve_location(url, location)
        raise network_errors.make_redirect_loop_error(self._source)

    def close(self) -> None:
        """Close the connections. The next request reconnects."""
        for endpoint in self._endpoints.values():
            endpoint.connection.close()

    def _resolve_location(self, url: SplitResult, location: str) -> SplitResult:
        with suppress(ValueError):
            target = urlsplit(urljoin(url.geturl(), quote(location, f"{SAFE_PATH_CHARACTERS}#", "latin-1")))
            if target.scheme in ("http", "https") and target.hostname and target.port != 0:
                return target
        raise network_errors.NetworkCameraError(
            self._source, "redirects to an address that is not HTTP", network_errors.PATH_REMEDY
        )

    def _request_with_login(self, url: SplitResult, login: tuple[str, str] | None) -> HTTPResponse:
        """A login is sent for at most one new challenge, so a wrong password counts as one failure."""
        endpoint, target = self._get_endpoint(url), (url.path or "/") + (url.query and f"?{url.query}")
        response = self._send_request(endpoint, target)
        for attempt_index in range(2):
            if response.status != 401 or not login:
                break
            endpoint.authenticator = Authenticator(*login, response.headers.get_all("WWW-Authenticate", []))
            if attempt_index == 0 or endpoint.authenticator.is_stale:
                response = self._send_request(endpoint, target)
        if response.status == 401:
            endpoint.authenticator = None
        return response

    def _send_request(self, endpoint: _Endpoint, target: str) -> HTTPResponse:
        connection = endpoint.connection
        headers: dict[str, str | bytes] = {"User-Agent": "emosense", "Accept": "*/*"}
        if endpoint.authenticator:
            headers["Authorization"] = endpoint.authenticator.build_header(target)
        if endpoint.cookies:
            headers["Cookie"] = "; ".join(endpoint.cookies.values())
        is_reused = connection.sock is not None
        try:
            connection.request("GET", target, headers=headers)
            (camera_socket := connection.sock).settimeout(self._connect_timeout_seconds)
            response = connection.getresponse()
        except (ConnectionError, ssl.SSLEOFError):
            connection.close()
            if not is_reused:
                raise
            return self._send_request(endpoint, target)  # the camera had closed the persistent connection
        camera_socket.settimeout(self._read_timeout_seconds)
        for header in response.headers.get_all("Set-Cookie", []):
            cookie = header.partition(";")[0].strip()
            endpoint.cookies[cookie.partition("=")[0]] = cookie
        if not 200 <= response.status < 300:
            if response.length is not None and response.length <= MAX_DISCARDED_BYTES:
                response.read()
            else:
                connection.close()
            response.close()
        return response

    def _get_endpoint(self, url: SplitResult) -> _Endpoint:
        if (key := (url.scheme, url.hostname, url.port)) not in self._endpoints:
            if len(self._endpoints) > MAX_REDIRECT_COUNT:  # each poll may be redirected to a new host
                self.close()
                self._endpoints.clear()
            host, timeout_seconds = url.netloc.rpartition("@")[2], self._connect_timeout_seconds
            self._endpoints[key] = _Endpoint(
                HTTPSConnection(host, timeout=timeout_seconds, context=self._tls_context)
                if url.scheme == "https"
                else HTTPConnection(host, timeout=timeout_seconds)
            )
        return self._endpoints[key]

    @cached_property
    def _tls_context(self) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.set_ciphers("DEFAULT")  # Python's own list omits RSA key exchange, which many cameras need
        if self._verify_tls:
            context.load_default_certs()
        else:
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        return context
