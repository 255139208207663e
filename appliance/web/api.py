"""The status, settings, control and calibration routes. The request structs' field names are public."""

import asyncio
from collections.abc import Callable
from typing import Annotated, Any

import msgspec
from aiohttp import hdrs, web

from emosense.appliance.service.calibration.manager import CalibrationManager
from emosense.appliance.service.calibration.recorder import DEFAULT_DURATION_SECONDS
from emosense.appliance.service.controls import IndicatorControl, PauseControl, ZoneControl
from emosense.appliance.service.history import TIMELINE_SPANS_MINUTES, HistoryReader
from emosense.appliance.service.settings_manager import SettingsManager
from emosense.appliance.service.snapshot import SnapshotGetter
from emosense.appliance.web.json_body import make_json_response, parse_body
from emosense.appliance.web.metrics import Metrics
from emosense.appliance.web.state_serializer import StateSerializer
from emosense.common.errors import UsageError
from emosense.models.classification.model_file import MAX_LABELS

METRICS_CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"


class EmptyRequest(msgspec.Struct, forbid_unknown_fields=True):
    pass


class PauseRequest(msgspec.Struct, forbid_unknown_fields=True):
    paused: bool


class ZonesRequest(msgspec.Struct, forbid_unknown_fields=True):
    zones: list[list[float]]


class SessionRequest(msgspec.Struct, forbid_unknown_fields=True, kw_only=True):
    client: Annotated[str, msgspec.Meta(max_length=64)] = ""


class PlanRequest(SessionRequest):
    labels: Annotated[tuple[str, ...], msgspec.Meta(max_length=MAX_LABELS)] = ()
    redo: int | None = None


class RecordRequest(SessionRequest):
    label: str
    duration_seconds: float = msgspec.field(default=DEFAULT_DURATION_SECONDS, name="seconds")


class FinishRequest(SessionRequest):
    confirm: bool = False


class UndoRequest(msgspec.Struct, forbid_unknown_fields=True):
    remove_all: bool = msgspec.field(default=False, name="all")
    calibration_number: int | None = msgspec.field(default=None, name="lesson")


class StatusApi:
    def __init__(
        self,
        get_snapshot: SnapshotGetter,
        serializer: StateSerializer,
        metrics: Metrics,
        history: HistoryReader,
    ) -> None:
        self._get_snapshot = get_snapshot
        self._serializer = serializer
        self._metrics = metrics
        self._history = history

    def get_routes(self) -> list[web.RouteDef]:
        return [
            web.get("/healthz", self._get_health),
            web.get("/metrics", self._get_metrics),
            web.get("/api/state", self._get_state),
            web.get("/api/history", self._get_history),
        ]

    async def _get_health(self, _request: web.Request) -> web.Response:
        """Return only the status: this route is unauthenticated, so it must not expose face data."""
        status = self._get_snapshot().state.status
        return make_json_response({"status": status}, 200 if status in ("ok", "paused") else 503)

    async def _get_metrics(self, _request: web.Request) -> web.Response:
        body = self._metrics.encode_exposition()
        return web.Response(body=body, headers={hdrs.CONTENT_TYPE: METRICS_CONTENT_TYPE})

    async def _get_state(self, _request: web.Request) -> web.Response:
        return make_json_response(self._serializer.serialize_state_with_frame())

    async def _get_history(self, request: web.Request) -> web.Response:
        spans_by_text = {str(span): span for span in TIMELINE_SPANS_MINUTES}
        minutes_text = request.query.get("minutes", "60")
        if minutes_text not in spans_by_text:
            raise UsageError(f"minutes must be {' or '.join(spans_by_text)}, got {minutes_text!r}")
        return await _respond_from_thread(self._history.get_history, spans_by_text[minutes_text])


class SettingsApi:
    def __init__(self, get_snapshot: SnapshotGetter, settings_manager: SettingsManager) -> None:
        self._get_snapshot = get_snapshot
        self._settings_manager = settings_manager

    def get_routes(self) -> list[web.RouteDef]:
        return [
            web.get("/api/settings", self._get_settings),
            web.patch("/api/settings", self._change_settings),
        ]

    async def _get_settings(self, _request: web.Request) -> web.Response:
        return make_json_response(self._get_snapshot().config.describe_settings())

    async def _change_settings(self, request: web.Request) -> web.Response:
        changes = await parse_body(request, dict[str, Any])
        await asyncio.to_thread(self._settings_manager.change_settings, changes)
        return await self._get_settings(request)


class ControlApi:
    def __init__(
        self,
        serializer: StateSerializer,
        pause_control: PauseControl,
        zone_control: ZoneControl,
        indicators: IndicatorControl,
    ) -> None:
        self._serializer = serializer
        self._pause_control = pause_control
        self._zone_control = zone_control
        self._indicators = indicators

    def get_routes(self) -> list[web.RouteDef]:
        return [
            web.post("/api/pause", self._set_paused),
            web.post("/api/zones", self._set_zones),
            web.post("/api/leds/test", self._start_led_test),
        ]

    async def _set_paused(self, request: web.Request) -> web.Response:
        body = await parse_body(request, PauseRequest)
        await asyncio.to_thread(self._pause_control.set_paused, body.paused)
        return make_json_response(self._serializer.serialize_state_with_frame())

    async def _set_zones(self, request: web.Request) -> web.Response:
        body = await parse_body(request, ZonesRequest)
        await asyncio.to_thread(self._zone_control.set_zones, body.zones)
        return make_json_response(self._serializer.serialize_state_with_frame())

    async def _start_led_test(self, request: web.Request) -> web.Response:
        await parse_body(request, EmptyRequest)
        return make_json_response({"leds": await asyncio.to_thread(self._indicators.start_led_test)})


class CalibrationApi:
    """Every route responds with the calibration status."""

    def __init__(self, get_snapshot: SnapshotGetter, calibration: CalibrationManager) -> None:
        self._get_snapshot = get_snapshot
        self._calibration = calibration

    def get_routes(self) -> list[web.RouteDef]:
        return [
            web.get("/api/teach", self._get_status),
            web.delete("/api/teach", self._discard_session),
            web.post("/api/teach/plan", self._plan_session),
            web.post("/api/teach/record", self._start_recording),
            web.post("/api/teach/finish", self._finish_session),
            web.post("/api/teach/renew", self._renew_session),
            web.post("/api/teach/undo", self._remove_calibration),
        ]

    async def _get_status(self, _request: web.Request) -> web.Response:
        return make_json_response(self._get_snapshot().calibration)

    async def _discard_session(self, _request: web.Request) -> web.Response:
        return await _respond_from_thread(self._calibration.discard_session)

    async def _plan_session(self, request: web.Request) -> web.Response:
        body = await parse_body(request, PlanRequest)
        self._require_camera()
        return await _respond_from_thread(self._calibration.plan_session, body.labels, body.client, body.redo)

    async def _start_recording(self, request: web.Request) -> web.Response:
        body = await parse_body(request, RecordRequest)
        self._require_camera()
        return await _respond_from_thread(
            self._calibration.start_recording, body.label, body.duration_seconds, body.client
        )

    async def _finish_session(self, request: web.Request) -> web.Response:
        body = await parse_body(request, FinishRequest)
        return await _respond_from_thread(self._calibration.finish_session, body.client, body.confirm)

    async def _renew_session(self, request: web.Request) -> web.Response:
        body = await parse_body(request, SessionRequest)
        return await _respond_from_thread(self._calibration.renew_session, body.client)

    async def _remove_calibration(self, request: web.Request) -> web.Response:
        body = await parse_body(request, UndoRequest)
        return await _respond_from_thread(
            self._calibration.remove_calibration, body.calibration_number, body.remove_all
        )

    def _require_camera(self) -> None:
        """Raise HTTP 409 unless frames are arriving from a real camera. The web UI displays the text."""
        state = self._get_snapshot().state
        if state.status != "ok":
            raise web.HTTPConflict(text=f"the sensor cannot see you: its status is {state.status}")
        if state.demo:
            raise web.HTTPConflict(text="the demo is playing, and its faces are not yours: connect a camera")


async def _respond_from_thread[**P](
    function: Callable[P, object], *args: P.args, **kwargs: P.kwargs
) -> web.Response:
    """Run the blocking `function` outside the event loop, and return its result as a JSON response."""
    return make_json_response(await asyncio.to_thread(function, *args, **kwargs))
