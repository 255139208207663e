"""A fake HTTP camera on loopback. It serves snapshots, and Motion JPEG in the ESP32-CAM firmware's format."""

import base64
import hashlib
import ssl
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import cycle
from urllib.request import parse_http_list, parse_keqv_list

import cv2

BOUNDARY = b"\r\n--123456789000000000000987654321\r\n"
PART_HEADERS = b"Content-Type: image/jpeg\r\nContent-Length: %d\r\nX-Timestamp: 12.000345\r\n\r\n"
FRAME_INTERVAL_SECONDS = 0.04
NOISE_LEVEL_COUNT = 7
USER, PASSWORD = "admin", "p@dmin/hunter2#"


def _compute_digest(*fields):
    return hashlib.md5(":".join(fields).encode()).hexdigest()


class WebCamera(ThreadingHTTPServer):
    """`auth_scheme` is None, "Basic" or "Digest". Responses block while `is_responding` is cleared.

    `transform_jpeg` may alter each image that is sent. If it returns None, a snapshot gets status 503.
    `routes` maps further paths to a function that takes the request handler and writes the response.
    """

    def __init__(self, image, auth_scheme=None, port=0, certificate=None):
        """`certificate` is (certificate path, key path); if it is given, clients connect over TLS."""
        super().__init__(("127.0.0.1", port), _RequestHandler)
        self.scheme = "https" if certificate else "http"
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(*certificate)
            self.socket = context.wrap_socket(self.socket, server_side=True)
        self.routes, self.part_headers, self.is_persistent = {}, PART_HEADERS, False
        self.requests = []  # (path, Authorization header, client port)
        self.failed_login_count = 0
        self.auth_scheme, self.is_responding, self.is_closed = auth_scheme, threading.Event(), False
        self.transform_jpeg = lambda jpeg: jpeg
        self.set_image(image)
        self.is_responding.set()
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def set_image(self, image):
        """Successive images differ in one corner, which simulates sensor noise."""
        images = [cv2.cvtColor(image, cv2.COLOR_GRAY2BGR) for _ in range(NOISE_LEVEL_COUNT)]
        for index, noisy_image in enumerate(images):
            noisy_image[:8, :8] = 100 + 4 * index
        self._jpegs = cycle([cv2.imencode(".jpg", noisy_image)[1].tobytes() for noisy_image in images])

    def capture_jpeg(self):
        return self.transform_jpeg(next(self._jpegs))

    def get_url(self, path, password=PASSWORD):
        return f"{self.scheme}://{USER}:{password}@127.0.0.1:{self.server_port}{path}"

    def close(self):
        self.is_closed = True
        self.is_responding.set()
        self.shutdown()
        self.server_close()


class _RequestHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        self.server.is_responding.wait()
        self.close_connection = not self.server.is_persistent
        self.server.requests.append((self.path, self.headers.get("Authorization"), self.client_address[1]))
        with suppress(ConnectionError):
            if not self._is_authenticated():
                self.server.failed_login_count += "Authorization" in self.headers
                challenge = f'{self.server.auth_scheme} realm="cam", nonce="abc", qop="auth"'
                self.write_response(401, b"", {"WWW-Authenticate": challenge})
            elif route := self.server.routes.get(self.path):
                route(self)
            elif self.path == "/capture.jpg":
                jpeg = self.server.capture_jpeg()
                self.write_response(200 if jpeg else 503, jpeg or b"", {"Content-Type": "image/jpeg"})
            elif self.path in ("/stream", "/boundary-last"):
                self._stream_mjpeg()
            else:
                status = 200 if self.path == "/" else 404
                self.write_response(status, b"<html>", {"Content-Type": "text/html"})

    def _is_authenticated(self):
        scheme, _, credentials = self.headers.get("Authorization", "").partition(" ")
        if scheme != self.server.auth_scheme:
            return not self.server.auth_scheme
        if scheme == "Basic":
            return base64.b64decode(credentials).decode() == f"{USER}:{PASSWORD}"
        fields = parse_keqv_list(parse_http_list(credentials))
        ha1, ha2 = _compute_digest(USER, "cam", PASSWORD), _compute_digest("GET", self.path)  # RFC 2617
        return fields["response"] == _compute_digest(ha1, "abc", fields["nc"], fields["cnonce"], "auth", ha2)

    def write_response(self, status, body, headers):
        """A `body` of None omits Content-Length, so that the caller can stream the body."""
        self.send_response(status)
        for header in (headers | ({} if body is None else {"Content-Length": len(body)})).items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(body or b"")

    def _stream_mjpeg(self):
        content_type = "multipart/x-mixed-replace;boundary=123456789000000000000987654321"
        self.write_response(200, None, {"Content-Type": content_type, "Transfer-Encoding": "chunked"})
        while self.server.is_responding.wait() and not self.server.is_closed:
            part = [
                self.server.part_headers.replace(b"%d", b"%d" % len(jpeg := self.server.capture_jpeg())),
                jpeg,
            ]
            for chunk in [BOUNDARY, *part] if self.path == "/stream" else [*part, BOUNDARY]:
                self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))
            time.sleep(FRAME_INTERVAL_SECONDS)

    def log_message(self, *_):
        pass
