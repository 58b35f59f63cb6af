"""Limits on a connection, which apply before the application has seen a request.

uvicorn limits neither the size of a request's headers nor the time that they take to arrive, and it
waits for ever for a client that does not read its answer.
"""

import time
from typing import Any, cast

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from unswayed.service.settings import MAX_CONNECTIONS, MAX_HEAD_BYTES, Settings

BODY_SINK = "unswayed.body_sink"
"""The key under which the application may put a function into a request's scope.

That function is then offered each large chunk of the body, which saves copying it twice. The chunks
that it does not take, and the body's end, arrive through `receive` as usual and in order.
"""

_MIN_CHUNK_FOR_SINK = 1024
# Each read gives up the interpreter's lock, so a large body is read in larger parts than usual.
_USUAL_READ_BYTES = 256 << 10
_BODY_READ_BYTES = 2 << 20
_MIN_CHUNK_OF_LARGE_BODY = 32 << 10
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
        self._socket_transport = transport
        self._joining = _JoiningTransport(transport)
        super().connection_made(cast(Any, self._joining))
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
        sink = cast(dict[str, Any], self.scope).get(BODY_SINK)
        if len(body) >= _MIN_CHUNK_OF_LARGE_BODY:
            self._socket_transport.max_size = _BODY_READ_BYTES
        # Tiny chunks are joined first, since each one that is kept costs more than its bytes.
        if not (sink and len(body) >= _MIN_CHUNK_FOR_SINK and not self.cycle.body and sink(body)):
            super().on_body(body)

    def on_response_complete(self) -> None:
        self._joining.flush()
        self._socket_transport.max_size = _USUAL_READ_BYTES
        if self.pipeline:
            self._allow_a_request()
        else:
            self._drop_at = time.monotonic() + self._settings.head_timeout
        super().on_response_complete()

    def _allow_a_request(self) -> None:
        self._drop_at = time.monotonic() + _STEPS_OF_A_REQUEST * self._settings.timeout


class _JoiningTransport:
    """Sends the head of a successful answer together with its body, as one packet and not two."""

    def __init__(self, transport: Any) -> None:
        self._transport = transport
        self._head = b""

    def write(self, data: bytes) -> None:
        if not self._head and data.startswith(b"HTTP/1.1 200 ") and data.endswith(b"\r\n\r\n"):
            self._head = data
        else:
            self._transport.write(self._head + data)
            self._head = b""

    def flush(self) -> None:
        """Send a head that has no body, as in the answer to HEAD."""
        if self._head:
            self.write(b"")

    def close(self) -> None:
        self.flush()
        self._transport.close()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)
