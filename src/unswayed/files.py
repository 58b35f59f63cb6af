"""Opening files so that a fault names the file and a failed write loses nothing."""

import os
import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from xopen import xopen

from unswayed.errors import UnswayedError

StrPath = str | os.PathLike[str]
COMPRESSED = (".gz", ".bz2", ".xz", ".zst")


def path_text(path: StrPath) -> str:
    """A name whose bytes are no UTF-8 must still go into JSON."""
    return os.fsencode(path).decode("utf-8", "backslashreplace")


def base_names(paths: Iterable[Path]) -> list[str]:
    """For a model's record of its rows, which should not tell where they lay."""
    return [path_text(path.name or path.resolve().name) for path in paths]


def read_error(path: StrPath, error: OSError) -> UnswayedError:
    return UnswayedError(f"{path}: cannot be read: {error.strerror or error}.")


def read_lines(path: StrPath) -> Iterator[str]:
    """UTF-8 text, plain or compressed."""
    try:
        with xopen(path, "rt", encoding="utf-8-sig", threads=0) as text:
            yield from text
    except UnicodeDecodeError as error:
        raise UnswayedError(f"{path}: this is not UTF-8 text. Save it as UTF-8.") from error
    except OSError as error:
        raise read_error(path, error) from error
    except Exception as error:  # each of xopen's codecs has an error class of its own
        raise UnswayedError(f"{path}: the compressed data is damaged: {error}.") from error


@contextmanager
def writing(path: StrPath) -> Iterator[IO[bytes]]:
    """Replace `path` once the block has ended well; until then an earlier file stays whole."""
    if Path(path).is_char_device() or Path(path).is_fifo():
        with Path(path).open("wb") as stream:  # /dev/stdout must be written, not replaced
            yield stream
        return
    target = Path(path).resolve()
    draft = target.with_name(f".unswayed-{secrets.token_hex(6)}.tmp")
    try:
        with draft.open("xb") as stream:
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        draft.replace(target)
    except OSError as error:
        raise UnswayedError(f"{path}: cannot be written: {error.strerror or error}.") from error
    finally:
        draft.unlink(missing_ok=True)


def write_lines(path: StrPath, lines: Iterable[bytes]) -> None:
    """Write atomically, compressed if the name asks for it."""
    suffix = Path(path).suffix.lower()
    with writing(path) as stream:
        if suffix in COMPRESSED:
            with xopen(stream, "wb", format=suffix[1:], threads=0) as packed:
                packed.writelines(lines)
        else:
            stream.writelines(lines)


def check_output(path: StrPath, inputs: Iterable[StrPath] = ()) -> None:
    """Refuse before long work what could not be written, or would destroy an input."""
    target = Path(path)
    if target.is_dir():
        raise UnswayedError(f"{path}: this is a folder. Name a file to write.")
    if not target.parent.is_dir():
        raise UnswayedError(f"{path}: the folder {target.parent} does not exist. Create it first.")
    if target.is_file() and any(Path(i).exists() and target.samefile(i) for i in inputs):
        raise UnswayedError(f"{path}: this is also an input. Name another file to write.")
