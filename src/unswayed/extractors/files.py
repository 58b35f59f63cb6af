"""Finding the files in a folder that may be samples or hold some, and opening them.

A file's content counts before its name, since an attacker can choose any name.
"""

import mmap
import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import NamedTuple, Protocol

from unswayed.errors import UnswayedError, warn
from unswayed.extractors.base import (
    EXTRACTORS,
    HEADER_BYTES,
    Buffer,
    Extractor,
    NeedsChildProcessError,
    UnreadableError,
    describe_sample_kinds,
    has_suffix,
)
from unswayed.extractors.containers.base import CONTAINERS
from unswayed.extractors.mail_parser.recognition import starts_like_mail
from unswayed.util.files import TEMP_FILE_PREFIX, path_to_text
from unswayed.util.limits import MAX_PROGRAM_BYTES, format_size
from unswayed.util.text import format_count

_MAX_COPIED_BYTES = 64 << 20


class SampleFile(NamedTuple):
    """A file to read, which may be a sample or a container."""

    id: str
    """The id of its row, and the start of its members' ids."""
    content: Path | bytes
    is_named: bool = True
    """Whether the user asked for this very file, and not for a folder that holds it."""

    @classmethod
    def from_path(cls, path: Path, is_named: bool = True) -> "SampleFile":
        return cls(id=path_to_text(path), content=path, is_named=is_named)

    @property
    def size(self) -> int:
        """The number of its bytes, or 0 if that cannot be found out."""
        if isinstance(self.content, bytes):
            return len(self.content)
        try:
            return self.content.stat().st_size
        except OSError:
            return 0


class FileKind(Protocol):
    """What an extractor and a container have in common."""

    suffixes: tuple[str, ...]

    def sniff(self, header: bytes) -> bool: ...

    def matches_path(self, path: str) -> bool: ...


def is_named_like(kind: FileKind, name: str) -> bool:
    """Return whether a file's name says that it is of this kind."""
    return has_suffix(name, kind.suffixes) or kind.matches_path(name)


def may_be_any(kinds: Iterable[FileKind], name: str, header: bytes) -> bool:
    """Return whether a file is named like one of these kinds, or starts like one."""
    return any(is_named_like(kind, name) or kind.sniff(header) for kind in kinds)


def find_files(paths: Iterable[Path]) -> Iterator[SampleFile]:
    """Yield what `find_samples` finds in each of the paths."""
    for path in paths:
        for found in find_samples(path):
            yield SampleFile.from_path(found, is_named=found is path)


def find_samples(path: Path) -> Iterator[Path]:
    """Yield a file itself, or each file under a folder that may be a sample or a container.

    A subfolder that cannot be listed is yielded too, so that it is reported as unreadable. Links to
    folders are not followed. A warning counts all that was skipped.
    """
    if not path.exists():
        raise UnswayedError(f"{path}: there is no such file or folder.")
    if not path.is_dir():
        yield path
        return
    kinds: list[FileKind] = [*EXTRACTORS, *CONTAINERS]
    listing_errors: list[OSError] = []
    n_skipped = 0
    for folder, subfolders, names in os.walk(path, onerror=listing_errors.append):
        subfolders.sort()
        n_skipped += sum(Path(folder, name).is_symlink() for name in subfolders)
        if _is_maildir_tmp(Path(folder)):
            names = _without_undelivered(Path(folder), names)
        for name in sorted(names):
            file = Path(folder, name)
            if _is_worth_reading(file, kinds):
                yield file
            elif not name.startswith(TEMP_FILE_PREFIX):  # That would be our own unfinished output.
                n_skipped += 1
    for error in listing_errors:
        yield Path(error.filename)
    if n_skipped:
        skipped = format_count(n_skipped, "file")
        warn(f"{path}: skipped {skipped} other than {describe_sample_kinds()}.")


def _is_maildir_tmp(folder: Path) -> bool:
    siblings = (folder.parent / name for name in ("cur", "new"))
    return folder.name == "tmp" and all(map(Path.is_dir, siblings))


def _without_undelivered(folder: Path, names: list[str]) -> list[str]:
    """Leave out the messages that are still being written, which no mail program shows."""

    def is_message(name: str) -> bool:
        try:
            return (folder / name).is_file() and starts_like_mail(read_header(folder / name))
        except OSError:
            return False

    others = [name for name in names if not is_message(name)]
    if n_messages := len(names) - len(others):
        warn(
            f"{folder}: skipped {format_count(n_messages, 'message')} whose delivery has not "
            "finished. To read one all the same, name its file."
        )
    return others


def _is_worth_reading(path: Path, kinds: list[FileKind]) -> bool:
    """Return whether a file may be of one of the kinds, or cannot be opened to find out."""
    if any(is_named_like(kind, str(path)) for kind in kinds):
        return True
    try:
        return path.is_file() and may_be_any(kinds, path.name, read_header(path))
    except OSError:
        return True


def sample_suffixes() -> set[str]:
    """Return the usual suffixes of all kinds of sample file and container."""
    kinds: list[FileKind] = [*EXTRACTORS, *CONTAINERS]
    return {suffix for kind in kinds for suffix in kind.suffixes}


def read_header(path: Path) -> bytes:
    """Return the start of a file, as `sniff` is given it. This may raise OSError."""
    with path.open("rb") as file:
        return file.read(HEADER_BYTES)


def sniff_file(path: Path) -> Extractor | None:
    """Return the extractor that recognises the start of a file, if any. This may raise OSError."""
    header = read_header(path)
    return next((extractor for extractor in EXTRACTORS if extractor.sniff(header)), None)


def may_be_sample(path: Path) -> bool:
    """Return whether a file starts like a sample, or cannot be opened to find out."""
    try:
        return path.is_file() and sniff_file(path) is not None
    except OSError:
        return True


def open_contents(content: Path | bytes, may_map: bool) -> AbstractContextManager[Buffer]:
    """Return a copy of a file's bytes, or a memory map of them if the file is large.

    A map kills its process with SIGBUS if the file is truncated meanwhile, or its disk fails.
    """
    if isinstance(content, bytes):
        _check_size(len(content))
        return nullcontext(content)
    mode = content.stat().st_mode
    if not stat.S_ISREG(mode) and not stat.S_ISDIR(mode):
        raise UnreadableError("it is not a regular file")  # Opening a pipe could wait for ever.
    with content.open("rb") as file:
        size = os.fstat(file.fileno()).st_size
        _check_size(size)
        if size > _MAX_COPIED_BYTES:
            if not may_map:
                raise NeedsChildProcessError
            return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        data = file.read(size)
    if len(data) < size:
        raise UnreadableError("it became shorter while it was read")
    return nullcontext(data)


def _check_size(n_bytes: int) -> None:
    if not n_bytes:
        raise UnreadableError("the file is empty")
    if n_bytes > MAX_PROGRAM_BYTES:
        raise UnreadableError(f"it has over {format_size(MAX_PROGRAM_BYTES)}, the limit")
