"""Opening an app's zip archive, only if Android would find the same members in it.

Malware tampers with archives so that other tools see less than Android does. `zipfile` refuses
most such changes by itself. The checks here cover those that it would pass over in silence.
"""

import struct
import zipfile

from unswayed.extractors.base import Buffer, UnreadableError
from unswayed.extractors.containers.streams import open_buffer, reporting_damage

ZIP_MAGIC = b"PK\x03\x04"

_END_MAGIC = b"PK\x05\x06"
_ZIP64_LOCATOR_MAGIC = b"PK\x06\x07"
# Each of these two gives the number of entries and the offset of the central directory.
_END = struct.Struct("<10xH4xI2x")
_ZIP64_END = struct.Struct("<32xQ8xQ")
_ZIP64_LOCATOR = struct.Struct("<4s4xQ4x")
_DEFERS_TO_ZIP64 = (0xFFFF, 0xFFFFFFFF)
_ENCRYPTED_FLAG = 1
_ERRORS = (zipfile.BadZipFile, NotImplementedError, struct.error)


class Archive:
    """The members of a zip archive. Several of `entries` may have the same name.

    Use an entry's `orig_filename`, which is the name that Android sees. Every method raises
    `UnreadableError` if the archive is damaged or ambiguous.
    """

    def __init__(self, data: Buffer) -> None:
        with reporting_damage(_ERRORS):
            self._file = zipfile.ZipFile(open_buffer(data))
            self.entries = self._file.infolist()
            if not _is_declared_directory(data, len(self.entries), self._file.start_dir):
                raise UnreadableError("its zip directory is not the one that its last record names")
        if sum(entry.compress_size for entry in self.entries) > len(data):
            raise UnreadableError("its zip entries overlap")
        self.marked_as_encrypted = {e for e in self.entries if e.flag_bits & _ENCRYPTED_FLAG}
        """Android ignores this mark, and so does `read`. A checksum shows whether it is true."""
        for entry in self.marked_as_encrypted:
            entry.flag_bits &= ~_ENCRYPTED_FLAG

    def read(self, entry: zipfile.ZipInfo, n_bytes: int | None = None) -> bytes:
        """Return a member, or only its first bytes. A whole member's checksum is verified."""
        if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise UnreadableError(f"it has an unusual compression method ({entry.compress_type})")
        size = entry.file_size if n_bytes is None else min(n_bytes, entry.file_size)
        with reporting_damage(_ERRORS), self._file.open(entry) as stream:
            content = stream.read(size)
        if len(content) < size:
            raise UnreadableError("it is shorter than the zip directory says")
        return content


def _is_declared_directory(data: Buffer, n_entries: int, offset: int) -> bool:
    """Return whether the records at the archive's end name the directory that `zipfile` read.

    `zipfile` reads whatever directory lies just before those records. Android follows the offset
    in them, and so may find another.
    """
    end = data.rfind(_END_MAGIC, 0)
    declared = _END.unpack_from(data, end)
    if declared == (n_entries, offset):
        return True
    locator = end - _ZIP64_LOCATOR.size
    zip64_end = locator - _ZIP64_END.size
    fields = zip(declared, (n_entries, offset), _DEFERS_TO_ZIP64, strict=True)
    return (
        all(value in (found, deferred) for value, found, deferred in fields)
        and _ZIP64_LOCATOR.unpack_from(data, locator) == (_ZIP64_LOCATOR_MAGIC, zip64_end)
        and _ZIP64_END.unpack_from(data, zip64_end) == (n_entries, offset)
    )
