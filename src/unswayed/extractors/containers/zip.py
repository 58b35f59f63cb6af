"""Zip archives, and the packages that are zip archives, such as wheels."""

import bz2
import copy
import lzma
import stat
import struct
import zipfile
from collections.abc import Iterator
from functools import partial
from typing import IO

from unswayed.extractors.base import Buffer, UnreadableError, has_suffix
from unswayed.extractors.containers.base import CONTAINERS, Container, Member
from unswayed.extractors.containers.streams import (
    open_buffer,
    open_reporting_damage,
    reporting_damage,
)

_ENTRY_MAGIC = b"PK\x03\x04"
_END_MAGIC = b"PK\x05\x06"
_SPLIT_MAGIC = b"PK\x07\x08"
_MAGICS = (_ENTRY_MAGIC, _END_MAGIC, _SPLIT_MAGIC, b"PK00PK")
_LOCAL_HEADER = struct.Struct("<26xHH")  # The lengths of the name and the extra field.
_ENCRYPTED_FLAG = 1
_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA)
# No method makes data larger by more than an eighth and this many bytes.
_MAX_METHOD_OVERHEAD = 128
_ERRORS = (zipfile.BadZipFile, NotImplementedError, lzma.LZMAError, struct.error)


class ZipContainer(Container):
    """Lists the entries of a zip archive's central directory, and checks that there is no other."""

    name = "zip"
    suffixes = (".zip", ".zipx", ".whl", ".pyz", ".jar", ".nupkg", ".vsix", ".appx", ".msix")

    def sniff(self, header: bytes) -> bool:
        return header.startswith(_MAGICS)

    def shares_file(self, data: Buffer, name: str) -> bool:
        """Go by the name: a zip is read from its end, so any file can also be one."""
        return has_suffix(name, self.suffixes) and zipfile.is_zipfile(open_buffer(data))

    def members(self, data: Buffer, name: str) -> Iterator[Member]:
        if _is_part_of_split_archive(data):
            raise UnreadableError("it is one part of a split archive; join the parts first")
        with reporting_damage(_ERRORS):
            archive = zipfile.ZipFile(open_buffer(data))
            gaps = _gaps_between_entries(data, archive)
        for entry in archive.infolist():
            if entry.file_size or not entry.filename.endswith(("/", "\\")):
                # A link holds only a path, so its suffix must not make it a damaged sample.
                mark = " (link)" if stat.S_ISLNK(entry.external_attr >> 16) else ""
                yield Member(entry.filename + mark, partial(_open_entry, archive, entry))
        # Some tools show these, such as the entries of the first of two concatenated archives.
        if any(data.find(_ENTRY_MAGIC, start, end) >= 0 for start, end in gaps):
            raise UnreadableError("it holds entries that its directory does not list")


def _is_part_of_split_archive(data: Buffer) -> bool:
    """Return whether this is a first part without a directory, or a last part after others."""
    end_record = data.rfind(_END_MAGIC)
    if end_record < 0:
        return data[:4] == _SPLIT_MAGIC
    part_number = data[end_record + 4 : end_record + 6]
    return data[:4] != _ENTRY_MAGIC and part_number not in (b"\0\0", b"\xff\xff")


def _gaps_between_entries(data: Buffer, archive: zipfile.ZipFile) -> list[tuple[int, int]]:
    """Return the ranges of bytes that belong to no entry, and refuse entries that overlap."""
    gaps = []
    end = 0
    for entry in sorted(archive.infolist(), key=lambda entry: entry.header_offset):
        start = entry.header_offset
        if start < end:
            raise UnreadableError("its entries overlap")
        if start > end:
            gaps.append((end, start))
        header_end = start + _LOCAL_HEADER.size
        end = header_end + sum(_LOCAL_HEADER.unpack(data[start:header_end])) + entry.compress_size
    return [*gaps, (end, archive.start_dir)]


def _open_entry(archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> IO[bytes]:
    if entry.flag_bits & _ENCRYPTED_FLAG:
        raise UnreadableError("it is encrypted")
    if entry.compress_type not in _METHODS:
        method = zipfile.compressor_names.get(entry.compress_type, entry.compress_type)  # type: ignore[attr-defined]
        raise UnreadableError(f"its compression method ({method}) is not supported")
    if entry.compress_size > entry.file_size + entry.file_size // 8 + _MAX_METHOD_OVERHEAD:
        raise UnreadableError("it holds more data than the size that it declares")
    open_stream = _open_bzip2 if entry.compress_type == zipfile.ZIP_BZIP2 else zipfile.ZipFile.open
    return open_reporting_damage(partial(open_stream, archive, entry), _ERRORS)


def _open_bzip2(archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> bz2.BZ2File:
    """Unpack an entry with `bz2`, since `zipfile` may unpack gigabytes to return a few bytes."""
    packed = copy.copy(entry)
    packed.compress_type = zipfile.ZIP_STORED
    packed.file_size = entry.compress_size
    del packed.CRC  # It is that of the unpacked data. bzip2 has checksums of its own.
    return bz2.BZ2File(archive.open(packed))


CONTAINERS.register(ZipContainer())
