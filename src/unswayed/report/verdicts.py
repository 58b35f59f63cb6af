"""A scan's verdicts as a table for a person, as JSON Lines, or as CSV."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from msgspec.structs import astuple

from unswayed.data.formats.delimited import csv_line
from unswayed.report.json_output import json_lines
from unswayed.report.text import VERDICT_HEADER, verdict_text
from unswayed.results.detection import Verdict
from unswayed.util.text import printable


class Layout(NamedTuple):
    header: bytes
    lines: Callable[[Sequence[Verdict]], bytes]


def _text(verdicts: Sequence[Verdict]) -> bytes:
    return "".join(f"{verdict_text(verdict)}\n" for verdict in verdicts).encode()


def _csv(verdicts: Sequence[Verdict]) -> bytes:
    return b"".join(csv_line(map(_cell, astuple(verdict))) for verdict in verdicts)


def _cell(value: object) -> object:
    if isinstance(value, bool):
        return str(value).lower()
    text = " ".join(value) if isinstance(value, list) else value
    return printable(text) if isinstance(text, str) else text


LAYOUTS = {
    "text": Layout(f"{VERDICT_HEADER}\n".encode(), _text),
    "jsonl": Layout(b"", json_lines),
    "csv": Layout(csv_line(Verdict.__struct_fields__), _csv),
}
