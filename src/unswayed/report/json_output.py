"""Encode results as JSON that is safe to print.

JSON does not require escapes for 8-bit terminal controls or Unicode line separators, and names from
an attacker may contain them. All our JSON is therefore plain ASCII, with everything else escaped.
"""

import msgspec

from unswayed.util.files import StrPath, write_lines
from unswayed.util.json_encoding import escape_non_ascii

_encoder = msgspec.json.Encoder()


def json_document(report: msgspec.Struct) -> bytes:
    """Encode a report as one indented document."""
    return escape_non_ascii(msgspec.json.format(_encoder.encode(report))) + b"\n"


def write_json(report: msgspec.Struct, path: StrPath) -> None:
    """Write a report to a file as one indented document."""
    write_lines(path, [json_document(report)])
