"""Streams that the containers share: one over a file's contents, and one that rewords errors."""

import io
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import IO, Any

from unswayed.extractors.base import Buffer, UnreadableError

Errors = tuple[type[Exception], ...]

_DAMAGE_ERRORS: Errors = (EOFError, OSError, OverflowError, ValueError, zlib.error)
_MAX_CAUSE_LENGTH = 100


def open_buffer(data: Buffer) -> IO[bytes]:
    """Return a seekable stream over a file's contents, without copying them."""
    return io.BytesIO(data) if isinstance(data, bytes) else io.BufferedReader(_MapReader(data))


class _MapReader(io.RawIOBase):
    """A stream over a memory map, with a position of its own."""

    def __init__(self, data: Buffer) -> None:
        self._data = data
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        origins = {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: len(self._data)}
        self._position = max(0, origins[whence] + offset)
        return self._position

    def readinto(self, buffer: Any) -> int:
        block = self._data[self._position : self._position + len(buffer)]
        buffer[: len(block)] = block
        self._position += len(block)
        return len(block)


@contextmanager
def reporting_damage(errors: Errors) -> Iterator[None]:
    """Turn a library's `errors`, and those that all of them raise, into `UnreadableError`."""
    try:
        yield
    except (*_DAMAGE_ERRORS, *errors) as error:
        cause = str(error)[:_MAX_CAUSE_LENGTH].rstrip(". ") or "it ends too early"
        raise UnreadableError(f"it is damaged or cut off ({cause})") from error


def open_reporting_damage(open_stream: Callable[[], Any], errors: Errors) -> IO[bytes]:
    """Open a library's stream so that it raises as `reporting_damage` does."""
    with reporting_damage(errors):
        stream: Any = _DamageReporter(open_stream(), errors)
    return stream  # type: ignore[no-any-return]


class _DamageReporter(io.BufferedIOBase):
    def __init__(self, stream: IO[bytes], errors: Errors) -> None:
        self._stream = stream
        self._errors = errors

    def readable(self) -> bool:
        return True

    def read(self, size: int | None = -1) -> bytes:
        with reporting_damage(self._errors):
            return self._stream.read(-1 if size is None else size)
