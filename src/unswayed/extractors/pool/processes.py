"""Reading files in child processes, so that a parser's crash or hang loses only one file.

If a child dies, the pool is restarted, and the files that were in progress are retried one at a
time to find the one that caused it.
"""

import faulthandler
import multiprocessing
import os
import signal
import threading
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from unswayed.data.rows import Row
from unswayed.extractors.files import FileReader, failed_row, unreadable_row

_FILES_PER_TASK = 16
_PENDING_TASKS_PER_PROCESS = 4
_MAX_SECONDS_PER_FILE = 120


class _Task(NamedTuple):
    """Files that were handed to a child process, and their future rows."""

    paths: list[Path]
    future: Future[list[Row]]


class ParserPool:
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
                rows.append(failed_row(path, error))
        faulthandler.cancel_dump_traceback_later()
    return rows
