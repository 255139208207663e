"""The HTTP server: the web UI and the API, on a TCP port and on the Unix control socket."""

import asyncio
import html
import logging
import os
import socket
import threading
from pathlib import Path
from urllib.parse import quote

from aiohttp import hdrs, web
from aiohttp.http import HttpProcessingError
from aiohttp.typedefs import Handler

from emosense.appliance.control.socket_path import connect_socket, get_socket_path, open_socket_address
from emosense.appliance.service.calibration.manager import CalibrationManager
from emosense.appliance.service.controls import (
    IndicatorControl,
    PauseControl,
    PredictionRateControl,
    ZoneControl,
)
from emosense.appliance.service.event_bus import EventBus
from emosense.appliance.service.health import HealthReporter
from emosense.appliance.service.history import HistoryReader
from emosense.appliance.service.outbox import Outbox
from emosense.appliance.service.rules.engine import RuleEngine
from emosense.appliance.service.rules.manager import RuleManager
from emosense.appliance.service.settings_manager import SettingsManager
from emosense.appliance.service.snapshot import SnapshotGetter
from emosense.appliance.service.totals import Totals
from emosense.appliance.web.api import CalibrationApi, ControlApi, SettingsApi, StatusApi
from emosense.appliance.web.auth import AccessControl
from emosense.appliance.web.frame_stream import FrameStream
from emosense.appliance.web.json_body import make_json_response
from emosense.appliance.web.metrics import Metrics
from emosense.appliance.web.preview import Preview
from emosense.appliance.web.rules_api import RulesApi
from emosense.appliance.web.sse import EventStream, LiveStream
from emosense.appliance.web.state_serializer import StateSerializer
from emosense.appliance.web.stream_connections import StreamConnections
from emosense.appliance.web.totals import TotalsApi
from emosense.common.errors import EmosenseError, ForbiddenError, UsageError

STATIC_DIRECTORY = Path(__file__).parent / "page"
SCHEMA_DIRECTORY = Path(__file__).parents[1] / "schemas"
MAX_BODY_BYTES = 64 << 10
MAX_HEADER_BYTES = 1024
MAX_CONNECTIONS = 400
MAINTENANCE_INTERVAL_SECONDS, QUIET_INTERVAL_SECONDS = 1, 3  # the latter while there is no client
SETTING_KEYS_HEADER = "Emosense-Setting-Keys"  # the rejected settings, percent-encoded and comma-separated
COMMON_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "Server": "emosense",
    "X-Content-Type-Options": "nosniff",
}
HTML_ERROR_TEMPLATE = """<!doctype html><html lang="en"><meta name="viewport" content="width=device-width">
<title>emosense</title><h1>emosense</h1><p>{}.</p><p><a href="">Try again</a></p>"""

log = logging.getLogger(__name__)
# aiohttp logs a malformed request with a traceback that quotes its headers, including any password.
log.addFilter(lambda record: not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError)))


class WebServer:
    """Builds the route handlers and serves them. Handlers read snapshots on the event loop, and run every
    blocking service call in a thread, so that no request stalls the open streams.
    """

    def __init__(
        self,
        *,
        get_snapshot: SnapshotGetter,
        bus: EventBus,
        health: HealthReporter,
        outbox: Outbox,
        pause_control: PauseControl,
        zone_control: ZoneControl,
        indicators: IndicatorControl,
        prediction_rate: PredictionRateControl,
        settings_manager: SettingsManager,
        calibration: CalibrationManager,
        history: HistoryReader,
        totals: Totals,
        rule_engine: RuleEngine,
        rule_manager: RuleManager,
    ) -> None:
        self._health = health
        self._settings = get_snapshot().settings.web  # [web] cannot be changed at run time
        self._access_control = AccessControl(self._settings)
        self._connections = StreamConnections()
        self._serializer = StateSerializer(get_snapshot, bus, outbox, totals)
        self._preview = Preview(get_snapshot, bus, indicators, self._connections)
        event_stream = EventStream(bus, self._connections)
        live_stream = LiveStream(
            get_snapshot, bus, self._serializer, event_stream, self._connections, rule_engine.request_levels
        )
        metrics = Metrics(get_snapshot, bus, outbox)

        # Every call of `run` reuses this event loop and application, because aiohttp's caches would retain
        # the routes of each discarded application.
        self._loop = asyncio.new_event_loop()
        frame_stream = FrameStream(get_snapshot, bus, prediction_rate, self._connections, self._loop)
        self.application = web.Application(middlewares=[self._handle_request], client_max_size=MAX_BODY_BYTES)
        self.application.on_response_prepare.append(self._add_headers)
        self.application.add_routes(
            [
                web.get("/", _get_index_html),
                web.static("/page", STATIC_DIRECTORY),
                web.static("/api/schemas", SCHEMA_DIRECTORY),
                *event_stream.get_routes(),
                *live_stream.get_routes(),
                *frame_stream.get_routes(),
                *self._preview.get_routes(),
                *TotalsApi(get_snapshot, totals).get_routes(),
                *StatusApi(get_snapshot, self._serializer, metrics, history).get_routes(),
                *SettingsApi(get_snapshot, settings_manager).get_routes(),
                *ControlApi(self._serializer, pause_control, zone_control, indicators).get_routes(),
                *RulesApi(get_snapshot, rule_manager).get_routes(),
                *CalibrationApi(get_snapshot, calibration).get_routes(),
            ]
        )

    def run(self, stop: threading.Event) -> None:
        serve_task = self._loop.create_task(self._serve_requests(stop))
        try:
            self._loop.run_until_complete(serve_task)
        finally:  # if the event loop itself raised, the task still holds the listening sockets
            serve_task.cancel()
            self._loop.run_until_complete(asyncio.wait([serve_task]))

    async def _serve_requests(self, stop: threading.Event) -> None:
        runner = web.AppRunner(
            self.application,
            logger=log,
            access_log=None,
            auto_decompress=False,
            handler_cancellation=True,
            keepalive_timeout=60,
            shutdown_timeout=0.5,
        )
        await runner.setup()
        is_socket_bound = is_port_bound = False
        try:
            while not stop.is_set():
                # Each address is retried independently, since either may be in use temporarily.
                is_socket_bound = is_socket_bound or await self._bind_control_socket(runner)
                is_port_bound = is_port_bound or await self._bind_port(runner)
                is_in_use = (runner.server and runner.server.connections) or self._preview.is_indicator_on
                is_quiet = is_socket_bound and is_port_bound and not is_in_use
                await asyncio.to_thread(
                    stop.wait, QUIET_INTERVAL_SECONDS if is_quiet else MAINTENANCE_INTERVAL_SECONDS
                )
                self._serializer.sample_usage()
                self._preview.expire_indicator()
                # Close the oldest, so that file descriptors remain for the camera and the broker.
                for connection in runner.server.connections[:-MAX_CONNECTIONS] if runner.server else ():
                    connection.force_close()
        finally:
            self._connections.close()
            await runner.cleanup()
            if is_socket_bound:
                get_socket_path().unlink(missing_ok=True)

    async def _bind_port(self, runner: web.AppRunner) -> bool:
        """Listen on web.host and web.port, report the status of `web`, and return whether it is ok."""
        host, port = self._settings.host, self._settings.port
        site = web.TCPSite(runner, host, port)
        try:
            await site.start()
        except (OSError, UnicodeError) as error:
            await site.stop()
            message = f"cannot listen on web.host {host}, web.port {port}: {_describe_os_error(error)}"
            remedy = (
                "choose a free web.port (below 1024 needs a privilege), and a web.host that this machine has"
            )
            self._health.report_fault("web", EmosenseError(message, remedy))
            return False
        bound_port = next(address[1] for address in runner.addresses if isinstance(address, tuple))
        self._health.report_ok("web", f"the page is at http://{_format_url_host(host)}:{bound_port}/")
        return True

    async def _bind_control_socket(self, runner: web.AppRunner) -> bool:
        """Listen on the Unix socket, report the status of `control`, and return whether it is ok."""
        path = get_socket_path()
        listener = socket.socket(socket.AF_UNIX)
        try:
            if existing_connection := connect_socket(path, timeout=1):
                existing_connection.close()
                raise OSError("another sensor listens there")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.unlink(missing_ok=True)
            with open_socket_address(path) as address:
                listener.bind(address)
            path.chmod(0o660)  # must precede listen(): the file mode is this socket's only access control
        except OSError as error:
            listener.close()
            message = f"commands cannot use {path}: {_describe_os_error(error)}"
            self._health.report_fault("control", EmosenseError(message))
            return False
        await web.SockSite(runner, listener).start()
        self._health.report_ok("control")
        return True

    @web.middleware
    async def _handle_request(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        """Apply access control to TCP requests, and convert exceptions to error responses."""
        try:
            connection = request.get_extra_info("socket")
            if connection is None or connection.family != socket.AF_UNIX:
                self._access_control.check_request(request)
            return await handler(request)
        except web.HTTPError as error:
            return _make_http_error_response(request, error)
        except EmosenseError as error:
            return _make_service_error_response(error)

    async def _add_headers(self, request: web.Request, response: web.StreamResponse) -> None:
        response.headers.update(COMMON_HEADERS | self._access_control.get_cors_headers(request))


async def _get_index_html(_request: web.Request) -> web.FileResponse:
    return web.FileResponse(STATIC_DIRECTORY / "index.html")


def _make_http_error_response(request: web.Request, error: web.HTTPError) -> web.Response:
    """Return `error` as HTML for a browser that navigates to `/`, and otherwise as `{"error": ...}`."""
    if request.path == "/" and "text/html" in request.headers.get(hdrs.ACCEPT, ""):
        message = error.text or ""
        document = HTML_ERROR_TEMPLATE.format(html.escape(message[:1].upper() + message[1:]))
        response = web.Response(text=document, status=error.status, content_type="text/html")
    else:
        response = make_json_response({"error": error.text}, error.status)
    error.headers.popall(hdrs.CONTENT_TYPE, None)
    response.headers.extend(error.headers)
    return response


def _make_service_error_response(error: EmosenseError) -> web.Response:
    status = 400 if isinstance(error, UsageError) else 403 if isinstance(error, ForbiddenError) else 409
    response = make_json_response({"error": str(error)}, status)
    encoded_keys = ",".join(quote(key, errors="replace") for key in error.setting_keys)
    # An unknown key is echoed from the request, so it can exceed the header size that clients accept.
    if 0 < len(encoded_keys) <= MAX_HEADER_BYTES:
        response.headers[SETTING_KEYS_HEADER] = encoded_keys
    return response


def _format_url_host(host: str) -> str:
    """Return `host` as it appears in a URL; a wildcard address becomes the machine's mDNS name."""
    if host in ("0.0.0.0", "::"):
        return f"{socket.gethostname()}.local"
    return f"[{host}]" if ":" in host else host


def _describe_os_error(error: Exception) -> str:
    """Return the `strerror` text of `error` if it has an errno, without the context that asyncio adds."""
    error_number = getattr(error, "errno", None) or 0
    return os.strerror(error_number) if error_number > 0 else str(error)
