"""Binary streams that enforce the input limits on text while it is being read.

Every text file is read through these, so the parser of each format need not count anything.
"""

import io
from typing import Any

from unswayed.errors import UnswayedError
from unswayed.util.limits import (
    MAX_EMPTY_ROWS,
    MAX_LINE_BYTES,
    check_compression_ratio,
    format_size,
)

# A row that holds only these separators and white space counts as empty.
_EMPTY_ROW_BYTES = b",;| \t\r\n"


class CountingReader(io.RawIOBase):
    """A stream that passes on the bytes of another, and counts them in `bytes_read`."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream
        self.bytes_read = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        block = self._stream.read(len(buffer))
        self.bytes_read += len(block)
        self._check(block)
        buffer[: len(block)] = block
        return len(block)

    def _check(self, block: bytes) -> None:
        """Inspect a block before it is passed on. A subclass raises here to refuse it."""


class LimitedReader(CountingReader):
    """A stream of text that raises `UnswayedError` as soon as the text exceeds a limit.

    The limits are on the compression ratio, the length of a line, the number of consecutive empty
    rows, and the total size.

    Parameters
    ----------
    stream : binary stream
        The text, after any decompression.
    compressed : CountingReader
        The stream that `stream` is decompressed from.
    path : object
        The file's name, for messages.
    max_bytes : int
        The limit on the size of the decompressed text.
    """

    def __init__(
        self, stream: Any, compressed: CountingReader, path: object, max_bytes: int
    ) -> None:
        super().__init__(stream)
        self._compressed = compressed
        self._path = path
        self._max_bytes = max_bytes
        self._line_bytes = 0
        self._empty_rows = 0

    def _check(self, block: bytes) -> None:
        check_compression_ratio(self._path, self.bytes_read, self._compressed.bytes_read)
        self._update_counts(block)
        if self._line_bytes > MAX_LINE_BYTES:
            self._refuse(
                f"a line of over {format_size(MAX_LINE_BYTES)}", "Put each row on its own line."
            )
        if self._empty_rows > MAX_EMPTY_ROWS:
            self._refuse(f"over {MAX_EMPTY_ROWS:,} consecutive empty rows", "Remove them.")
        if self.bytes_read > self._max_bytes:
            self._refuse(
                f"over {format_size(self._max_bytes)} of text", "Check that it is the right file."
            )

    def _update_counts(self, block: bytes) -> None:
        """Track the length of the unfinished line, and the length of the run of empty rows."""
        last_line_end = max(block.rfind(b"\n"), block.rfind(b"\r"))
        if last_line_end < 0:
            self._line_bytes += len(block)
        else:
            self._line_bytes = len(block) - last_line_end - 1
        if block.lstrip(_EMPTY_ROW_BYTES):
            self._empty_rows = 0
        else:
            self._empty_rows += max(block.count(b"\r"), block.count(b"\n"))

    def _refuse(self, excess: str, remedy: str) -> None:
        raise UnswayedError(f"{self._path}: it has {excess}, which is the limit. {remedy}")
