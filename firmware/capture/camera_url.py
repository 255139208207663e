"""Parses an IP camera's URL, escaped or not. It may contain a password, so only `redacted` is displayed."""

import re
from typing import NamedTuple, Self
from urllib.parse import quote, unquote

SCHEME_PATTERN = r"(?i:rtsps?|https?)://"
_HOST = r"(?:\[[0-9A-Fa-f:.]+\]|[\w.-]+)(?::[0-9]{1,5})?"
_PATH = r"(?:[/?][^\0-\x20]*)?"
# A password may contain @, / or #, so the credentials end at the last @ before a query string.
# If that does not parse, they end at the last @ of the URL.
_CREDENTIALS = r"[^/:?#\0-\x20]*(?::(?:(?![?&]\w+=)[^\0-\x1f])*)?"
_GREEDY_CREDENTIALS = r"[^/:?#\0-\x20]*:[^\0-\x1f]*"
_PATTERNS_BY_PRIORITY = (
    rf"({_CREDENTIALS})@({_HOST})({_PATH})",
    rf"()({_HOST})({_PATH})",
    rf"({_GREEDY_CREDENTIALS})@({_HOST})({_PATH})",
)
URL_PATTERN = rf"{SCHEME_PATTERN}(?:{_GREEDY_CREDENTIALS}@|{_CREDENTIALS}@)?{_HOST}{_PATH}"
# Credentials that can also be read as an optional login, a host and the start of a path. No path contains #.
_AMBIGUOUS_CREDENTIALS = rf"(?:[^/?#]*@)?{_HOST}[/?][^#\0-\x20]*"
REDACTED_PATH = "/..."
SAFE_PATH_CHARACTERS = "%/?&=:;,@+$!*'()[]~"


class CameraUrl(NamedTuple):
    scheme: str
    credentials: str  # "user:password", or empty
    host: str  # including the port, if specified
    path: str  # including the query string

    @classmethod
    def parse(cls, text: str) -> Self:
        """`text` must match URL_PATTERN."""
        scheme, _, remainder = text.partition("://")
        match = next(filter(None, (re.fullmatch(pattern, remainder) for pattern in _PATTERNS_BY_PRIORITY)))
        return cls(scheme.lower(), *match.groups())

    @property
    def is_ambiguous(self) -> bool:
        """Whether the last @ may belong to the path, in which case `host` is not the camera."""
        return bool(re.fullmatch(_AMBIGUOUS_CREDENTIALS, self.credentials))

    @property
    def login(self) -> tuple[str, str]:
        """The user and the password, decoded."""
        user, _, password = self.credentials.partition(":")
        return unquote(user), unquote(password)

    def replace_login(self, user: str, password: str) -> Self:
        fields = [user, password] if password else [user]
        return self._replace(credentials=":".join(quote(field, safe="") for field in fields))

    def has_same_host(self, other: "CameraUrl") -> bool:
        """Return whether the scheme and the host are equal. The port may differ."""
        first, second = (re.sub(r":[0-9]+\Z", "", url.host).lower() for url in (self, other))
        return (self.scheme, first) == (other.scheme, second)

    @property
    def url(self) -> str:
        """The full URL, percent-encoded exactly once whether or not the input was."""
        userinfo = f"{quote(unquote(self.credentials), safe=':')}@" if self.credentials else ""
        return f"{self.scheme}://{userinfo}{self.host}{quote(self.path, safe=SAFE_PATH_CHARACTERS)}"

    @property
    def redacted(self) -> str:
        """The URL without credentials or path, since many cameras take a password or token in the path."""
        return f"{self.scheme}://{self.host}{REDACTED_PATH if self.path.strip('/') else '/'}"


def parse_camera_url(source: str) -> CameraUrl | None:
    """Return the URL in `source`, a value of `camera.source`, or None if it is another kind of source."""
    return CameraUrl.parse(source) if re.match(SCHEME_PATTERN, source) else None
