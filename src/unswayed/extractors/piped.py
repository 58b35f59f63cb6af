"""Telling whether standard input holds a table or one file's bytes, and reading such a file.

There is no name to go by, so the content decides. A compressed stream is judged by what it holds.
"""

import io
import re
from collections.abc import Iterator
from contextlib import suppress

from unswayed.errors import UnswayedError
from unswayed.extractors.base import EXTRACTORS, HEADER_BYTES
from unswayed.extractors.containers.base import CONTAINERS
from unswayed.extractors.files import FileKind, SampleFile
from unswayed.util.limits import MAX_PIPED_FILE_BYTES, CountingReader, format_size
from unswayed.util.standard_input import standard_input

_FIRST_JSON_LINE = re.compile(rb'(\xef\xbb\xbf)?\s*+\{\s*+"[^\0\n]*+\n')
# The readers of the other text formats look at this many lines before they give a row.
_LINES_OF_A_TABLE = 50
# This is more than any compression format needs to give its first bytes.
_MAX_COMPRESSED_HEADER_BYTES = 4 << 20


def is_file_piped() -> bool:
    """Return whether standard input holds a sample or a container. None of it is consumed."""
    header = b""
    for block in standard_input().peek_blocks():
        header += block
        # The writer of a table may be waiting for its first verdict.
        is_text_of_rows = header.count(b"\n") >= _LINES_OF_A_TABLE and b"\0" not in header
        if len(header) >= HEADER_BYTES or is_text_of_rows or _FIRST_JSON_LINE.match(header):
            break
    return _is_recognized(header[:HEADER_BYTES]) and _is_recognized(_decompressed_header(header))


def read_piped_file() -> SampleFile:
    """Read all of standard input as one file, or raise UnswayedError if it is too large."""
    content = io.BytesIO()
    stream = standard_input()
    while block := stream.read1(MAX_PIPED_FILE_BYTES):
        content.write(block)
        if content.tell() > MAX_PIPED_FILE_BYTES:
            raise UnswayedError(
                f"-: it has over {format_size(MAX_PIPED_FILE_BYTES)}, which is the limit for a "
                "file on standard input. Save it, and give its path."
            )
    return SampleFile(id="stdin", content=content.getvalue())


def _is_recognized(header: bytes) -> bool:
    kinds: list[FileKind] = [*EXTRACTORS, *CONTAINERS]
    return any(kind.sniff(header) for kind in kinds)


def _decompressed_header(header: bytes) -> bytes:
    """Return the start of standard input after any decompression, or `header` if that fails."""
    from xopen import xopen

    source = io.BufferedReader(CountingReader(_Lookahead(standard_input().peek_blocks())))
    # Each library raises its own errors. A damaged file is reported when it is read.
    with suppress(Exception), xopen(source, "rb", threads=0) as stream:
        if stream is not source:
            return stream.read(HEADER_BYTES)
    return header[:HEADER_BYTES]


class _Lookahead:
    """Reads the first few of some blocks as a stream."""

    def __init__(self, blocks: Iterator[bytes]) -> None:
        self._blocks = blocks
        self._block = b""
        self._n_bytes = 0

    def read1(self, size: int) -> bytes:
        if not self._block and self._n_bytes < _MAX_COMPRESSED_HEADER_BYTES:
            self._block = next(self._blocks, b"")
        part, self._block = self._block[:size], self._block[size:]
        self._n_bytes += len(part)
        return part
