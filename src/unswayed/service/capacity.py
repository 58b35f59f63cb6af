"""Receiving request bodies within the limits on their size, their number, memory and time.

A request takes memory only for the bytes that have arrived, and a place in the queue only once it
is complete. Clients that send slowly therefore cannot fill the queue.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from starlette.requests import ClientDisconnect
from starlette.types import Receive

from unswayed.service.responses import RefusalError, busy
from unswayed.service.settings import BODIES_IN_MEMORY, Settings
from unswayed.util.limits import format_size


class Capacity:
    """Counts the requests that the service holds. Only the event loop's thread may change it."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.n_requests = 0
        """The complete requests that are waiting, or being scanned or answered."""
        self.n_bytes = 0
        """The size of their bodies, and of the bodies that are arriving."""

    @asynccontextmanager
    async def admit(self, receive: Receive, declared_bytes: int) -> AsyncIterator[bytes]:
        """Receive a body, and hold its place in the queue until the block ends.

        Raises
        ------
        RefusalError
            With 413 if the body is too large, 408 if it is too slow, or 503 if there is no room.
        ClientDisconnect
            If the client has gone.
        """
        self._check_room(declared_bytes, declared_bytes)
        chunks: list[bytes] = []
        n_received = 0
        try:
            try:
                async with asyncio.timeout(self._settings.timeout):
                    has_more = True
                    while has_more:
                        message = await receive()
                        if message["type"] == "http.disconnect":
                            raise ClientDisconnect
                        chunk, has_more = message["body"], message["more_body"]
                        self._check_room(n_received + len(chunk), len(chunk))
                        chunks.append(chunk)
                        n_received += len(chunk)
                        self.n_bytes += len(chunk)
            except TimeoutError:
                seconds = self._settings.timeout
                message_text = f"The body did not arrive within {seconds:g} s, which is the limit."
                raise RefusalError(408, f"{message_text} See --timeout.") from None
            body = b"".join(chunks)
            chunks.clear()
            self.n_requests += 1
            try:
                yield body
            finally:
                self.n_requests -= 1
        finally:
            chunks.clear()  # An exception would keep them alive while its answer is sent.
            self.n_bytes -= n_received

    def _check_room(self, n_body_bytes: int, n_new_bytes: int) -> None:
        settings = self._settings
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
