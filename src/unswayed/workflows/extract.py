"""The work behind `unswayed extract`: turning sample files into a JSON Lines table.

A large corpus takes hours, so each row is first stored in a SQLite checkpoint next to the output.
A run that was interrupted resumes from there. The output is written at the end, in one step.
"""

import os
import sqlite3
import tempfile
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from unswayed.data.readers import format_name
from unswayed.data.rows import Row
from unswayed.errors import UnswayedError, warn
from unswayed.extractors.base import describe_sample_kinds
from unswayed.extractors.chunks import ChunkReader, split_samples
from unswayed.extractors.files import find_samples, unreadable_row
from unswayed.extractors.inputs import warn_if_unreadable
from unswayed.extractors.outputs import check_output
from unswayed.extractors.pool import extract_files
from unswayed.util.cluster import Cluster, distributed_map
from unswayed.util.files import is_stream, write_lines
from unswayed.util.json_encoding import json_lines
from unswayed.util.progress import print_status, progress_bar
from unswayed.util.text import format_count

# A run that is killed loses about this much of its work.
_SECONDS_BETWEEN_COMMITS = 1.0


class _Entry(NamedTuple):
    """What the checkpoint stores for one file."""

    unreadable: str | None
    """The reason why the file could not be read, if it could not."""
    has_few_features: bool
    line: bytes
    """The file's row, as a line of JSON."""


def extract(
    paths: Sequence[Path],
    output: Path,
    label: int | None,
    jobs: int | None,
    cluster: Cluster | None,
) -> Counter[str]:
    """Write a row for each sample in `paths`, and count the files as "read" or "unreadable".

    An unreadable file gets a row too, with the reason, so that no later step can lose track of it.
    """
    files = [file for path in paths for file in find_samples(path)]
    if not files:
        raise UnswayedError(f"There are no {describe_sample_kinds()} in the folders given.")
    check_output(output, sample_files=files)
    if format_name(output) not in (None, "jsonl"):
        warn(f"{output} will hold JSON Lines. `unswayed convert` writes other formats.")
    keys = [_checkpoint_key(file, label) for file in files]
    counts = Counter[str]()

    with _open_checkpoint(output) as checkpoint:
        pending = {
            key: file for key, file in zip(keys, files, strict=True) if not checkpoint.is_done(key)
        }
        if n_done := len(set(keys)) - len(pending):
            print_status(
                f"Resuming after {format_count(n_done, 'file')}, from {output}.checkpoint."
            )
        checkpoint.store(list(pending), _extract_entries(pending.values(), label, jobs, cluster))

        def lines() -> Iterator[bytes]:
            for key, file in zip(keys, files, strict=True):
                entry = checkpoint.load(key)
                if entry.unreadable:
                    counts["unreadable"] += 1
                    warn_if_unreadable(unreadable_row(file, entry.unreadable))
                else:
                    counts["read"] += 1
                if entry.has_few_features:
                    counts["few features"] += 1
                yield entry.line

        write_lines(output, lines())
    if counts["few features"]:
        warn(
            f"{format_count(counts['few features'], 'file')} had too few features for a reliable "
            "verdict. The `note` in each such row gives the likely cause."
        )
    return counts


def _extract_entries(
    files: Iterable[Path], label: int | None, jobs: int | None, cluster: Cluster | None
) -> Iterator[_Entry]:
    """Yield an entry for each file, in order, from local processes or from the cluster."""
    if cluster is None:
        return (_make_entry(row, label) for row in extract_files(files, jobs))
    map_on_cluster = distributed_map(partial(_extract_chunk, label), cluster)
    return chain.from_iterable(map_on_cluster(split_samples(files)))


def _extract_chunk(label: int | None, chunk: ChunkReader) -> list[_Entry]:
    return [_make_entry(row, label) for row in chunk()]


def _make_entry(row: Row, label: int | None) -> _Entry:
    row.label = label
    return _Entry(
        unreadable=row.unreadable, has_few_features=bool(row.note), line=json_lines([row])
    )


def _checkpoint_key(file: Path, label: int | None) -> bytes:
    """Return a key that changes whenever the file does, so that a changed file is read again.

    It includes the inode's change time, which unlike the modification time cannot be set back.
    """
    try:
        status = file.stat()
        version = [status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns]
    except OSError:
        version = []
    return os.fsencode(f"{file} {label} {version}")


class _Checkpoint:
    """The entries of the files that were extracted so far, in a SQLite database."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        # After the key come the fields of an `_Entry`. The names stay as released, so that a run
        # can be resumed after an upgrade.
        connection.execute(
            "create table if not exists entries (key unique, unreadable, is_thin, line)"
        )

    def is_done(self, key: bytes) -> bool:
        """Return whether a file was read. One that was unreadable is worth another try."""
        query = "select 1 from entries where key = ? and unreadable is null"
        return self._connection.execute(query, [key]).fetchone() is not None

    def load(self, key: bytes) -> _Entry:
        query = "select unreadable, is_thin, line from entries where key = ?"
        unreadable, has_few_features, line = self._connection.execute(query, [key]).fetchone()
        return _Entry(unreadable=unreadable, has_few_features=has_few_features, line=line)

    def store(self, keys: list[bytes], entries: Iterable[_Entry]) -> None:
        """Store the entries as they arrive, committing at intervals and showing progress."""
        query = "insert or replace into entries values (?, ?, ?, ?)"
        last_commit = time.monotonic()
        with progress_bar("Extracting", "files", len(keys)) as advance:
            for key, entry in zip(keys, entries, strict=True):
                values = [key, entry.unreadable, entry.has_few_features, entry.line]
                self._connection.execute(query, values)
                advance(1)
                if time.monotonic() - last_commit > _SECONDS_BETWEEN_COMMITS:
                    self._connection.commit()
                    last_commit = time.monotonic()


@contextmanager
def _open_checkpoint(output: Path) -> Iterator[_Checkpoint]:
    """Open or create the checkpoint of an output, and delete it once the block has succeeded.

    An output such as /dev/stdout has no place for a file next to it, and gets a temporary one.
    """
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "rows") if is_stream(output) else Path(f"{output}.checkpoint")
        try:
            with closing(sqlite3.connect(path.absolute())) as connection:
                checkpoint = _Checkpoint(connection)
                try:
                    yield checkpoint
                finally:
                    connection.commit()
        except sqlite3.Error as error:
            raise UnswayedError(
                f"{path}: the checkpoint cannot be saved: {error}. Make room on the disk and run "
                "the command again, or delete this file to start from the beginning."
            ) from error
        path.unlink()
