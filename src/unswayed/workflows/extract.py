"""From Windows programs to a file of rows, by way of a checkpoint that outlasts a kill."""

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

from unswayed.data.destinations import check_output
from unswayed.data.readers import format_of
from unswayed.data.rows import Row
from unswayed.errors import UnswayedError, warn
from unswayed.extractors.chunks import Chunk, split_programs
from unswayed.extractors.inputs import warn_if_unreadable
from unswayed.extractors.pool import read_programs
from unswayed.extractors.programs import FEW_IMPORTS, find_programs
from unswayed.report.json_output import json_lines
from unswayed.util.cluster import Cluster, distributed_map
from unswayed.util.files import is_stream, path_text, write_lines
from unswayed.util.progress import note, progress
from unswayed.util.text import format_count

_SECONDS_TO_LOSE = 1.0
_Entry = tuple[str | None, bool, bytes]
"""Why a file is unreadable, whether it has few imports, and its line."""


def extract(
    paths: Sequence[Path],
    output: Path,
    label: int | None,
    jobs: int | None,
    cluster: Cluster | None,
) -> Counter[str]:
    """An unreadable file keeps its row, with the reason, so that no later step can lose it."""
    programs = [program for path in paths for program in find_programs(path)]
    if not programs:
        raise UnswayedError("There is no Windows program in the folders given.")
    check_output(output, programs)
    if format_of(output) not in (None, "jsonl"):
        warn(f"{output} will hold JSON Lines. `unswayed convert` writes other formats.")
    keys, counts = [_key(program, label) for program in programs], Counter[str]()

    with _checkpoint(output) as kept:
        is_done = "select 1 from entries where key = ? and unreadable is null"
        due = {
            k: p
            for k, p in zip(keys, programs, strict=True)
            if not kept.execute(is_done, [k]).fetchone()
        }
        if done := len(set(keys)) - len(due):
            note(f"Resuming after {format_count(done, 'file')}, from {output}.checkpoint.")
        _keep(kept, list(due), _entries(due.values(), label, jobs, cluster))

        def lines() -> Iterator[bytes]:
            query = "select unreadable, is_thin, line from entries where key = ?"
            for key, program in zip(keys, programs, strict=True):
                unreadable, is_thin, line = kept.execute(query, [key]).fetchone()
                counts["unreadable" if unreadable else "read"] += 1
                counts["thin"] += is_thin
                if unreadable:
                    warn_if_unreadable(Row(path_text(program), unreadable=unreadable))
                yield line

        write_lines(output, lines())
    if counts["thin"]:
        warn(
            f"{format_count(counts['thin'], 'file')} had under {FEW_IMPORTS} imports (packed or "
            ".NET?). "
            "A verdict on such a row rests on little; each has a note."
        )
    return counts


def _key(program: Path, label: int | None) -> bytes:
    """A file that has changed since is read again. Nobody can set ctime back."""
    try:
        found = program.stat()
        stamp = [found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns]
    except OSError:
        stamp = []
    return os.fsencode(f"{program} {label} {stamp}")


@contextmanager
def _checkpoint(output: Path) -> Iterator[sqlite3.Connection]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "rows") if is_stream(output) else Path(f"{output}.checkpoint")
        try:
            with closing(sqlite3.connect(path.absolute())) as kept:
                kept.execute(
                    "create table if not exists entries (key unique, unreadable, is_thin, line)"
                )
                try:
                    yield kept
                finally:
                    kept.commit()
        except sqlite3.Error as error:
            raise UnswayedError(
                f"{path}: progress cannot be kept here: {error}. Make room on the disk and run "
                "this again, or delete the file to start anew."
            ) from error
        path.unlink()


def _entries(
    programs: Iterable[Path], label: int | None, jobs: int | None, cluster: Cluster | None
) -> Iterator[_Entry]:
    if cluster is None:
        return (_entry(row, label) for row in read_programs(programs, jobs))
    read = distributed_map(partial(_entries_of_piece, label), cluster)
    return chain.from_iterable(read(split_programs(programs)))


def _entries_of_piece(label: int | None, piece: Chunk) -> list[_Entry]:
    return [_entry(row, label) for row in piece()]


def _entry(row: Row, label: int | None) -> _Entry:
    row.label = label
    return row.unreadable, bool(row.note), json_lines([row])


def _keep(kept: sqlite3.Connection, keys: list[bytes], entries: Iterable[_Entry]) -> None:
    saved = time.monotonic()
    with progress("Extracting", "files", len(keys)) as advance:
        for key, entry in zip(keys, entries, strict=True):
            kept.execute("insert or replace into entries values (?, ?, ?, ?)", [key, *entry])
            advance(1)
            if time.monotonic() - saved > _SECONDS_TO_LOSE:
                kept.commit()
                saved = time.monotonic()
