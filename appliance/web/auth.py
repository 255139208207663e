"""Access control for the TCP port: Host validation, cross-site checks, CORS and Basic authentication."""

import hmac
import logging
import math
import re
import socket
import time
from base64 import b64decode
from ipaddress import ip_address
from urllib.parse import quote, urlsplit

from aiohttp import hdrs, web

from emosense.appliance.config.web import WebSettings

log = logging.getLogger(__name__)

UNAUTHENTICATED_ROUTE = "/healthz"
CORS_ROUTES = ("/api/state", "/api/events", "/api/frames")  # readable from the origins in web.origins
# These domains cannot be registered publicly, so they cannot be used for DNS rebinding.
PRIVATE_DOMAINS = ("local", "lan", "home", "home.arpa", "internal", "localdomain")
DEFAULT_PORT_PATTERN = r"^(http://.*):80$|^(https://.*):443$"
HTTP_PORT, PORT_PATTERN = 80, r":[0-9]+\Z"
BASIC_CHALLENGE = 'Basic realm="emosense", charset="UTF-8"'
USER_HEADER = "Emosense-User"  # web.user, percent-encoded, for the web UI's login form
MAX_BURST_ATTEMPTS = 10
ATTEMPT_INTERVAL_SECONDS = 5
MAX_TRACKED_ADDRESSES = 1024
OVERFLOW_BUCKET_KEY = "overflow"


class LoginRateLimiter:
    """A token bucket of failed logins for each client address. Timestamps are monotonic seconds.

    A bucket holds MAX_BURST_ATTEMPTS tokens, and gains one every ATTEMPT_INTERVAL_SECONDS.
    """

    def __init__(self) -> None:
        self._refilled_at: dict[str, float] = {}  # by bucket key, when that bucket will be full again

    def get_retry_delay(self, address: str, now: float) -> float:
        """Return the seconds until `address` may attempt a login; 0 if it may now."""
        refill_seconds = self._refilled_at.get(self._get_bucket_key(address), now) - now
        return max(0, refill_seconds - (MAX_BURST_ATTEMPTS - 1) * ATTEMPT_INTERVAL_SECONDS)

    def record_failure(self, address: str, now: float) -> bool:
        """Take one token from the bucket of `address`. Return whether that bucket was full."""
        self._refilled_at = {key: full_at for key, full_at in self._refilled_at.items() if full_at > now}
        key = self._get_bucket_key(address)
        was_full = key not in self._refilled_at
        self._refilled_at[key] = self._refilled_at.get(key, now) + ATTEMPT_INTERVAL_SECONDS
        return was_full

    def _get_bucket_key(self, address: str) -> str:
        """Beyond MAX_TRACKED_ADDRESSES, new addresses use one bucket, so rotating them cannot evade it."""
        is_tracked = address in self._refilled_at or len(self._refilled_at) < MAX_TRACKED_ADDRESSES
        return address if is_tracked else OVERFLOW_BUCKET_KEY


class AccessControl:
    def __init__(self, settings: WebSettings) -> None:
        self._settings = settings
        self._rate_limiter = LoginRateLimiter()
        # Normalized as in a browser's Origin header: lower case, with no default port or trailing slash.
        self._allowed_origins = {
            re.sub(DEFAULT_PORT_PATTERN, r"\1\2", origin.lower().removesuffix("/"))
            for origin in settings.origins
        }

    def get_cors_headers(self, request: web.Request) -> dict[str, str]:
        """Return the CORS headers for a read of CORS_ROUTES from an allowed origin; otherwise none."""
        origin = request.headers.get(hdrs.ORIGIN)
        is_cors_read = request.method in (hdrs.METH_GET, hdrs.METH_OPTIONS) and request.path in CORS_ROUTES
        if origin is None or origin not in self._allowed_origins or not is_cors_read:
            return {}
        return {
            hdrs.ACCESS_CONTROL_ALLOW_ORIGIN: origin,
            hdrs.ACCESS_CONTROL_ALLOW_CREDENTIALS: "true",
            hdrs.ACCESS_CONTROL_ALLOW_HEADERS: "Authorization, Last-Event-ID",
            hdrs.ACCESS_CONTROL_MAX_AGE: "600",
            hdrs.VARY: hdrs.ORIGIN,
        }

    def check_request(self, request: web.Request) -> None:
        """Raise HTTP 401, 403 or 429 to reject `request`, or 204 to complete a CORS preflight."""
        if not self._is_allowed_host(request.headers.get(hdrs.HOST, "localhost")):
            raise web.HTTPForbidden(text="the Host header is not an allowed host name; add it to web.names")
        is_cors_allowed = bool(self.get_cors_headers(request))
        if self._is_cross_site(request) and not is_cors_allowed:
            raise web.HTTPForbidden(
                text=f"cross-site requests may only read {', '.join(CORS_ROUTES)}, from web.origins"
            )
        if is_cors_allowed and request.method == hdrs.METH_OPTIONS:  # a preflight carries no credentials
            raise web.HTTPNoContent
        if self._settings.password and request.path != UNAUTHENTICATED_ROUTE:
            self._check_credentials(request)

    def _is_allowed_host(self, host_header: str) -> bool:
        """Accept a known host name or any IP address; DNS rebinding needs a name that the attacker owns."""
        try:
            hostname = (urlsplit(f"//{host_header}").hostname or "").removesuffix(".")
            return hostname in self._get_allowed_hostnames() or bool(ip_address(hostname))
        except ValueError:
            return False

    def _get_allowed_hostnames(self) -> set[str]:
        hostname = socket.gethostname()  # not cached, because provisioning changes it
        private_names = (f"{hostname.partition('.')[0]}.{domain}" for domain in PRIVATE_DOMAINS)
        names = ("localhost", hostname, self._settings.host, *self._settings.names, *private_names)
        return {name.lower().removesuffix(".") for name in names}

    def _check_credentials(self, request: web.Request) -> None:
        user = self._settings.user
        if authorization := request.headers.get(hdrs.AUTHORIZATION):
            address, now = request.remote or "", time.monotonic()
            # The correct password is rate-limited too; otherwise its response would identify it.
            if retry_seconds := math.ceil(self._rate_limiter.get_retry_delay(address, now)):
                raise web.HTTPTooManyRequests(
                    text=f"too many wrong passwords; try again in {retry_seconds} s",
                    headers={hdrs.RETRY_AFTER: str(retry_seconds)},
                )
            expected_credentials = f"{user}:{self._settings.password}".encode()
            if hmac.compare_digest(_decode_basic_credentials(authorization), expected_credentials):
                return
            if self._rate_limiter.record_failure(address, now):
                log.warning("failed web login from %s", address)
        headers = {USER_HEADER: quote(user)}
        if not self._uses_login_form(request):
            headers[hdrs.WWW_AUTHENTICATE] = BASIC_CHALLENGE
        raise web.HTTPUnauthorized(
            text=f'log in as "{user}", with the sensor\'s password (web.password)', headers=headers
        )

    def _uses_login_form(self, request: web.Request) -> bool:
        """Return whether `request` is an API call from the loaded web UI, which has its own login form.

        Such a request gets no challenge: the browser's dialog would block it, and cannot show the user name.
        The form itself sends `?login` to get the challenge that makes the browser cache the credentials.
        """
        is_same_origin = self._is_own_url(request.headers.get(hdrs.REFERER, ""), request)
        return is_same_origin and request.path.startswith("/api/") and "login" not in request.query

    def _is_cross_site(self, request: web.Request) -> bool:
        """Return whether Origin or Sec-Fetch-Site names another site. GET navigations are exempt."""
        if request.headers.get("Sec-Fetch-Site") == "same-origin":  # true even if a proxy has rewritten Host
            return False
        if (origin := request.headers.get(hdrs.ORIGIN)) is not None and not self._is_own_url(origin, request):
            return True
        is_navigation = (
            request.method == hdrs.METH_GET and request.headers.get("Sec-Fetch-Dest") == "document"
        )
        return request.headers.get("Sec-Fetch-Site") in ("cross-site", "same-site") and not is_navigation

    def _is_own_url(self, url: str, request: web.Request) -> bool:
        """Return whether `url` has the host and port of the Host header.

        A header without a port, on any port but 80, has passed a reverse proxy that may have removed the
        port, as nginx's `$host` does. Then any port matches. A page on another port still cannot change
        anything: JSON, PATCH, PUT and DELETE need a CORS preflight, which it fails.
        """
        authority = url.partition("://")[2].partition("/")[0].lower()
        host = request.headers.get(hdrs.HOST, "").lower()
        return authority == host or (
            self._settings.port != HTTP_PORT and re.sub(PORT_PATTERN, "", authority) == host
        )


def _decode_basic_credentials(authorization: str) -> bytes:
    """Return `user:password` from an Authorization header, or empty bytes if it is not valid Basic."""
    scheme, _, encoded_credentials = authorization.partition(" ")
    try:
        return b64decode(encoded_credentials) if scheme.lower() == "basic" else b""
    except ValueError:
        return b""
