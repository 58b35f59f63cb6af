"""Tar archives. A compressed one is unpacked by `compressed` on its way here."""

from collections.abc import Iterator
from functools import partial
from typing import IO, Any

from unswayed.extractors.base import HEADER_BYTES, Buffer
from unswayed.extractors.containers.base import CONTAINERS, Member, StreamContainer
from unswayed.extractors.containers.streams import open_reporting_damage, reporting_damage

_BLOCK_BYTES = 512
_MAGICS = (b"ustar\0", b"ustar  \0")
_MAGIC_OFFSET = 257
_CHECKSUM = slice(148, 156)
_MAX_EXTENDED_HEADER_BYTES = 1 << 20


class TarContainer(StreamContainer):
    """Lists the files of a tar archive, also those after a marker of its end."""

    name = "tar"
    suffixes = (".tar",)
    priority = 10  # It starts with a member's name, which may look like any magic number.

    def sniff(self, header: bytes) -> bool:
        """Look for the magic number, or verify the checksum, since the oldest format has none."""
        block = header[:_BLOCK_BYTES]
        if block.startswith(_MAGICS, _MAGIC_OFFSET):
            return True
        digits = block[_CHECKSUM].strip(b" \0")
        if len(block) < _BLOCK_BYTES or not digits or digits.strip(b"01234567"):
            return False
        checksum = sum(block) - sum(block[_CHECKSUM]) + sum(b" " * 8)
        return b"\0" in block and digits.lstrip(b"0") == b"%o" % checksum

    def shares_file(self, data: Buffer, name: str) -> bool:
        return self.sniff(data[:HEADER_BYTES])

    def members_of_stream(self, stream: IO[bytes]) -> Iterator[Member]:
        import tarfile

        errors = (tarfile.TarError, RecursionError)
        with (
            reporting_damage(errors),
            tarfile.open(
                fileobj=stream, mode="r|", ignore_zeros=True, tarinfo=_strict_header_class()
            ) as archive,
        ):
            for entry in archive:
                if entry.isreg() or entry.type not in tarfile.SUPPORTED_TYPES:
                    open_entry = partial(archive.extractfile, entry)
                    yield Member(entry.name, partial(open_reporting_damage, open_entry, errors))


def _strict_header_class() -> Any:
    """Return a header class that raises an error where `tarfile` would silently skip or stop."""
    import tarfile

    extended_types = (
        tarfile.XHDTYPE,
        tarfile.XGLTYPE,
        tarfile.SOLARIS_XHDTYPE,
        tarfile.GNUTYPE_LONGNAME,
        tarfile.GNUTYPE_LONGLINK,
    )

    class StrictHeader(tarfile.TarInfo):
        @classmethod
        def fromtarfile(cls, archive: Any) -> Any:
            try:
                return super().fromtarfile(archive)
            except (tarfile.InvalidHeaderError, tarfile.TruncatedHeaderError) as error:  # type: ignore[attr-defined]
                raise tarfile.ReadError(str(error)) from error

        def _proc_member(self, archive: Any) -> Any:
            if self.type in extended_types and self.size > _MAX_EXTENDED_HEADER_BYTES:
                raise tarfile.ReadError("an extended header is too large")
            return super()._proc_member(archive)  # type: ignore[misc]

    return StrictHeader


CONTAINERS.register(TarContainer())
