"""Finding a PE file's certificate table, and hashing the bytes that its signature covers.

A signature leaves out the file's checksum, the table's entry among the data directories, and the
table itself. Windows lets the table hold extra data (CVE-2013-3900), which a signed installer or
loader may then read and run. We accept only a table that is one signature and ends the file.
"""

import hashlib
import struct
from collections.abc import Iterator
from dataclasses import dataclass

from unswayed.extractors.base import Buffer
from unswayed.extractors.pe_parser.headers import read_headers
from unswayed.util.limits import format_size

MAX_TABLE_BYTES = 16 << 20
ALIGNMENT = 8
"""The table is padded with zeros to a multiple of this many bytes."""

_CERTIFICATE_DIRECTORY = 4
_DIRECTORY = struct.Struct("<II")  # Unlike the other directories, it gives a file offset.
_CHECKSUM_OFFSET = 64  # In the optional header.
_CHECKSUM_BYTES = 4
_ENTRY_HEADER = struct.Struct("<IHH")  # dwLength, wRevision and wCertificateType.
_REVISION_2 = 0x200
_PKCS_SIGNED_DATA = 2


class SignatureError(Exception):
    """A signature identifies no signer. The message completes "its signature is ignored: ..."."""


@dataclass(frozen=True)
class CertificateTable:
    """The one entry of a file's certificate table."""

    entry: bytes
    """What follows the entry's header: the signature, and then its padding."""
    n_uncounted: int
    """How many of those bytes come after the length that the header gives."""
    signed_ranges: list[tuple[int, int]]
    """The start and end of each part of the file that the signature covers."""

    def file_digest(self, data: Buffer, algorithm: str) -> bytes:
        """Hash every byte of the file that is not part of the signature.

        The specification hashes the sections one by one, which gives the same digest unless there
        are gaps between them. A signature that skips such gaps does not verify here.
        """
        digest = hashlib.new(algorithm, usedforsecurity=False)
        with memoryview(data) as view:
            for start, end in self.signed_ranges:
                digest.update(view[start:end])
        return digest.digest()


def has_signature(data: Buffer) -> bool:
    """Return whether the headers of a readable PE file point to a certificate table."""
    return any(read_headers(data).directories[_CERTIFICATE_DIRECTORY : _CERTIFICATE_DIRECTORY + 1])


def read_table(data: Buffer) -> CertificateTable:
    """Return the table of a file that `has_signature`, or raise SignatureError."""
    headers = read_headers(data)
    checksum = headers.optional_start + _CHECKSUM_OFFSET
    directory = headers.directories_start + _CERTIFICATE_DIRECTORY * _DIRECTORY.size
    start, size = _DIRECTORY.unpack_from(data, directory)
    if start + size < len(data):
        raise SignatureError("data follows the signature")
    if start + size > len(data) or size <= _ENTRY_HEADER.size:
        raise SignatureError("the signature is cut off")
    if size > MAX_TABLE_BYTES:
        raise SignatureError(f"the signature has over {format_size(MAX_TABLE_BYTES)}, the limit")
    if start < max(headers.directories_end, headers.declared_size, *_ends(headers.sections)):
        raise SignatureError("the signature overlaps the program")

    length, revision, kind = _ENTRY_HEADER.unpack_from(data, start)
    if (revision, kind) != (_REVISION_2, _PKCS_SIGNED_DATA) or length > size:
        raise SignatureError("the certificate table holds no Authenticode signature")
    return CertificateTable(
        entry=data[start + _ENTRY_HEADER.size :],
        n_uncounted=size - length,
        signed_ranges=[
            (0, checksum),
            (checksum + _CHECKSUM_BYTES, directory),
            (directory + _DIRECTORY.size, start),
        ],
    )


def _ends(sections: list[tuple[int, int, int, int]]) -> Iterator[int]:
    """Yield the file offset at which each section's data ends."""
    return (raw_offset + raw_size for _, _, raw_size, raw_offset in sections if raw_size)
