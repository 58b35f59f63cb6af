"""Standard input as a stream that can be looked into, and that tells when its writer has paused.

A scan is fastest on large batches of rows, but a writer may be waiting for the answer to the row
that it has just sent. So a batch ends early when no further line has arrived.
"""

import select
import sys
from collections import deque
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from unswayed.util.limits import EMPTY_ROW_BYTES, MAX_LINE_BYTES

_BLOCK_BYTES = 1 << 16
# A writer has paused if it is silent for this long for each byte of its latest block. That is 3 ms
# after a full pipe, which a fast writer needs to fill it again, and no time after a single row.
_PATIENCE_SECONDS_PER_BYTE = 5e-8


class StandardInput:
    """A binary stream whose reads return what has arrived, without waiting for a full block."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream
        self._unread: deque[bytes] = deque()
        self._n_unread_bytes = 0
        self._has_ended = False
        self._patience_seconds = 0.0
        self._n_lines = 0
        self._last_filled_line = 0
        """The number of the last line that has arrived in full and is not an empty row."""
        self._is_line_filled = False
        """Whether the unfinished line has more than separators and white space."""
        self.is_compressed = False
        """Set this if the lines that are read are not those of the stream's own bytes."""

    def read1(self, size: int) -> bytes:
        """Return up to `size` bytes, and wait only if none has arrived. The end gives b""."""
        if not self._unread and not self._receive():
            return b""
        block = self._unread.popleft()
        if len(block) > size:
            self._unread.appendleft(block[size:])
            block = block[:size]
        self._n_unread_bytes -= len(block)
        return block

    def peek_blocks(self) -> Iterator[bytes]:
        """Yield the unread bytes as they arrive, and leave them to be read."""
        position = 0
        while position < len(self._unread) or self._receive():
            yield self._unread[position]
            position += 1

    def has_paused_after(self, n_lines: int) -> bool:
        """Return whether the reader of the first `n_lines` lines would have to wait for a row."""
        while self._last_filled_line <= n_lines:
            if self._has_ended or self.is_compressed or self._n_unread_bytes > MAX_LINE_BYTES:
                return False
            if self.is_silent():
                return True
            self._receive()
        return False

    def is_silent(self) -> bool:
        """Return whether the writer has nothing more to give at the moment."""
        try:
            return not select.select([self._stream], [], [], self._patience_seconds)[0]
        except (OSError, ValueError):  # Windows cannot tell, so each block is answered by itself.
            return True

    def _receive(self) -> bool:
        """Wait for the next block, and return whether there was one."""
        block = b"" if self._has_ended else self._stream.read1(_BLOCK_BYTES)
        self._has_ended = not block
        if block:
            self._unread.append(block)
            self._n_unread_bytes += len(block)
            self._patience_seconds = len(block) * _PATIENCE_SECONDS_PER_BYTE
            self._count_lines(block)
        return bool(block)

    def _count_lines(self, block: bytes) -> None:
        finished, line_end, unfinished = block.rpartition(b"\n")
        if line_end:
            filled = finished.rstrip(EMPTY_ROW_BYTES)
            n_filled_lines = filled.count(b"\n") + 1
            if filled or self._is_line_filled:
                self._last_filled_line = self._n_lines + n_filled_lines
            self._n_lines += n_filled_lines + finished.count(b"\n", len(filled))
            self._is_line_filled = False
        self._is_line_filled |= bool(unfinished.strip(EMPTY_ROW_BYTES))


def standard_input() -> StandardInput:
    """Return the one object through which standard input is read, so that no byte is lost."""
    return _wrap(sys.stdin.buffer)


_wrap = lru_cache(maxsize=1)(StandardInput)
