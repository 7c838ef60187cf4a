"""Who may call a server."""

from __future__ import annotations

import base64
import hashlib
import hmac
import ipaddress
import re
from collections.abc import Mapping

from oarlock.errors import JobError
from oarlock.serve.messages import Refusal

_LOOPBACK_HOST = re.compile(rb"(?:localhost|127(?:\.\d{1,3}){3}|\[::1\])(?::\d+)?", re.IGNORECASE)
_TOKEN = re.compile(r"[!-~]{16,1024}")
_MAKE_TOKEN = 'python -c "import secrets; print(secrets.token_urlsafe())"'
_CHALLENGES = (b"www-authenticate", b'Bearer realm="oarlock"'), (b"www-authenticate", b'Basic realm="oarlock"')


def is_loopback(host: str) -> bool:
    """No name is looked up, since what it means can change."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


class Access:
    def __init__(self, host: str, token: str | None) -> None:
        if token is None and not is_loopback(host):
            raise JobError(
                f"other machines could reach the address {host!r}, so the server needs a token; put one in the "
                f"variable OARLOCK_TOKEN, or in a file for --token-file. To make one: {_MAKE_TOKEN}"
            )
        if token is not None and not _TOKEN.fullmatch(token):
            raise JobError(f"a token is 16 to 1,024 ASCII characters without spaces. To make one: {_MAKE_TOKEN}")
        self.needs_token = token is not None
        self._digest = hashlib.sha256((token or "").encode()).digest()

    def check(self, headers: Mapping[bytes, bytes], public: bool) -> None:
        host = headers.get(b"host", b"localhost")
        # A browser says which site's page sends a post, and no page can change that.
        if (origin := headers.get(b"origin")) is not None and origin.partition(b"://")[2].lower() != host.lower():
            raise Refusal(403, "another site's page may not call this server; call it from that site's back end")
        if not self.needs_token:
            if not _LOOPBACK_HOST.fullmatch(host):  # A site can point its own name at 127.0.0.1.
                raise Refusal(403, "without a token the Host must be localhost, 127.0.0.1 or [::1]; set OARLOCK_TOKEN")
        elif not (public or self._admits(headers.get(b"authorization", b""))):
            raise Refusal(401, "the token is missing or wrong; send 'Authorization: Bearer TOKEN'", *_CHALLENGES)

    def _admits(self, authorization: bytes) -> bool:
        scheme, _, token = authorization.partition(b" ")
        if scheme.lower() == b"basic":  # So that a browser can ask for it, as a password.
            try:
                token = base64.b64decode(token).partition(b":")[2]
            except ValueError:
                return False
        elif scheme.lower() != b"bearer":
            return False
        # Digests have one length, so the time that this takes tells nothing of the token.
        return hmac.compare_digest(hashlib.sha256(token.strip()).digest(), self._digest)
