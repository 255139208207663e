"""The client of the daemon's HTTP API on the control socket, which requires no password."""

import http.client
import json
import socket
from pathlib import Path
from typing import Any

from emosense.appliance.control.socket_path import SERVICE_SOCKET_PATH, connect_socket, get_socket_path
from emosense.common.errors import EmosenseError, UsageError
from emosense.common.files import can_use_system_service


class DaemonNotRunningError(EmosenseError):
    """No daemon listens on the control socket."""


class SocketPermissionError(EmosenseError):
    """This user is not in the control socket's group. The message is `detail` followed by `remedy`."""

    def __init__(self, path: Path) -> None:
        self.detail = f"permission denied for {path}"
        remedy = f"run `sudo adduser $USER {path.parent.group()}` and log in again"
        super().__init__(f"{self.detail}: {remedy}", remedy)


class DaemonClient:
    """Connects to this user's `emosense run`, or else to the system service. Methods return decoded JSON."""

    def __init__(self, timeout_seconds: float = 60) -> None:
        self._timeout_seconds = timeout_seconds
        self._socket_paths = [get_socket_path()]
        if can_use_system_service():
            self._socket_paths.append(SERVICE_SOCKET_PATH)

    def get(self, route: str) -> Any:
        return self._send_request("GET", route)

    def post(self, route: str, body: object = None) -> Any:
        return self._send_request("POST", route, json.dumps({} if body is None else body))

    def delete(self, route: str) -> Any:
        return self._send_request("DELETE", route)

    def _open_socket(self) -> socket.socket:
        for path in self._socket_paths:
            try:
                if connection := connect_socket(path, self._timeout_seconds):
                    return connection
            except PermissionError:
                raise SocketPermissionError(path) from None
        raise DaemonNotRunningError(
            "the sensor is not running: start it with `emosense run` or `sudo systemctl start emosense`"
        )

    def _send_request(self, method: str, route: str, body: str | None = None) -> Any:
        connection = http.client.HTTPConnection("localhost")
        try:
            connection.sock = self._open_socket()
            connection.request(method, route, body, {"Content-Type": "application/json"})
            response = connection.getresponse()
            payload = json.load(response)
        except (OSError, ValueError, http.client.HTTPException) as error:
            raise EmosenseError(
                f"the running sensor did not answer {method} {route}: {error}",
                "run `sudo systemctl restart emosense`",
            ) from None
        finally:
            connection.close()
        if response.status >= http.HTTPStatus.BAD_REQUEST:
            error_type = UsageError if response.status == http.HTTPStatus.BAD_REQUEST else EmosenseError
            raise error_type(payload["error"])
        return payload
