"""Receiving request bodies within the limits on their size, their number, memory and time.

A request takes memory only for the bytes that have arrived, and a place in the queue only once it
is complete. Clients that send slowly therefore cannot fill the queue.
"""

import asyncio
from dataclasses import dataclass

from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope

from unswayed.service.connections import BODY_SINK
from unswayed.service.responses import RefusalError, busy
from unswayed.service.settings import BODIES_IN_MEMORY, Settings
from unswayed.util.limits import format_size


@dataclass
class Capacity:
    """Counts the requests that the service holds. Only the event loop's thread may change it."""

    settings: Settings
    n_requests: int = 0
    """The complete requests that are waiting, or being scanned or answered."""
    n_bytes: int = 0
    """The size of their bodies, and of the bodies that are arriving."""

    def check_room(self, n_body_bytes: int, n_new_bytes: int) -> None:
        """Refuse a body of this size, or that many more bytes of it, with 413 or 503."""
        settings = self.settings
        if n_body_bytes > settings.max_body_bytes:
            raise RefusalError(
                413,
                f"The body has over {format_size(settings.max_body_bytes)}, which is the limit. "
                "Send less at once, or start the service with a larger --max-body.",
            )
        if self.n_requests >= settings.max_queue:
            raise busy("The queue is full.")
        if self.n_bytes + n_new_bytes > BODIES_IN_MEMORY * settings.max_body_bytes:
            raise busy("The memory for request bodies is full.")


class Admission:
    """One request's share of the capacity, which is given back at the end of a `with` block."""

    def __init__(self, capacity: Capacity) -> None:
        self._capacity = capacity
        self._chunks: list[bytes] = []
        self._n_bytes = 0
        self._is_queued = False

    def __enter__(self) -> "Admission":
        return self

    def __exit__(self, *_: object) -> None:
        self._chunks.clear()
        self._capacity.n_bytes -= self._n_bytes
        if self._is_queued:
            self._capacity.n_requests -= 1

    async def receive_body(self, scope: Scope, receive: Receive, declared_bytes: int) -> bytes:
        """Return the whole body, and take a place in the queue.

        Raises
        ------
        RefusalError
            With 413 if the body is too large, 408 if it is too slow, or 503 if there is no room.
        ClientDisconnect
            If the client has gone.
        """
        self._capacity.check_room(declared_bytes, declared_bytes)
        seconds = self._capacity.settings.timeout
        try:
            async with asyncio.timeout(seconds):
                while True:
                    message = await receive()
                    if message["type"] == "http.disconnect":
                        raise ClientDisconnect
                    self._add(message["body"])
                    if not message["more_body"]:
                        break
                    scope[BODY_SINK] = self._try_to_add
        except TimeoutError:
            cause = f"The body did not arrive within {seconds:g} s, which is the limit."
            raise RefusalError(408, f"{cause} See --timeout.") from None
        finally:
            scope.pop(BODY_SINK, None)
        body = b"".join(self._chunks)
        self._chunks.clear()
        self._capacity.n_requests += 1
        self._is_queued = True
        return body

    def _add(self, chunk: bytes) -> None:
        self._capacity.check_room(self._n_bytes + len(chunk), len(chunk))
        self._chunks.append(chunk)
        self._n_bytes += len(chunk)
        self._capacity.n_bytes += len(chunk)

    def _try_to_add(self, chunk: bytes) -> bool:
        try:
            self._add(chunk)
        except RefusalError:
            return False
        return True
