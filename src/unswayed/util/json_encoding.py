"""Encoding records as JSON that is safe to print, although attackers choose the names in it."""

import json
import re
from collections.abc import Sequence

import msgspec

_encoder = msgspec.json.Encoder()
_DEL_OR_NON_ASCII = re.compile(r"[^\x00-\x7e]+")


def json_lines(records: Sequence[msgspec.Struct]) -> bytes:
    """Encode records as JSON Lines, in ASCII."""
    return escape_non_ascii(_encoder.encode_lines(records))


def escape_non_ascii(document: bytes) -> bytes:
    """Escape every character of a JSON document that is not printable ASCII.

    JSON allows 8-bit terminal controls and Unicode line separators in a string. Escaped, they can
    neither control a terminal nor split a line.
    """
    if document.isascii() and b"\x7f" not in document:
        return document
    text = _DEL_OR_NON_ASCII.sub(lambda match: json.dumps(match[0])[1:-1], document.decode())
    return text.encode()
