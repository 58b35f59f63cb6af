"""Extracting the features of many files, in child processes if that is quicker or safer.

A child takes as long to start as hundreds of programs take to read. So the calling process
reads the files itself if there is little work, or only one core. It does so only for as long as
that is safe, which `SampleReader.try_in_main_process` decides for each file.

`process` manages one child, `child` is what runs in it, and `parallel` keeps several busy.
"""

import threading
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

from unswayed.data.rows import Row
from unswayed.errors import warn
from unswayed.extractors.files import SampleFile
from unswayed.extractors.reader import Finding, Mark, SampleReader
from unswayed.util.cluster import available_cpu_count
from unswayed.util.text import format_count

# Work is measured in bytes to hash. This much takes about twice as long as starting a pool.
_MIN_WORK_FOR_POOL = 512 << 20
_WORK_PER_FILE = 256 << 10
_thread_state = threading.local()


def extract_files(
    files: Iterable[SampleFile], reader: SampleReader, jobs: int | None = None
) -> Iterator[Row]:
    """Yield the rows of `read_files`, and then warn of what was passed over."""
    n_passed_over = 0
    for finding in read_files(files, reader, jobs):
        if isinstance(finding, Row):
            yield finding
        elif finding is Mark.PASSED_OVER:
            n_passed_over += 1
    warn_of_passed_over(n_passed_over, reader)


def warn_of_passed_over(count: int, reader: SampleReader) -> None:
    """Say how many members and files were opened and found to be of no wanted kind."""
    if count:
        files = format_count(count, "file")
        warn(
            f"Passed over {files} other than {reader.kinds.describe()}, counting attachments and "
            "the members of archives."
        )


def read_files(
    files: Iterable[SampleFile], reader: SampleReader, jobs: int | None = None
) -> Iterator[Finding]:
    """Yield what is found in each file, in order, using at most `jobs` processes.

    By default, that is one for each core.
    """
    n_processes = jobs or available_cpu_count()
    remaining = iter(files)
    is_worth_a_pool = False
    if n_processes > 1:
        first_files, is_worth_a_pool = _look_ahead(remaining)
        remaining = chain(first_files, remaining)
    for file in remaining:
        findings = None if is_worth_a_pool else reader.try_in_main_process(file)
        if findings is None:  # Once a pool is needed, it takes the rest too.
            from unswayed.extractors.pool.parallel import read_in_parallel

            yield from read_in_parallel(chain([file], remaining), reader, n_processes)
            return
        yield from findings


def _look_ahead(files: Iterator[SampleFile]) -> tuple[list[SampleFile], bool]:
    """Take files until they are enough work for a pool. Return them, and whether they are."""
    taken = []
    work = 0
    for file in files:
        taken.append(file)
        work += _WORK_PER_FILE + file.size
        if work >= _MIN_WORK_FOR_POOL:
            return taken, True
    return taken, False


def read_on_worker(folder: Path, files: list[SampleFile], pickled_reader: bytes) -> list[Finding]:
    """Return what is found in the files, on a Dask worker. Relative paths start from `folder`.

    Each thread of the worker starts one child process, and keeps it for later tasks.
    """
    from unswayed.extractors.pool.process import ParserProcess

    if not hasattr(_thread_state, "process"):
        _thread_state.process = ParserProcess()
    return list(_thread_state.process.read(files, pickled_reader, folder))
