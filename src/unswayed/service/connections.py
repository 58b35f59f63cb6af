"""Limits on a connection, which apply before the application has seen a request.

uvicorn limits neither the size of a request's headers nor the time that they take to arrive, and it
waits for ever for a client that does not read its answer.
"""

import time
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from unswayed.service.settings import MAX_CONNECTIONS, MAX_HEAD_BYTES, Settings

_MAX_PIPELINED_REQUESTS = 64
# A request arrives, waits and is scanned, and then its answer is read.
_STEPS_OF_A_REQUEST = 4


class LimitedConnection(HttpToolsProtocol):
    """A connection that is dropped if it costs too much memory or time."""

    def __init__(self, *, settings: Settings, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._settings = settings
        self._n_head_bytes = 0
        self._drop_at = time.monotonic() + settings.head_timeout

    def drop_if_overdue(self, now: float) -> None:
        """Drop the connection if its time is up. The server calls this every so often."""
        if now > self._drop_at:
            self.transport.abort()

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        if len(self.connections) > MAX_CONNECTIONS:
            transport.abort()

    def data_received(self, data: bytes) -> None:
        self._n_head_bytes += len(data)  # The parser's callbacks reset it, unless the head goes on.
        super().data_received(data)
        if self._n_head_bytes > MAX_HEAD_BYTES or len(self.pipeline) > _MAX_PIPELINED_REQUESTS:
            self.transport.abort()

    def on_headers_complete(self) -> None:
        self._n_head_bytes = 0
        self._allow_a_request()
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._n_head_bytes = 0
        super().on_body(body)

    def on_response_complete(self) -> None:
        if self.pipeline:
            self._allow_a_request()
        else:
            self._drop_at = time.monotonic() + self._settings.head_timeout
        super().on_response_complete()

    def _allow_a_request(self) -> None:
        self._drop_at = time.monotonic() + _STEPS_OF_A_REQUEST * self._settings.timeout
