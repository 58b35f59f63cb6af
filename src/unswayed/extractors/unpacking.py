"""The limits on what is unpacked from one file, and the stream that enforces them.

All containers inside a file share one allowance, so nesting them gains a decompression bomb
nothing. Only bytes that were really read are counted, because a declared size can be false.
"""

import io
from typing import IO, Any

from unswayed.extractors.base import UnreadableError
from unswayed.util.limits import format_size

MAX_DEPTH = 8
MAX_MEMBER_BYTES = 1 << 30
# Any file may have this many members and unpack to this many bytes. A large file may have more.
MIN_MEMBER_LIMIT = 100_000
MIN_UNPACKED_LIMIT = 256 << 20
_BYTES_PER_MEMBER = 1024
_MAX_RATIO = 100

_BLOCK_BYTES = 1 << 16


class AllowanceSpentError(Exception):
    """A file is past a limit on all its members together, so the rest of it is not looked at.

    This is not an `UnreadableError`, which concerns one member and lets the next be read.
    """


class Allowance:
    """Counts the members and the bytes that were unpacked from a file of a given size."""

    def __init__(self, file_size: int) -> None:
        self._max_members = max(MIN_MEMBER_LIMIT, file_size // _BYTES_PER_MEMBER)
        self._max_bytes = max(MIN_UNPACKED_LIMIT, file_size * _MAX_RATIO)
        self._n_members = 0
        self._n_bytes = 0

    def count_member(self) -> None:
        self._n_members += 1
        if self._n_members > self._max_members:
            raise AllowanceSpentError(f"it has over {self._max_members:,} members, the limit")

    def count_bytes(self, n_bytes: int) -> None:
        self._n_bytes += n_bytes
        if self._n_bytes > self._max_bytes:
            limit = format_size(self._max_bytes)
            raise AllowanceSpentError(f"it unpacks to over {limit}, the limit for its size")


class MemberStream(io.RawIOBase):
    """The bytes of a member, which are charged to an allowance as they are unpacked.

    The first bytes can be looked at in `header`, and are still read from the stream afterwards.
    """

    def __init__(self, source: IO[bytes], allowance: Allowance, header_bytes: int) -> None:
        self._source = source
        self._allowance = allowance
        self.header = b""
        while block := self._unpack(header_bytes - len(self.header)):
            self.header += block
        self._unread = self.header

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        block = self._unread[: len(buffer)] or self._unpack(min(len(buffer), _BLOCK_BYTES))
        self._unread = self._unread[len(block) :]
        buffer[: len(block)] = block
        return len(block)

    def read_whole(self) -> bytes:
        """Return all of the member, or raise UnreadableError if it is too large to hold."""
        whole = io.BytesIO()
        whole.write(self.header)
        while block := self._unpack(_BLOCK_BYTES):
            whole.write(block)
            if whole.tell() > MAX_MEMBER_BYTES:
                limit = format_size(MAX_MEMBER_BYTES)
                raise UnreadableError(f"it unpacks to over {limit}, the limit for a member")
        return whole.getvalue()

    def _unpack(self, n_bytes: int) -> bytes:
        block = self._source.read(n_bytes) if n_bytes else b""
        self._allowance.count_bytes(len(block))
        return block
