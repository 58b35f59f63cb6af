"""Send a report where the user asked: text to standard output, and JSON and HTML to files."""

import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

from msgspec import Struct

from unswayed.errors import UnswayedError
from unswayed.extractors.outputs import check_output
from unswayed.util.files import STANDARD_STREAM, StrPath, write_lines
from unswayed.util.json_encoding import json_document

Report = TypeVar("Report", bound=Struct)


class Outputs:
    """The destinations of a command's report.

    Create this before the work starts. It checks the paths, so that a bad one wastes no time.

    Parameters
    ----------
    json, html : Path or None
        The values of `--json` and `--html`. The path "-" stands for standard output.
    inputs : sequence of paths
        The files that the command reads, which no output may overwrite.
    other : Path or None
        A further output to check, which the caller writes itself.

    Raises
    ------
    UnswayedError
        If two outputs have the same path, or if one of them must not or cannot be written.
    """

    def __init__(
        self,
        json: Path | None,
        html: Path | None,
        inputs: Sequence[StrPath],
        other: Path | None = None,
    ) -> None:
        self._json = json
        self._html = html
        if json and html and json.resolve() == html.resolve():
            raise UnswayedError(f"{json}: --json and --html need a file each. Name two files.")
        if other and other.resolve() in [path.resolve() for path in (json, html) if path]:
            raise UnswayedError(f"{other}: each output needs a file of its own. Name another file.")
        for path in (json, html, other):
            if path and path != STANDARD_STREAM:
                check_output(path, inputs)

    def write(
        self,
        report: Report,
        text: Callable[[Report], str],
        page: Callable[[Report], str] | None = None,
    ) -> None:
        """Write the report in each form that was asked for, using the renderers `text` and `page`.

        JSON or HTML that is sent to standard output replaces the text there.
        """
        printed = text(report) + "\n"
        if self._json:
            printed = _write_or_return(self._json, json_document(report)) or printed
        if self._html and page:
            printed = _write_or_return(self._html, page(report).encode()) or printed
        sys.stdout.write(printed)
        sys.stdout.flush()


def _write_or_return(path: Path, content: bytes) -> str | None:
    """Write `content` to a file, or return it as text if it is meant for standard output."""
    if path == STANDARD_STREAM:
        return content.decode()
    write_lines(path, [content])
    return None
