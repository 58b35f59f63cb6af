"""Where a report goes: text to standard output, and JSON and a page to files."""

import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

from msgspec import Struct

from unswayed.data.destinations import check_output
from unswayed.errors import UnswayedError
from unswayed.report.json_output import json_document
from unswayed.util.files import STANDARD_STREAM, StrPath, write_lines

Report = TypeVar("Report", bound=Struct)


class Outputs:
    """Made before the work starts, so that a bad path costs nothing."""

    def __init__(
        self,
        json: Path | None,
        html: Path | None,
        inputs: Sequence[StrPath],
        other: Path | None = None,
    ) -> None:
        """`other` is a further output, which the caller writes."""
        self._json, self._html = json, html
        if json and html and json.resolve() == html.resolve():
            raise UnswayedError(f"{json}: --json and --html need a file each.")
        if other and other.resolve() in [path.resolve() for path in (json, html) if path]:
            raise UnswayedError(f"{other}: each output needs a file of its own.")
        for path in {json, html, other} - {STANDARD_STREAM}:
            if path:
                check_output(path, inputs)

    def write(
        self,
        report: Report,
        text: Callable[[Report], str],
        page: Callable[[Report], str] | None = None,
    ) -> None:
        shown = text(report) + "\n"
        if self._json:
            shown = _deliver(self._json, json_document(report)) or shown
        if self._html and page:
            shown = _deliver(self._html, page(report).encode()) or shown
        sys.stdout.write(shown)
        sys.stdout.flush()


def _deliver(path: Path, content: bytes) -> str | None:
    """What is meant for standard output comes back, and takes the text's place."""
    if path == STANDARD_STREAM:
        return content.decode()
    write_lines(path, [content])
    return None
