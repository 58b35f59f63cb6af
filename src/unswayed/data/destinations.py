"""The checks on an output path, made before the work that would fill it."""

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from unswayed.data.formats.names import beside
from unswayed.data.readers import format_of
from unswayed.errors import UnswayedError
from unswayed.extractors.programs import PROGRAM_SUFFIXES, starts_like_a_program
from unswayed.util.files import STANDARD_STREAM, StrPath, check_writable


def check_output(path: StrPath, inputs: Iterable[StrPath] = ()) -> None:
    """Refuse a path that cannot be written, or whose file is an input or a program."""
    target = Path(path)
    if target.is_dir():
        raise UnswayedError(f"{path}: this is a folder. Name a file to write.")
    if not target.parent.is_dir():
        raise UnswayedError(f"{path}: the folder {target.parent} does not exist. Create it first.")
    if target.is_file():
        if any(_reads(Path(source), target) for source in inputs):
            raise UnswayedError(f"{path}: this is also an input. Name another file to write.")
        with suppress(OSError):  # a file that cannot be read is no input, and may be replaced
            if starts_like_a_program(target):
                raise UnswayedError(f"{path}: this is a program. Name another file to write.")
    check_writable(path)


def _reads(source: Path, target: Path) -> bool:
    """Whether reading `source` reads the existing file `target`."""
    if source == STANDARD_STREAM:
        with suppress(OSError):  # standard input need not have a file descriptor
            return os.path.samestat(os.fstat(sys.stdin.fileno()), target.stat())
    return any(path.exists() and target.samefile(path) for path in _files_behind(source))


def _files_behind(source: Path) -> Iterator[Path]:
    """Yield the files that an input stands for, but for programs known only by their content."""
    if source.is_dir():
        is_table = format_of(source) == "parquet"
        for folder, _, names in os.walk(source):
            paths = (Path(folder, name) for name in names)
            yield from (p for p in paths if is_table or p.suffix.lower() in PROGRAM_SUFFIXES)
    elif source.is_file():
        yield source
        if format_of(source) in ("svmlight", "npz", None):
            yield from (beside(source, ".names"), beside(source, ".labels"))
