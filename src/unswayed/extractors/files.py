"""Finding the sample files in a folder, and making the row of one file.

A file's content counts before its name, since an attacker can choose any name. A file that cannot
be read still gets a row, with the reason, so that it cannot drop out of a scan unnoticed.
"""

import hashlib
import mmap
import os
import stat
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

from unswayed.data.rows import Row
from unswayed.errors import UnswayedError, warn
from unswayed.extractors.base import (
    EXTRACTORS,
    HEADER_BYTES,
    Buffer,
    Extractor,
    NeedsChildProcessError,
    UnreadableError,
    describe_sample_kinds,
)
from unswayed.util.files import TEMP_FILE_PREFIX, path_to_text
from unswayed.util.limits import MAX_FEATURES_PER_ROW, MAX_PROGRAM_BYTES, format_size
from unswayed.util.text import format_count

FileReader = Callable[[Path], Row]
"""A function that makes the row of one file. It must be picklable, since a child calls it."""

_MAX_COPIED_BYTES = 64 << 20


def find_samples(path: Path) -> Iterator[Path]:
    """Yield a file itself, or each file under a folder that is named or starts like a sample.

    A subfolder that cannot be listed is yielded too, so that it is reported as unreadable. Links to
    folders are not followed. A warning counts all that was skipped.
    """
    if not path.exists():
        raise UnswayedError(f"{path}: there is no such file or folder.")
    if not path.is_dir():
        yield path
        return
    suffixes = sample_suffixes()
    listing_errors: list[OSError] = []
    n_skipped = 0
    for folder, subfolders, names in os.walk(path, onerror=listing_errors.append):
        subfolders.sort()
        n_skipped += sum(Path(folder, name).is_symlink() for name in subfolders)
        for name in sorted(names):
            file = Path(folder, name)
            if file.suffix.lower() in suffixes or may_be_sample(file):
                yield file
            elif not name.startswith(TEMP_FILE_PREFIX):  # That would be our own unfinished output.
                n_skipped += 1
    for error in listing_errors:
        yield Path(error.filename)
    if n_skipped:
        skipped = format_count(n_skipped, "file")
        warn(f"{path}: skipped {skipped} other than {describe_sample_kinds()}.")


def sample_suffixes() -> set[str]:
    """Return the usual suffixes of all kinds of sample file."""
    return {suffix for extractor in EXTRACTORS for suffix in extractor.suffixes}


def sniff_file(path: Path) -> Extractor | None:
    """Return the extractor that recognises the start of a file, if any. This may raise OSError."""
    with path.open("rb") as file:
        header = file.read(HEADER_BYTES)
    return next((extractor for extractor in EXTRACTORS if extractor.sniff(header)), None)


def may_be_sample(path: Path) -> bool:
    """Return whether a file starts like a sample, or cannot be opened to find out."""
    try:
        return path.is_file() and sniff_file(path) is not None
    except OSError:
        return True


def extract_file(path: Path, extractors: Sequence[Extractor]) -> Row:
    """Return the row of one file, which is marked unreadable if the file cannot be read in full.

    This parses the file in the calling process. Use `pool` for files that an attacker may have
    written. `extractors` are in order of priority.
    """
    return _read_row(path, extractors, in_main_process=False)


def try_in_main_process(path: Path, extractors: Sequence[Extractor]) -> Row | None:
    """Return what `extract_file` would, or None if the file has to be read in a child process.

    That is so if the file is too large to copy into memory, or if its extractor cannot promise to
    finish quickly and without a crash.
    """
    try:
        return _read_row(path, extractors, in_main_process=True)
    except NeedsChildProcessError:
        return None
    except Exception as error:
        return failed_row(path, error)


def _read_row(path: Path, extractors: Sequence[Extractor], in_main_process: bool) -> Row:
    try:
        with _open_contents(path, may_map=not in_main_process) as data:
            extractor = _choose_extractor(path, data[:HEADER_BYTES], extractors)
            extract = extractor.extract_in_main_process if in_main_process else extractor.extract
            extraction = extract(data)
            sha256 = hashlib.sha256(data).hexdigest()
    except UnreadableError as error:
        return unreadable_row(path, str(error))
    except OSError as error:
        return unreadable_row(path, f"it cannot be opened: {error.strerror}")
    if len(extraction.features) > MAX_FEATURES_PER_ROW:
        return unreadable_row(path, f"it has over {MAX_FEATURES_PER_ROW:,} features, the limit")
    return Row(
        id=path_to_text(path), sha256=sha256, features=extraction.features, note=extraction.note
    )


def unreadable_row(path: Path, reason: str) -> Row:
    """Return the row of a file that could not be read. Its verdict will be `unreadable`."""
    return Row(id=path_to_text(path), unreadable=reason)


def failed_row(path: Path, error: Exception) -> Row:
    """Return the row of a file on which an extractor raised an unexpected exception."""
    return unreadable_row(path, f"the parser failed on it: {error!r}")


def _open_contents(path: Path, may_map: bool) -> AbstractContextManager[Buffer]:
    """Return a copy of a file's bytes, or a memory map of them if the file is large.

    A map kills its process with SIGBUS if the file is truncated meanwhile, or its disk fails.
    """
    mode = path.stat().st_mode
    if not stat.S_ISREG(mode) and not stat.S_ISDIR(mode):
        raise UnreadableError("it is not a regular file")  # Opening a pipe could wait for ever.
    with path.open("rb") as file:
        size = os.fstat(file.fileno()).st_size
        if not size:
            raise UnreadableError("the file is empty")
        if size > MAX_PROGRAM_BYTES:
            raise UnreadableError(f"it has over {format_size(MAX_PROGRAM_BYTES)}, the limit")
        if size > _MAX_COPIED_BYTES:
            if not may_map:
                raise NeedsChildProcessError
            return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        data = file.read(size)
    if len(data) < size:
        raise UnreadableError("it became shorter while it was read")
    return nullcontext(data)


def _choose_extractor(path: Path, header: bytes, extractors: Sequence[Extractor]) -> Extractor:
    """Choose an extractor by a file's content, or else by its suffix.

    A file that matches in neither way was named by the user, or could not be opened while its
    folder was searched. It goes to the first extractor, which reads it or says why it cannot.
    """
    for extractor in extractors:
        if extractor.sniff(header):
            return extractor
    for extractor in extractors:
        if path.suffix.lower() in extractor.suffixes:
            return extractor
    return extractors[0]
