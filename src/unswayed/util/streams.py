"""Streams that hold text to the limits as it passes, so that no reader need count."""

import io
from typing import Any

from unswayed.errors import UnswayedError
from unswayed.util.limits import MAX_EMPTY_ROWS, MAX_LINE_BYTES, check_unpacked, size_text


class CountingReader(io.RawIOBase):
    def __init__(self, stream: Any) -> None:
        self._stream, self.count = stream, 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        block = self._stream.read(len(buffer))
        self.count += len(block)
        self._check(block)
        buffer[: len(block)] = block
        return len(block)

    def _check(self, block: bytes) -> None:
        pass


class LimitedReader(CountingReader):
    """`stream` is what `packed` unpacks to."""

    def __init__(self, stream: Any, packed: CountingReader, path: object, largest: int) -> None:
        super().__init__(stream)
        self._packed, self._path, self._largest = packed, path, largest
        self._line = self._empty_rows = 0

    def _check(self, block: bytes) -> None:
        check_unpacked(self._path, self.count, self._packed.count)
        end = max(block.rfind(b"\n"), block.rfind(b"\r"))
        self._line = len(block) + (self._line if end < 0 else -end - 1)
        is_empty = not block.lstrip(b",;| \t\r\n")
        self._empty_rows = self._empty_rows + max(map(block.count, b"\r\n")) if is_empty else 0
        if self._line > MAX_LINE_BYTES:
            self._refuse(f"a line of over {size_text(MAX_LINE_BYTES)}", "Put each row on its own.")
        if self._empty_rows > MAX_EMPTY_ROWS:
            self._refuse(f"over {MAX_EMPTY_ROWS:,} empty rows on end", "Remove them.")
        if self.count > self._largest:
            self._refuse(f"over {size_text(self._largest)} of text", "Is it the right file?")

    def _refuse(self, excess: str, remedy: str) -> None:
        raise UnswayedError(f"{self._path}: it has {excess}, the limit. {remedy}")
