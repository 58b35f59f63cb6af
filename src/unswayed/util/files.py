"""Opening files so that a fault names the file and a failed write loses nothing."""

import io
import os
import secrets
import sys
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import IO

from xopen import xopen

from unswayed.errors import UnswayedError
from unswayed.util.limits import MAX_TABLE_BYTES, check_unpacked
from unswayed.util.streams import CountingReader, LimitedReader

StrPath = str | os.PathLike[str]
COMPRESSED = (".gz", ".bz2", ".xz", ".zst")
STANDARD_STREAM = Path("-")
DRAFT_PREFIX = ".unswayed-"
_MOST_LINKS = 40
_BLOCK = 1 << 16  # the limits are checked in Python, once for each


def path_text(path: StrPath) -> str:
    """A name whose bytes are no UTF-8 must still go into JSON."""
    return os.fsencode(path).decode("utf-8", "backslashreplace")


def base_names(paths: Iterable[Path]) -> list[str]:
    """For a model's record of its rows, which should not tell where they lay."""
    return [path_text(path.name or path.resolve().name) for path in paths]


def read_error(path: StrPath, error: OSError) -> UnswayedError:
    return UnswayedError(f"{path}: cannot be read: {error.strerror or error}.")


def plain_name(path: Path) -> Path:
    """Without the suffix of a compression."""
    return path.with_suffix("") if path.suffix.lower() in COMPRESSED else path


@contextmanager
def parsing(path: StrPath, kind: str) -> Iterator[None]:
    """Each library has its own ways to object to a damaged file."""
    try:
        yield
    except UnswayedError:
        raise
    except Exception as error:
        if isinstance(error, OSError) and error.filename:
            raise read_error(path, error) from error
        cause = str(error).partition("\n")[0][:200].rstrip(". ") or type(error).__name__
        raise UnswayedError(f"{path}: this is not {kind}, or it is damaged: {cause}.") from error


def read_lines(path: StrPath, largest: int = MAX_TABLE_BYTES) -> Iterator[str]:
    """UTF-8 text, plain or compressed, from a file or from standard input."""
    with parsing(path, "text, plain or compressed"), ExitStack() as stack:
        is_piped = Path(path) == STANDARD_STREAM
        source = sys.stdin.buffer if is_piped else stack.enter_context(Path(path).open("rb"))
        packed = CountingReader(source)
        unpacked = stack.enter_context(xopen(io.BufferedReader(packed), "rb", threads=0))
        limited = io.BufferedReader(LimitedReader(unpacked, packed, path, largest))
        text = io.TextIOWrapper(limited, "utf-8-sig")
        text._CHUNK_SIZE = _BLOCK  # type: ignore[attr-defined]
        try:
            yield from text
        except UnicodeDecodeError as error:
            raise UnswayedError(f"{path}: this is not UTF-8 text. Save it as UTF-8.") from error


def zip_members(path: Path) -> list[str]:
    """Refuses an archive that unpacks to too much. zipfile holds a member to its stated size."""
    with zipfile.ZipFile(path) as archive:
        unpacked = sum(member.file_size for member in archive.infolist())
        check_unpacked(path, unpacked, path.stat().st_size)
        return archive.namelist()


def is_stream(path: StrPath) -> bool:
    """Whether a path leads to something that must be written where it is, and never replaced."""
    return Path(path).is_char_device() or Path(path).is_fifo() or _descriptor(path) is not None


def _descriptor(path: StrPath) -> int | None:
    """Return the file descriptor that a path such as /dev/stdout or /dev/fd/3 stands for."""
    step = Path(path)
    for _ in range(_MOST_LINKS):
        if step.name.isdecimal() and step.parent.resolve() == Path("/dev/fd").resolve():
            return int(step.name)
        if not step.is_symlink():
            break
        step = step.parent / step.readlink()
    return None


@contextmanager
def atomic_write(path: StrPath) -> Iterator[IO[bytes]]:
    """Replace `path` once the block has ended well; until then an earlier file stays whole."""
    if is_stream(path):
        # Opening /dev/stdout anew would empty a log that the shell has opened for appending.
        descriptor = _descriptor(path)
        sys.stdout.flush()
        with (
            Path(path).open("wb")
            if descriptor is None
            else os.fdopen(os.dup(descriptor), "wb") as stream
        ):
            yield stream
        return
    with _draft(path) as (draft, stream):
        yield stream
        stream.flush()
        os.fsync(stream.fileno())
        stream.close()
        draft.replace(os.path.realpath(path))


def check_writable(path: StrPath) -> None:
    """Try what `atomic_write` will do, short of replacing anything."""
    if not is_stream(path):
        with _draft(path):
            pass


@contextmanager
def _draft(path: StrPath) -> Iterator[tuple[Path, IO[bytes]]]:
    """Open a temporary file beside `path`, with the permissions of any file that is there."""
    target = Path(os.path.realpath(path))
    draft = target.with_name(f"{DRAFT_PREFIX}{secrets.token_hex(6)}.tmp")
    try:
        earlier = target.stat() if target.exists() else None
        # It is private from its creation, so nobody can open it before its mode is set.
        opener = partial(os.open, mode=0o600 if earlier else 0o666)
        with open(draft, "xb", opener=opener) as stream:
            if earlier:
                _copy_permissions(earlier, draft)
            yield draft, stream
    except OSError as error:
        raise UnswayedError(f"{path}: cannot be written: {error.strerror or error}.") from error
    finally:
        with suppress(OSError):
            draft.unlink()


def _copy_permissions(earlier: os.stat_result, draft: Path) -> None:
    """Only root may give a file away, and some file systems have no permissions at all."""
    if hasattr(os, "chown"):
        for owner, group in (-1, earlier.st_gid), (earlier.st_uid, -1):
            with suppress(OSError):
                os.chown(draft, owner, group)
    with suppress(OSError):
        draft.chmod(earlier.st_mode & 0o777)


def write_lines(path: StrPath, lines: Iterable[bytes]) -> None:
    """Write atomically, compressed if the name asks for it."""
    suffix = Path(path).suffix.lower()
    with atomic_write(path) as stream:
        if suffix in COMPRESSED:
            with xopen(stream, "wb", format=suffix[1:], threads=0) as packed:
                packed.writelines(lines)
        else:
            stream.writelines(lines)


def deliver_lines(path: Path, lines: Iterable[bytes]) -> None:
    """To a file, or for `-` to standard output."""
    if path == STANDARD_STREAM:
        sys.stdout.writelines(map(bytes.decode, lines))
        sys.stdout.flush()
    else:
        write_lines(path, lines)
