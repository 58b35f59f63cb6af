"""Containers that are recognised but cannot be opened.

Each is reported as unreadable, so that a gate does not pass on files that nobody has looked at.
"""

import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass

from unswayed.extractors.base import Buffer, UnreadableError
from unswayed.extractors.containers.base import CONTAINERS, Container, Member


def _cannot_open(description: str) -> UnreadableError:
    return UnreadableError(
        f"it is {description}, which Unswayed cannot open; unpack it and scan its files"
    )


@dataclass(frozen=True)
class UnsupportedContainer(Container):
    """A kind of container that is known by its first bytes, if it has a `magic`, or its suffix."""

    name: str
    description: str
    magic: bytes | None
    """A regular expression."""
    suffixes: tuple[str, ...]

    def sniff(self, header: bytes) -> bool:
        return self.magic is not None and re.match(self.magic, header, re.DOTALL) is not None

    def members(self, data: Buffer, name: str) -> Iterator[Member]:
        raise _cannot_open(self.description)


class DiskImage(UnsupportedContainer):
    """Disk images. That of an optical disc may start with 32 KiB of anything at all."""

    _OPTICAL_MAGIC = slice(32769, 32774)

    def shares_file(self, data: Buffer, name: str) -> bool:
        return data[self._OPTICAL_MAGIC] in (b"CD001", b"BEA01")


class CompoundFile(Container):
    """Microsoft's compound files. Installers and Outlook messages are containers among them.

    Any other, such as an old Office document, has no members here.
    """

    name = "compound-file"
    suffixes = (".msi", ".msp", ".msm")

    _MAGIC = bytes.fromhex("d0cf11e0a1b11ae1")
    # The base-2 logarithm of a sector's size, and the number of the directory's first sector.
    _HEADER = struct.Struct("<30xH16xI")
    # The type of the directory's first entry, and the first field of its class id.
    _ROOT_ENTRY = struct.Struct("<66xB13xI")
    _ROOT_TYPE = 5
    _INSTALLER_CLASSES = (0x000C1082, 0x000C1084, 0x000C1086)
    _OUTLOOK_CLASS = 0x00020D0B

    def sniff(self, header: bytes) -> bool:
        return header.startswith(self._MAGIC)

    def members(self, data: Buffer, name: str) -> Iterator[Member]:
        root_class = self._root_class(data)
        if root_class in self._INSTALLER_CLASSES or name.lower().endswith(self.suffixes):
            raise _cannot_open("a Windows installer (MSI)")
        if root_class == self._OUTLOOK_CLASS or name.lower().endswith(".msg"):
            raise UnreadableError(
                "it is an Outlook message, which Unswayed cannot open; save it as .eml"
            )
        if root_class is None:
            raise _cannot_open("a damaged compound file, such as a Windows installer (MSI)")
        return iter(())

    def _root_class(self, data: Buffer) -> int | None:
        """Return the number that tells which program the file is for, or None if it is damaged."""
        try:
            sector_shift, sector = self._HEADER.unpack(data[: self._HEADER.size])
            start = (sector + 1) << min(sector_shift, 16)
            entry_type, root_class = self._ROOT_ENTRY.unpack(
                data[start : start + self._ROOT_ENTRY.size]
            )
        except struct.error:
            return None
        return int(root_class) if entry_type == self._ROOT_TYPE else None


_UNSUPPORTED = [
    ("7z", "a 7z archive", rb"7z\xbc\xaf\x27\x1c", (".7z",)),
    ("rar", "a RAR archive", rb"Rar!\x1a\x07", (".rar",)),
    ("cab", "a cabinet archive", rb"MSCF\x00{4}", (".cab", ".msu")),
    ("ace", "an ACE archive", rb".{4}\x00.{2}\*\*ACE\*\*", (".ace",)),
    ("arj", "an ARJ archive", None, (".arj",)),
    ("lha", "an LHA archive", rb"..-lh[0-7d]-.{13}[\x00-\x03]", (".lzh", ".lha")),
    ("cpio", "a cpio archive", rb"07070[127][0-9A-Fa-f]{70}[^\n]*\x00", (".cpio",)),
    ("deb", "a Debian package", rb"!<arch>\ndebian-binary", (".deb",)),
    ("rpm", "an RPM package", rb"\xed\xab\xee\xdb", (".rpm",)),
    ("xar", "a XAR archive", rb"xar!\x00", (".xar",)),
    ("lz4", "an LZ4 file", rb"\x04\x22\x4d\x18", (".lz4",)),
    ("lzip", "an lzip file", rb"LZIP\x01", (".lz",)),
    ("compress", "a Unix .Z file", rb"\x1f\x9d", ()),
    ("tnef", "an Outlook attachment (winmail.dat)", rb"\x78\x9f\x3e\x22", ()),
    ("pst", "an Outlook mailbox", rb"!BDN.{4}S[MO].\x00", (".pst", ".ost")),
]

CONTAINERS.register(CompoundFile())
CONTAINERS.register(
    DiskImage(
        "disk-image",
        "a disk image",
        rb"MSWIM\x00\x00\x00|vhdxfile.\x00|conectix\x00",
        (".iso", ".img", ".udf", ".vhd", ".vhdx", ".wim", ".dmg"),
    )
)
for _entry in _UNSUPPORTED:
    CONTAINERS.register(UnsupportedContainer(*_entry))
