"""The service's answers, and the exception that becomes an answer with an error status."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress

from msgspec import Struct
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from unswayed.util.json_encoding import compact_json

MODEL_HEADER = "Unswayed-Model-SHA256"
JSON = "application/json"
ROW_TYPES = ("application/x-ndjson", "application/jsonl")
"""The content types that mark a request's body as rows, and not as a file."""

_RETRY_SECONDS = 1
_MAX_DISCARD_SECONDS = 5


class Problem(Struct):
    """Why a request was not answered with verdicts."""

    error: str


class RefusalError(Exception):
    """Ends a request with an error status. The message gives the cause and a remedy."""

    def __init__(self, status: int, message: str, headers: Mapping[str, str] | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.headers = dict(headers or {})

    def response(self, *, is_body_unread: bool) -> Response:
        """Return the answer. If the client may still be sending, it also ends the connection."""
        content = compact_json(Problem(error=str(self))) + b"\n"
        if not is_body_unread:
            return Response(content, self.status, self.headers, JSON)
        return _EarlyResponse(content, self.status, {**self.headers, "Connection": "close"}, JSON)


def busy(cause: str) -> RefusalError:
    """Return the refusal of a request that may succeed if it is sent again later."""
    return RefusalError(503, f"{cause} Try again later.", {"Retry-After": str(_RETRY_SECONDS)})


class _EarlyResponse(Response):
    """An answer to a request whose body has not been read to its end.

    Many clients read nothing until they have sent everything, and would see a reset connection in
    place of the answer. So the rest of the body is discarded for a while before it is closed.
    """

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        start = {"type": "http.response.start", "status": self.status_code}
        await send({**start, "headers": self.raw_headers})
        await send({"type": "http.response.body", "body": self.body, "more_body": True})
        with suppress(TimeoutError):
            async with asyncio.timeout(_MAX_DISCARD_SECONDS):
                while (await receive()).get("more_body"):
                    pass
        await send({"type": "http.response.body"})
