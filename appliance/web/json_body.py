"""JSON request and response bodies."""

import msgspec
from aiohttp import web

from emosense.common.errors import UsageError


def make_json_response(value: object, status: int = 200) -> web.Response:
    return web.Response(body=msgspec.json.encode(value), status=status, content_type="application/json")


async def parse_body[Body](request: web.Request, body_type: type[Body]) -> Body:
    """Return the request body validated as `body_type`. An empty body is equivalent to `{}`."""
    # CSRF protection: an HTML form cannot send this content type, and a cross-site script needs a preflight.
    if request.content_type != "application/json":
        raise web.HTTPUnsupportedMediaType(text="the Content-Type header must be application/json")
    try:
        return msgspec.json.decode(await request.read() or b"{}", type=body_type)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise UsageError(f"invalid request body: {error}") from None
