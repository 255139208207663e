"""The /api/rules routes. They expose only conditions, never a command or a webhook."""

import asyncio
from typing import Annotated, Any

import msgspec
from aiohttp import web

from emosense.appliance.service.rules.fitting import fit_thresholds
from emosense.appliance.service.rules.manager import RuleManager
from emosense.appliance.service.rules.status import RuleStatus
from emosense.appliance.service.snapshot import Snapshot, SnapshotGetter
from emosense.appliance.web.json_body import make_json_response, parse_body

type Recording = list[dict[str, Annotated[float, msgspec.Meta(ge=0, le=1)] | None]]


class FitRequest(msgspec.Struct, forbid_unknown_fields=True):
    neutral: Recording
    repetitions: Annotated[list[Recording], msgspec.Meta(min_length=1, max_length=10)]


class RulesApi:
    """Every route responds with all the rules."""

    def __init__(self, get_snapshot: SnapshotGetter, rule_manager: RuleManager) -> None:
        self._get_snapshot, self._rule_manager = get_snapshot, rule_manager

    def get_routes(self) -> list[web.RouteDef]:
        return [
            web.get("/api/rules", self._get_rules),
            web.put("/api/rules/{name}", self._put_rule),
            web.delete("/api/rules/{name}", self._delete_rule),
            web.post("/api/rules/{name}/fit", self._fit_rule),
        ]

    async def _get_rules(self, _request: web.Request) -> web.Response:
        return make_json_response(serialize_rules(self._get_snapshot()))

    async def _put_rule(self, request: web.Request) -> web.Response:
        table = await parse_body(request, dict[str, Any])
        await asyncio.to_thread(self._rule_manager.put_rule, request.match_info["name"], table)
        return await self._get_rules(request)

    async def _delete_rule(self, request: web.Request) -> web.Response:
        self._find_rule(request)
        await asyncio.to_thread(self._rule_manager.delete_rule, request.match_info["name"])
        return await self._get_rules(request)

    async def _fit_rule(self, request: web.Request) -> web.Response:
        body = await parse_body(request, FitRequest)
        rule = fit_thresholds(self._find_rule(request).conditions, body.neutral, body.repetitions)
        table = msgspec.json.decode(msgspec.json.encode(rule))
        await asyncio.to_thread(self._rule_manager.put_rule, request.match_info["name"], table)
        return await self._get_rules(request)

    def _find_rule(self, request: web.Request) -> RuleStatus:
        name = request.match_info["name"]
        if status := self._get_snapshot().rules.get(name):
            return status
        raise web.HTTPNotFound(text=f"there is no rule named {name!a}")


def serialize_rules(snapshot: Snapshot) -> dict[str, Any]:
    """Return each rule's conditions, in the form that PUT accepts, and its status."""
    return {
        "rules": {name: status.conditions for name, status in snapshot.rules.items()},
        "status": {
            name: {
                "on": status.is_on,
                "presses": status.press_count,
                "editable": status.is_editable,
                "problem": status.problem,
            }
            for name, status in snapshot.rules.items()
        },
    }


def serialize_rule_levels(snapshot: Snapshot) -> dict[str, float | None]:
    return {name: level and round(level, 3) for name, level in snapshot.rule_levels.items()}
