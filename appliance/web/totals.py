"""The /api/totals routes: export as JSON or CSV, and erasure."""

import asyncio
import csv
import io
import re
from collections.abc import Mapping
from datetime import datetime, timedelta
from math import inf
from typing import Any

from aiohttp import hdrs, web

from emosense.appliance.service.snapshot import SnapshotGetter
from emosense.appliance.service.totals import PERIODS, Totals
from emosense.appliance.web.json_body import make_json_response
from emosense.common.errors import UsageError

QUERY_PARAMETERS = ("from", "to", "by")


class TotalsApi:
    def __init__(self, get_snapshot: SnapshotGetter, totals: Totals) -> None:
        self._get_snapshot = get_snapshot
        self._totals = totals

    def get_routes(self) -> list[web.RouteDef]:
        return [
            web.get("/api/totals", self._get_json),
            web.get("/api/totals.csv", self._get_csv),
            web.delete("/api/totals", self._erase_totals),
        ]

    async def _get_json(self, request: web.Request) -> web.Response:
        return make_json_response(await self._query_rows(request))

    async def _get_csv(self, request: web.Request) -> web.Response:
        rows = await self._query_rows(request)
        snapshot, output = self._get_snapshot(), io.StringIO()
        header = rows[0] if rows else ["start", *self._totals.get_columns(snapshot.model.labels)]
        csv.writer(output).writerows([header, *(row.values() for row in rows)])
        disposition = f'attachment; filename="emosense-{snapshot.settings.device.id}-totals.csv"'
        return web.Response(
            text=output.getvalue(), content_type="text/csv", headers={hdrs.CONTENT_DISPOSITION: disposition}
        )

    async def _erase_totals(self, request: web.Request) -> web.Response:
        if request.query.keys() & {"from", "to"}:
            raise UsageError(
                "DELETE erases all totals, so it accepts neither from nor to; nothing was erased"
            )
        _parse_query(request.query)
        await asyncio.to_thread(self._totals.erase_all)
        return await self._get_json(request)

    async def _query_rows(self, request: web.Request) -> list[dict[str, Any]]:
        labels = self._get_snapshot().model.labels
        return await asyncio.to_thread(self._totals.get_rows, labels, *_parse_query(request.query))


def _parse_query(query: Mapping[str, str]) -> tuple[str, float, float]:
    """Return the period, and the Unix times of `from` and `to`. Raises UsageError."""
    if unknown_names := sorted(set(query) - set(QUERY_PARAMETERS)):
        expected_names = ", ".join(QUERY_PARAMETERS)
        raise UsageError(f"unknown query parameter {unknown_names[0]!r}; expected {expected_names}")
    if (period := query.get("by", "hour")) not in PERIODS:
        raise UsageError(f"by must be one of {', '.join(PERIODS)}, got {period!r}")
    since = _parse_timestamp("from", query["from"]) if "from" in query else -inf
    until = _parse_timestamp("to", query["to"]) if "to" in query else inf
    return period, since, until


def _parse_timestamp(parameter_name: str, text: str) -> float:
    """Return the Unix time of the ISO 8601 `text`, in the local time zone unless it has a UTC offset.

    For the parameter `to`, a date without a time means the end of that day.
    """
    is_end_date = parameter_name == "to" and len(text) <= len("YYYY-MM-DD")
    try:
        # URL decoding turns the unescaped "+" of a UTC offset into a space.
        parsed_time = datetime.fromisoformat(re.sub(r"(:\d\d(?:\.\d+)?) (?=\d)", r"\1+", text))
        return (parsed_time + timedelta(days=is_end_date)).timestamp()
    except (ValueError, OverflowError):
        raise UsageError(
            f"{parameter_name} must be a date or a time, such as 2027-01-02 or 2027-01-02T14:00, got {text!r}"
        ) from None
