"""The faults of an IP camera. Each message contains only the redacted URL."""

from emosense.common.errors import CHECK_NETWORK_REMEDY, CameraError
from emosense.firmware.capture.camera_source import CameraSource

RETRY_NOTE = (
    "cameras lock an account after a few failures, so the next attempt may be up to an hour away: "
    "pause and resume to try now"
)
LOGIN_REMEDY = (
    f"give them in camera.source as rtsp://USER:PASSWORD@HOST/PATH, or the same with http://; {RETRY_NOTE}"
)
PATH_REMEDY = "copy the full stream or snapshot URL from the camera's manual into camera.source"
TLS_REMEDY = "if the camera has a self-signed certificate, as most do, set camera.verify_tls = false"
BUSY_REMEDY = "close its other viewers, use its smaller stream, or restart it"
NOT_ENOUGH_BANDWIDTH = 453  # an RTSP status
TOO_MANY_REQUESTS = 429


class NetworkCameraError(CameraError):
    def __init__(self, source: CameraSource, predicate: str, remedy: str) -> None:
        super().__init__(f"the camera at {source.name} {predicate}", remedy)


class LoginError(NetworkCameraError):
    """The camera may count each attempt towards locking the account."""


def make_status_error(source: CameraSource, status: int) -> CameraError:
    """Return the error for an HTTP or RTSP `status` other than success."""
    if status in (401, 403):
        return LoginError(source, "refused the login: the user or password is wrong", LOGIN_REMEDY)
    if status in (NOT_ENOUGH_BANDWIDTH, TOO_MANY_REQUESTS):
        return NetworkCameraError(
            source, f"has no bandwidth for another viewer (status {status})", BUSY_REMEDY
        )
    if status >= 500:
        return NetworkCameraError(source, f"reports an error of its own (status {status})", BUSY_REMEDY)
    return NetworkCameraError(
        source, f"answers, but has no stream at that path (status {status})", PATH_REMEDY
    )


def make_redirect_loop_error(source: CameraSource) -> CameraError:
    return NetworkCameraError(source, "redirects in a loop", PATH_REMEDY)


def make_no_image_error(source: CameraSource) -> CameraError:
    return NetworkCameraError(source, "answers, but sends no image", PATH_REMEDY)


def make_timeout_error(source: CameraSource) -> CameraError:
    return NetworkCameraError(source, "does not answer", CHECK_NETWORK_REMEDY)


def make_unreachable_error(source: CameraSource, cause: str | None) -> CameraError:
    return NetworkCameraError(source, f"cannot be reached ({cause})", CHECK_NETWORK_REMEDY)
