"""Results for programs."""

import json
import re
from collections.abc import Sequence

import msgspec

from unswayed.util.files import StrPath, write_lines

_encoder = msgspec.json.Encoder()
_BEYOND_ASCII = re.compile(r"[^\x00-\x7e]+")


def json_lines(records: Sequence[msgspec.Struct]) -> bytes:
    return _ascii(_encoder.encode_lines(records))


def json_document(report: msgspec.Struct) -> bytes:
    return _ascii(msgspec.json.format(_encoder.encode(report))) + b"\n"


def write_json(report: msgspec.Struct, path: StrPath) -> None:
    write_lines(path, [json_document(report)])


def _ascii(document: bytes) -> bytes:
    """JSON lets 8-bit terminal controls and line separators through; escaped, they stay text."""
    if document.isascii() and b"\x7f" not in document:
        return document
    return _BEYOND_ASCII.sub(lambda run: json.dumps(run[0])[1:-1], document.decode()).encode()
