"""Edits of a camera's URL, whose login and path the web UI never shows.

The fields `camera.user` and `camera.password` exist only in the API. They are stored inside `camera.source`,
so a login cannot outlive its URL.
"""

from typing import Annotated

import msgspec

from emosense.appliance.config.flatten import Table
from emosense.appliance.config.form_metadata import make_form_metadata
from emosense.common.errors import UsageError
from emosense.firmware.capture.camera_url import REDACTED_PATH, parse_camera_url

SOURCE_KEY, USER_KEY, PASSWORD_KEY = "camera.source", "camera.user", "camera.password"
LOGIN_FIELD_TYPES = {
    USER_KEY: Annotated[
        str,
        msgspec.Meta(pattern=r"^[^:]{0,200}\Z", description="at most 200 characters, with no colon"),
        make_form_metadata("Camera user", "For a network camera."),
    ],
    PASSWORD_KEY: Annotated[
        str, msgspec.Meta(max_length=200), make_form_metadata("Camera password", "Sent only to that host.")
    ],
}


def get_login_values(source: str) -> Table:
    url = parse_camera_url(source)
    return dict(zip(LOGIN_FIELD_TYPES, url.login if url else ("", ""), strict=True))


def merge_camera_fields(values: Table, current_source: str) -> Table:
    """Return the flat, valid `values` with the login fields merged into a complete `camera.source`.

    A URL with the current scheme and host keeps the current login, and the path if it is still redacted.
    """
    merged = {key: value for key, value in values.items() if key not in LOGIN_FIELD_TYPES}
    source = values.get(SOURCE_KEY, current_source)
    if not (url := source and parse_camera_url(source)):
        if any(values.get(key) for key in LOGIN_FIELD_TYPES):
            raise UsageError(
                f"a camera login requires a URL in {SOURCE_KEY}, such as rtsp://192.168.1.20/stream",
                setting_keys=[SOURCE_KEY, *LOGIN_FIELD_TYPES],
            )
        return merged
    if url.is_ambiguous:
        return merged | {SOURCE_KEY: source}  # for validation to reject
    current_url = parse_camera_url(current_source)
    if current_url and url.has_same_host(current_url):
        url = url._replace(
            credentials=url.credentials or current_url.credentials,
            path=current_url.path if url.path == REDACTED_PATH else url.path,
        )
    if values.keys() & LOGIN_FIELD_TYPES.keys():
        user, password = url.login
        url = url.replace_login(values.get(USER_KEY, user), values.get(PASSWORD_KEY, password))
    elif SOURCE_KEY not in values:
        return merged
    return merged | {SOURCE_KEY: url.url}
