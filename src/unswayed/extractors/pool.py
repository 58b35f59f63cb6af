"""Programs are parsed in child processes, so that a crash or a hang costs one file only."""

import faulthandler
import multiprocessing
import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import closing
from itertools import islice
from pathlib import Path

from unswayed.data.rows import Row
from unswayed.extractors.programs import read_program, unreadable
from unswayed.util.cluster import cores
from unswayed.util.files import path_text

_FILES_PER_TASK = 16
_SECONDS_PER_FILE = 120
_of_thread = threading.local()


def read_programs(
    paths: Iterable[Path], jobs: int | None = None, read: Callable[[Path], Row] = read_program
) -> Iterator[Row]:
    """A row for each path, in order."""
    with closing(_Parsers(jobs or cores(), read)) as parsers:
        yield from parsers.rows(paths)


def read_on_worker(folder: Path, paths: list[Path]) -> list[Row]:
    """`paths` start from `folder`. Each thread of a Dask worker keeps a parser of its own."""
    if not hasattr(_of_thread, "parsers"):
        # Dask's workers are daemons, which may have no children. Ours end with their parent.
        multiprocessing.current_process().daemon = False
        _of_thread.parsers = _Parsers(1, read_program)
    rows = list(_of_thread.parsers.rows(folder / path for path in paths))
    for row, path in zip(rows, paths, strict=True):
        row.id = path_text(path)
    return rows


class _Parsers:
    def __init__(self, jobs: int, read: Callable[[Path], Row]) -> None:
        self._jobs, self._read = jobs, read
        self._pool = self._start()

    def rows(self, paths: Iterable[Path]) -> Iterator[Row]:
        remaining, most = iter(paths), 4 * self._jobs
        tasks = iter(lambda: list(islice(remaining, _FILES_PER_TASK)), [])
        running: deque[tuple[list[Path], Future[list[Row]]]] = deque()
        while True:
            running += [(task, self._submit(task)) for task in islice(tasks, most - len(running))]
            if not running:
                return
            try:
                yield from running[0][1].result()
                running.popleft()
            except BrokenProcessPool:
                # Any running task may hold the cause, so their files now go one at a time.
                self._restart()
                for task, _ in running:
                    yield from map(self._read_alone, task)
                running.clear()

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)

    def _submit(self, paths: list[Path]) -> Future[list[Row]]:
        try:
            return self._pool.submit(_read_task, self._read, paths)
        except BrokenProcessPool as error:
            failed: Future[list[Row]] = Future()
            failed.set_exception(error)
            return failed

    def _read_alone(self, path: Path) -> Row:
        try:
            return self._submit([path]).result()[0]
        except BrokenProcessPool:
            self._restart()
            return unreadable(path, "the parser crashed or hung on it")

    def _restart(self) -> None:
        self._pool.shutdown()
        self._pool = self._start()

    def _start(self) -> ProcessPoolExecutor:
        context = multiprocessing.get_context("spawn")
        return ProcessPoolExecutor(self._jobs, context, initializer=_follow_parent)


def _follow_parent() -> None:
    """Ctrl-C is for the parent to answer, and if that is killed, nobody waits for the rows."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    parent = multiprocessing.parent_process()

    def end_with_parent() -> None:
        assert parent
        parent.join()
        os._exit(1)

    threading.Thread(target=end_with_parent, daemon=True).start()


def _read_task(read: Callable[[Path], Row], paths: list[Path]) -> list[Row]:
    rows = []
    with Path(os.devnull).open("w") as nowhere:
        for path in paths:
            # This watchdog ends the process even while native code holds the interpreter.
            faulthandler.dump_traceback_later(_SECONDS_PER_FILE, exit=True, file=nowhere)
            try:
                rows.append(read(path))
            except Exception as error:
                rows.append(unreadable(path, f"the parser failed on it: {error!r}"))
        faulthandler.cancel_dump_traceback_later()
    return rows
