"""Deciding who may use the service.

With a token, every client must present it. Without one, the service listens only on a loopback
address. A web page can still make a browser on this machine send requests there, so those are
refused: a cross-site request carries an `Origin` or `Sec-Fetch-Site` header, and one that arrives
by DNS rebinding names the page's own host.
"""

import hashlib
import hmac
import os
import re
from collections.abc import Mapping
from functools import lru_cache
from ipaddress import ip_address
from pathlib import Path

from unswayed.errors import UnswayedError
from unswayed.service.responses import RefusalError
from unswayed.util.files import read_error

TOKEN_VARIABLE = "UNSWAYED_TOKEN"

_MIN_TOKEN_LENGTH = 16
_MAX_TOKEN_LENGTH = 1024
_TOKEN = re.compile(rb"[!-~]{%d,%d}" % (_MIN_TOKEN_LENGTH, _MAX_TOKEN_LENGTH))
_TOKEN_ADVICE = "`openssl rand -hex 32` makes one."
_HOST_HEADER = re.compile(r"(?:\[([^]]*)\]|([^:]*))(?::\d*)?")


def read_token(path: Path | None) -> bytes | None:
    """Return the token in a file, or else that in the environment, or None if there is neither.

    The variable is removed, so that the processes which parse attackers' files do not inherit it.
    """
    variable = os.environ.pop(TOKEN_VARIABLE, None)
    if path is not None:
        try:
            with path.open("rb") as file:
                token = file.read(2 * _MAX_TOKEN_LENGTH).removeprefix(b"\xef\xbb\xbf").strip()
        except OSError as error:
            raise read_error(path, error) from error
    elif variable is not None:
        token = os.fsencode(variable).strip()
    else:
        return None
    if not _TOKEN.fullmatch(token):
        raise UnswayedError(
            f"{path or TOKEN_VARIABLE}: a token must be {_MIN_TOKEN_LENGTH} to "
            f"{_MAX_TOKEN_LENGTH:,} ASCII characters without spaces. {_TOKEN_ADVICE}"
        )
    return token


def check_address(address: str, token: bytes | None) -> None:
    """Refuse to listen without a token on an IP address that other machines could reach."""
    if token is None and not _is_loopback(address):
        raise UnswayedError(
            f"Other machines could reach {address}, so it needs a bearer token. Put one in a file "
            f"and give --token-file, or set {TOKEN_VARIABLE}. {_TOKEN_ADVICE}"
        )


class Access:
    """Checks the headers of requests to a service that was told to listen on `host`."""

    def __init__(self, token: bytes | None, host: str) -> None:
        # Digests have one length, so the time of a comparison does not reveal the token's.
        self._token_digest = token and hashlib.sha256(token).digest()
        self._host = host.lower()

    def refusal(self, headers: Mapping[bytes, bytes]) -> RefusalError | None:
        """Return why a request with these headers is refused, or None if it is allowed."""
        if self._token_digest:
            scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
            digest = hashlib.sha256(token.strip()).digest()
            if hmac.compare_digest(digest, self._token_digest) and scheme.lower() == b"bearer":
                return None
            message = "Send the service's token in the header `Authorization: Bearer TOKEN`."
            return RefusalError(401, message, {"WWW-Authenticate": "Bearer"})
        if b"origin" in headers or headers.get(b"sec-fetch-site", b"none") != b"none":
            return RefusalError(403, "A service without a token does not answer web pages.")
        if not _names_this_machine(headers.get(b"host", b"localhost"), self._host):
            return RefusalError(
                403,
                "A service without a token answers only to localhost and loopback addresses. To "
                "reach it under another name, as through a proxy, start it with --token-file.",
            )
        return None


@lru_cache(maxsize=1)  # Clients repeat the same header.
def _names_this_machine(header: bytes, own_host: str) -> bool:
    match = _HOST_HEADER.fullmatch(header.decode("latin-1").lower())
    name = (match[1] or match[2] or "") if match else ""
    return name in ("localhost", own_host) or _is_loopback(name)


def _is_loopback(address: str) -> bool:
    try:
        return ip_address(address).is_loopback
    except ValueError:
        return False
