"""Extracting features in child processes, so that a parser's crash or hang loses only one file.

Parsers run native code on files that attackers wrote. If a child dies, the pool is restarted, and
the files that were in progress are retried one at a time to find the one that caused it.
"""

import faulthandler
import multiprocessing
import os
import pickle
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import ExitStack, closing
from functools import lru_cache, partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from unswayed.data.rows import Row
from unswayed.extractors.base import EXTRACTORS, Extractor
from unswayed.extractors.files import extract_file, unreadable_row
from unswayed.util.cluster import available_cpu_count
from unswayed.util.extras import require_extra
from unswayed.util.files import path_to_text

FileReader = Callable[[Path], Row]
"""A function that makes the row of one file. It must be picklable, since a child calls it."""

_FILES_PER_TASK = 16
_PENDING_TASKS_PER_PROCESS = 4
_MAX_SECONDS_PER_FILE = 120
_thread_state = threading.local()


def extract_files(
    paths: Iterable[Path], jobs: int | None = None, read: FileReader | None = None
) -> Iterator[Row]:
    """Yield a row for each file, in order, using `jobs` processes (by default, one for each core).

    The files are read by the registered extractors, unless `read` is given.
    """
    with closing(_ParserPool(jobs or available_cpu_count())) as pool:
        yield from pool.rows(paths, read or registered_reader())


def extract_on_worker(folder: Path, paths: list[Path], read: FileReader) -> list[Row]:
    """Return a row for each file, on a Dask worker. Relative paths start from `folder`.

    Each thread of the worker starts one child process, and keeps it for later tasks.
    """
    if not hasattr(_thread_state, "pool"):
        # Dask's workers are daemons, which may have no children. Ours end with their parent.
        multiprocessing.current_process().daemon = False
        _thread_state.pool = _ParserPool(n_processes=1)
    rows = list(_thread_state.pool.rows((folder / path for path in paths), read))
    for row, path in zip(rows, paths, strict=True):
        row.id = path_to_text(path)
    return rows


def registered_reader() -> FileReader:
    """Return a reader that carries the currently registered extractors with it.

    A child process or a Dask worker has a registry of its own, which lacks the extractors that
    were registered here at run time. So the extractors are sent along with each task.
    """
    return partial(_read_with_pickled_extractors, _pickle_extractors(list(EXTRACTORS)))


def _pickle_extractors(extractors: list[Extractor]) -> bytes:
    """Pickle extractors, including the code of those that are defined outside Unswayed.

    An ordinary pickle only names a class's module, and the other process may be unable to import
    that. Any libraries which the module imports must still be installed there.
    """
    module_names = {type(extractor).__module__ for extractor in extractors}
    external = {name for name in module_names if not name.startswith("unswayed.")}
    if not external:
        return pickle.dumps(extractors)
    require_extra("cloudpickle", "Extractors from outside Unswayed", "dask")
    import cloudpickle

    with ExitStack() as stack:
        for name in external - cloudpickle.list_registry_pickle_by_value():
            if module := sys.modules.get(name):  # Otherwise cloudpickle includes the code anyway.
                cloudpickle.register_pickle_by_value(module)
                stack.callback(cloudpickle.unregister_pickle_by_value, module)
        pickled: bytes = cloudpickle.dumps(extractors)
    return pickled


@lru_cache(maxsize=1)
def _unpickle_extractors(pickled: bytes) -> list[Extractor]:
    extractors: list[Extractor] = pickle.loads(pickled)
    return extractors


def _read_with_pickled_extractors(pickled: bytes, path: Path) -> Row:
    return extract_file(path, _unpickle_extractors(pickled))


class _Task(NamedTuple):
    """Files that were handed to a child process, and their future rows."""

    paths: list[Path]
    future: Future[list[Row]]


class _ParserPool:
    """A pool of child processes that is restarted whenever one of them dies."""

    def __init__(self, n_processes: int) -> None:
        self._n_processes = n_processes
        self._executor = self._start()

    def rows(self, paths: Iterable[Path], read: FileReader) -> Iterator[Row]:
        """Yield a row for each file, in order. Only a few tasks are pending at any time."""
        batches = _batches(paths)
        max_pending = _PENDING_TASKS_PER_PROCESS * self._n_processes
        pending: deque[_Task] = deque()
        while True:
            for batch in islice(batches, max_pending - len(pending)):
                pending.append(_Task(paths=batch, future=self._submit(batch, read)))
            if not pending:
                return
            try:
                yield from pending[0].future.result()
                pending.popleft()
            except BrokenProcessPool:
                # Any pending task may hold the cause, so their files are retried one at a time.
                self._restart()
                for task in pending:
                    for path in task.paths:
                        yield self._read_alone(path, read)
                pending.clear()

    def close(self) -> None:
        self._executor.shutdown(cancel_futures=True)

    def _submit(self, paths: list[Path], read: FileReader) -> Future[list[Row]]:
        """Submit a task. If the pool is already broken, the returned future raises that error."""
        try:
            return self._executor.submit(_read_batch, read, paths)
        except BrokenProcessPool as error:
            failed: Future[list[Row]] = Future()
            failed.set_exception(error)
            return failed

    def _read_alone(self, path: Path, read: FileReader) -> Row:
        """Read one file while no other is in progress, so that a crash can only be its fault."""
        try:
            return self._submit([path], read).result()[0]
        except BrokenProcessPool:
            self._restart()
            return unreadable_row(path, "the parser crashed or hung on it")

    def _restart(self) -> None:
        self._executor.shutdown()
        self._executor = self._start()

    def _start(self) -> ProcessPoolExecutor:
        context = multiprocessing.get_context("spawn")
        return ProcessPoolExecutor(self._n_processes, context, initializer=_initialize_child)


def _batches(paths: Iterable[Path]) -> Iterator[list[Path]]:
    remaining = iter(paths)
    while batch := list(islice(remaining, _FILES_PER_TASK)):
        yield batch


def _initialize_child() -> None:
    """Leave Ctrl-C for the parent to handle, and exit if the parent is killed."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    parent = multiprocessing.parent_process()

    def exit_with_parent() -> None:
        assert parent
        parent.join()
        os._exit(1)

    threading.Thread(target=exit_with_parent, daemon=True).start()


def _read_batch(read: FileReader, paths: list[Path]) -> list[Row]:
    """Read some files in a child process, which exits if any of them takes too long."""
    rows = []
    with Path(os.devnull).open("w") as devnull:
        for path in paths:
            # This watchdog ends the process even while native code holds the interpreter's lock.
            faulthandler.dump_traceback_later(_MAX_SECONDS_PER_FILE, exit=True, file=devnull)
            try:
                rows.append(read(path))
            except Exception as error:
                rows.append(unreadable_row(path, f"the parser failed on it: {error!r}"))
        faulthandler.cancel_dump_traceback_later()
    return rows
