"""Compressed files, each of which holds one member: gzip, bzip2, xz, LZMA and Zstandard."""

import bz2
import io
import lzma
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import IO, Any

from unswayed.extractors.base import Buffer
from unswayed.extractors.containers.base import CONTAINERS, Container, Member
from unswayed.extractors.containers.streams import open_buffer, open_reporting_damage

_BLOCK_BYTES = 1 << 16


@dataclass(frozen=True)
class CompressedFile(Container):
    """A compression format."""

    name: str
    magics: tuple[bytes, ...]
    decompress: Callable[[IO[bytes]], Any]
    """Returns the unpacked stream of a packed one."""
    suffixes: tuple[str, ...]
    """The usual suffix, and then the short forms of that suffix after ".tar"."""

    def sniff(self, header: bytes) -> bool:
        return header.startswith(self.magics)

    def members(self, data: Buffer, name: str) -> Iterator[Member]:
        # Each library has its own exceptions, and xopen chooses among several.
        open_stream = partial(self.decompress, open_buffer(data))
        open_member = partial(open_reporting_damage, open_stream, (Exception,))
        inner_name = self._unpacked_name(name)
        yield Member(inner_name, open_member, has_own_id=not inner_name.lower().endswith(".tar"))

    def _unpacked_name(self, name: str) -> str:
        base_name = re.split(r"[/\\]", name)[-1]
        stem, dot, suffix = base_name.rpartition(".")
        if dot + suffix.lower() in self.suffixes[1:]:
            return f"{stem}.tar"
        return stem if stem and dot + suffix.lower() == self.suffixes[0] else base_name


def _open_with_xopen(compression: Any, packed: IO[bytes]) -> Any:
    from xopen import xopen

    return xopen(packed, "rb", format=compression, threads=0)


class _ConcatenatedStreams(io.RawIOBase):
    """Unpacks all the streams of a file, which may have zero bytes between them.

    The standard library's readers silently stop at such padding, and at any other trailing data.
    """

    def __init__(self, new_decompressor: Callable[[], Any], packed: IO[bytes]) -> None:
        self._new_decompressor = new_decompressor
        self._decompressor = new_decompressor()
        self._packed = packed

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        unpacked = b""
        while len(buffer) and not unpacked:
            block = b""
            if self._decompressor.eof:
                if not (block := self._start_of_next_stream()):
                    break
                self._decompressor = self._new_decompressor()
            elif self._decompressor.needs_input and not (block := self._packed.read(_BLOCK_BYTES)):
                raise EOFError
            unpacked = self._decompressor.decompress(block, len(buffer))
        buffer[: len(unpacked)] = unpacked
        return len(unpacked)

    def _start_of_next_stream(self) -> bytes:
        start: bytes = self._decompressor.unused_data.lstrip(b"\0")
        while not start and (block := self._packed.read(_BLOCK_BYTES)):
            start = block.lstrip(b"\0")
        return start


_BZIP2_MAGICS = tuple(b"BZh%d1AY&SY" % level for level in range(1, 10))
_open_bzip2 = partial(_ConcatenatedStreams, bz2.BZ2Decompressor)
_open_lzma = partial(_ConcatenatedStreams, lzma.LZMADecompressor)

for _format in (
    CompressedFile("gzip", (b"\x1f\x8b",), partial(_open_with_xopen, "gz"), (".gz", ".tgz")),
    CompressedFile("bzip2", _BZIP2_MAGICS, _open_bzip2, (".bz2", ".tbz2", ".tbz")),
    CompressedFile("xz", (b"\xfd7zXZ\x00",), _open_lzma, (".xz", ".txz")),
    # This format has no magic number, but its usual settings start it like this.
    CompressedFile("lzma", (b"]\x00\x00\x80\x00",), _open_lzma, (".lzma", ".tlz")),
    CompressedFile(
        "zstd", (b"\x28\xb5\x2f\xfd",), partial(_open_with_xopen, "zst"), (".zst", ".tzst")
    ),
):
    CONTAINERS.register(_format)
