"""Compressed files, each of which holds one member: gzip, bzip2, xz and Zstandard."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import IO, Literal

from unswayed.extractors.base import Buffer
from unswayed.extractors.containers.base import CONTAINERS, Container, Member
from unswayed.extractors.containers.streams import open_buffer, open_reporting_damage


@dataclass(frozen=True)
class CompressedFile(Container):
    """A compression format, whose `name` is its usual suffix without the dot."""

    name: Literal["gz", "bz2", "xz", "zst"]
    magics: tuple[bytes, ...]
    suffixes: tuple[str, ...]
    """The usual suffix, and then the short forms of that suffix after ".tar"."""

    def sniff(self, header: bytes) -> bool:
        return header.startswith(self.magics)

    def members(self, data: Buffer, name: str) -> Iterator[Member]:
        yield Member(self._member_name(name), partial(self._open, data))

    def _open(self, data: Buffer) -> IO[bytes]:
        from xopen import xopen

        open_stream = partial(xopen, open_buffer(data), "rb", format=self.name, threads=0)
        # xopen chooses among several libraries, and each has its own exceptions.
        return open_reporting_damage(open_stream, (Exception,))

    def _member_name(self, name: str) -> str:
        """Return the name that unpacking would give the file, or none for a tar archive."""
        base_name = re.split(r"[/\\]", name)[-1]
        suffix, *tar_suffixes = self.suffixes
        if base_name.lower().endswith((f".tar{suffix}", *tar_suffixes)):
            return ""
        return base_name[: -len(suffix)] if base_name.lower().endswith(suffix) else base_name


_BZIP2_MAGICS = tuple(b"BZh%d1AY&SY" % level for level in range(1, 10))

CONTAINERS.register(CompressedFile("gz", (b"\x1f\x8b",), (".gz", ".tgz")))
CONTAINERS.register(CompressedFile("bz2", _BZIP2_MAGICS, (".bz2", ".tbz2", ".tbz")))
CONTAINERS.register(CompressedFile("xz", (b"\xfd7zXZ\x00",), (".xz", ".txz")))
CONTAINERS.register(CompressedFile("zst", (b"\x28\xb5\x2f\xfd",), (".zst", ".tzst")))
