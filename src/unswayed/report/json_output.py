"""Encode results as JSON that is safe to print.

JSON does not require escapes for 8-bit terminal controls or Unicode line separators, and names from
an attacker may contain them. All our JSON is therefore plain ASCII, with everything else escaped.
"""

import json
import re
from collections.abc import Sequence

import msgspec

from unswayed.util.files import StrPath, write_lines

_encoder = msgspec.json.Encoder()
_DELETE = b"\x7f"  # This is the one ASCII control character that JSON leaves unescaped.
_NEEDS_ESCAPING = re.compile(r"[^\x00-\x7e]+")


def json_lines(records: Sequence[msgspec.Struct]) -> bytes:
    """Encode each record on a line of its own."""
    return _escape_to_ascii(_encoder.encode_lines(records))


def json_document(report: msgspec.Struct) -> bytes:
    """Encode a report as one indented document."""
    return _escape_to_ascii(msgspec.json.format(_encoder.encode(report))) + b"\n"


def write_json(report: msgspec.Struct, path: StrPath) -> None:
    """Write a report to a file as one indented document."""
    write_lines(path, [json_document(report)])


def _escape_to_ascii(document: bytes) -> bytes:
    if document.isascii() and _DELETE not in document:
        return document
    # The standard library escapes these characters, and [1:-1] drops the quotes that it adds.
    return _NEEDS_ESCAPING.sub(lambda match: json.dumps(match[0])[1:-1], document.decode()).encode()
