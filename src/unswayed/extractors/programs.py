"""Finding Windows programs in folders, and the row of one."""

import hashlib
import mmap
import os
from collections.abc import Iterator
from pathlib import Path

from unswayed.data.rows import Row
from unswayed.errors import UnswayedError, warn
from unswayed.util.files import DRAFT_PREFIX, path_text
from unswayed.util.limits import MAX_FEATURES_PER_ROW, MAX_PROGRAM_BYTES, size_text
from unswayed.util.text import format_count

FEW_IMPORTS = 10
PROGRAM_SUFFIXES = (".exe", ".dll", ".sys", ".pyd", ".ocx", ".scr", ".cpl", ".drv", ".efi")


def find_programs(path: Path) -> Iterator[Path]:
    """A file itself, or in a folder whatever is named or starts like a Windows program."""
    if not path.exists():
        raise UnswayedError(f"{path}: there is no such file or folder.")
    if not path.is_dir():
        yield path
        return
    closed: list[OSError] = []
    others = 0
    for folder, subfolders, names in os.walk(path, onerror=closed.append):
        subfolders.sort()
        others += sum(Path(folder, name).is_symlink() for name in subfolders)
        for file in (Path(folder, name) for name in sorted(names)):
            if file.suffix.lower() in PROGRAM_SUFFIXES or may_be_program(file):
                yield file
            elif not file.name.startswith(DRAFT_PREFIX):  # our own output, being written
                others += 1
    yield from (Path(error.filename) for error in closed)  # to be reported as unreadable
    if others:
        warn(f"{path}: passed over {format_count(others, 'file')} other than Windows programs.")


def may_be_program(path: Path) -> bool:
    try:
        return path.is_file() and starts_like_a_program(path)
    except OSError:
        return True


def starts_like_a_program(path: Path) -> bool:
    with path.open("rb") as file:
        start = file.read(64)
    return start.startswith(b"MZ") and (b"\0" in start or len(start) < 64)


def read_program(path: Path) -> Row:
    # LIEF is slow to load, and only workers need it.
    from unswayed.extractors.pe import read_imports
    from unswayed.extractors.pe_image import Unreadable

    try:
        if path.exists() and not path.is_file() and not path.is_dir():
            raise Unreadable("it is not a regular file")
        with path.open("rb") as file:
            if not (size := os.fstat(file.fileno()).st_size):
                raise Unreadable("the file is empty")
            if size > MAX_PROGRAM_BYTES:
                raise Unreadable(f"it has over {size_text(MAX_PROGRAM_BYTES)}, the limit")
            with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
                imports = read_imports(data)
                sha256 = hashlib.sha256(data).hexdigest()
    except Unreadable as error:
        return unreadable(path, str(error))
    except OSError as error:
        return unreadable(path, f"it cannot be opened: {error.strerror}")
    if len(imports.names) > MAX_FEATURES_PER_ROW:
        return unreadable(path, f"it has over {MAX_FEATURES_PER_ROW:,} imports, the limit")
    note = None
    if len(imports.names) < FEW_IMPORTS:
        kind = "a .NET assembly" if imports.dotnet else "perhaps packed"
        note = (
            f"{format_count(len(imports.names), 'import')} ({kind}), so the verdict rests on little"
        )
    return Row(path_text(path), sha256=sha256, features=imports.names, note=note)


def unreadable(path: Path, reason: str) -> Row:
    return Row(path_text(path), unreadable=reason)
