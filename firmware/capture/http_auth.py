"""Answers a camera's Basic or Digest challenge (RFC 7617 and RFC 7616)."""

import os
import re
from binascii import b2a_base64
from collections.abc import Iterable

DIGEST_HASH_NAMES = {"MD5": "md5", "SHA-256": "sha256", "SHA-512-256": "sha512_256"}
_PARAMETER_PATTERN = r'([\w-]+)\s*=\s*(?:"((?:[^"\\]|\\.)*)"|([^\s,]*))'


class Authenticator:
    """Reuses a challenge for later requests, so that polling a snapshot URL takes one round trip each."""

    def __init__(self, user: str, password: str, challenges: Iterable[str]) -> None:
        """`challenges` are WWW-Authenticate values. The first supported Digest is used, and else Basic."""
        self._user, self._password, self._nonce_count = user, password, 0
        self._digest = next(filter(None, map(_parse_digest_challenge, challenges)), None)

    @property
    def is_stale(self) -> bool:
        """Whether the challenge says that only the nonce of the rejected request was invalid."""
        return bool(self._digest and self._digest.get("stale", "").lower() == "true")

    def build_header(self, target: str) -> bytes:
        """Return the Authorization value for a GET of `target`, a path with its query."""
        if not (challenge := self._digest):
            return b"Basic " + b2a_base64(f"{self._user}:{self._password}".encode(), newline=False)
        import hashlib  # only Digest needs it

        algorithm = challenge.get("algorithm", "MD5")
        hash_name = DIGEST_HASH_NAMES[algorithm.upper().removesuffix("-SESS")]

        def compute_hash(*values: str) -> str:
            return hashlib.new(hash_name, ":".join(values).encode(errors="surrogateescape")).hexdigest()

        self._nonce_count += 1
        realm, nonce = challenge.get("realm", ""), challenge["nonce"]
        nonce_count, client_nonce = f"{self._nonce_count:08x}", _create_client_nonce()
        secret = compute_hash(self._user, re.sub(r"\\(.)", r"\1", realm), self._password)
        if algorithm.upper().endswith("-SESS"):
            secret = compute_hash(secret, nonce, client_nonce)
        protection = [nonce_count, client_nonce, "auth"] if "qop" in challenge else []
        response = compute_hash(secret, nonce, *protection, compute_hash("GET", target))
        user = re.sub(r'["\\]', r"\\\g<0>", self._user)
        header = f'Digest username="{user}", realm="{realm}", nonce="{nonce}", uri="{target}"'
        header += f', response="{response}"'
        if "algorithm" in challenge:
            header += f", algorithm={algorithm}"
        if "opaque" in challenge:
            header += f', opaque="{challenge["opaque"]}"'
        if protection:
            header += f', qop=auth, nc={nonce_count}, cnonce="{client_nonce}"'
        return header.encode(errors="surrogateescape")


def _create_client_nonce() -> str:
    return os.urandom(8).hex()


def _parse_digest_challenge(header: str) -> dict[str, str] | None:
    """Return the parameters, or None unless `header` has a Digest challenge with a supported algorithm."""
    text = header.encode("latin-1").decode(errors="surrogateescape")  # http.client decodes as Latin-1
    if not (scheme := re.search(r"(?i)(^|,)\s*Digest\s", text)):
        return None
    matches = re.findall(_PARAMETER_PATTERN, text[scheme.end() :])
    # Reversed, so that a following challenge in the same header does not replace a parameter.
    parameters = {name.lower(): quoted or token for name, quoted, token in reversed(matches)}
    is_supported = parameters.get("algorithm", "MD5").upper().removesuffix("-SESS") in DIGEST_HASH_NAMES
    return parameters if is_supported and "nonce" in parameters else None
