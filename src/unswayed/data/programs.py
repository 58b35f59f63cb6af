"""Rows from files and folders of Windows programs, parsed in worker processes."""

import faulthandler
import hashlib
import mmap
import multiprocessing
import os
import signal
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from itertools import islice
from pathlib import Path

from unswayed.data.rows import Row
from unswayed.errors import UnswayedError, counted, warn
from unswayed.files import path_text

FEW_IMPORTS = 10
_PROGRAM_SUFFIXES = (".exe", ".dll", ".sys", ".pyd", ".ocx", ".scr", ".cpl", ".drv", ".efi")
_FILES_PER_TASK = 16
_SECONDS_PER_FILE = 120


def find_programs(path: Path) -> Iterator[Path]:
    """A file itself, or in a folder whatever is named or starts like a Windows program."""
    if not path.exists():
        raise UnswayedError(f"{path}: there is no such file or folder.")
    if not path.is_dir():
        yield path
        return
    closed: list[OSError] = []
    others = 0
    for folder, subfolders, names in os.walk(path, onerror=closed.append):
        subfolders.sort()
        others += sum(Path(folder, name).is_symlink() for name in subfolders)
        for file in (Path(folder, name) for name in sorted(names)):
            if file.suffix.lower() in _PROGRAM_SUFFIXES or may_be_program(file):
                yield file
            else:
                others += 1
    yield from (Path(error.filename) for error in closed)  # to be reported as unreadable
    if others:
        warn(f"{path}: passed over {counted(others, 'file')} other than Windows programs.")


def may_be_program(path: Path) -> bool:
    try:
        if not path.is_file():
            return False
        with path.open("rb") as file:
            start = file.read(64)
    except OSError:
        return True
    return start.startswith(b"MZ") and (b"\0" in start or len(start) < 64)


def read_program(path: Path) -> Row:
    # LIEF is slow to load, and only workers need it.
    from unswayed.data.pe import read_imports
    from unswayed.data.pe_image import Unreadable

    try:
        if path.exists() and not path.is_file() and not path.is_dir():
            raise Unreadable("it is not a regular file")
        with path.open("rb") as file:
            if not os.fstat(file.fileno()).st_size:
                raise Unreadable("the file is empty")
            with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
                imports = read_imports(data)
                sha256 = hashlib.sha256(data).hexdigest()
    except Unreadable as error:
        return _unreadable(path, str(error))
    except OSError as error:
        return _unreadable(path, f"it cannot be opened: {error.strerror}")
    note = None
    if len(imports.names) < FEW_IMPORTS:
        kind = "a .NET assembly" if imports.dotnet else "perhaps packed"
        note = f"{counted(len(imports.names), 'import')} ({kind}), so the verdict rests on little"
    return Row(path_text(path), sha256=sha256, features=imports.names, note=note)


def read_programs(
    paths: Iterable[Path], jobs: int | None = None, read: Callable[[Path], Row] = read_program
) -> Iterator[Row]:
    """A row for each path, in order. A crash or a hang of the parser costs that file only."""
    jobs = jobs or _cores()
    remaining = iter(paths)
    tasks = iter(lambda: list(islice(remaining, _FILES_PER_TASK)), [])
    running: deque[tuple[list[Path], Future[list[Row]]]] = deque()
    with _Workers(jobs, read) as workers:
        while True:
            running += [(t, workers.submit(t)) for t in islice(tasks, 4 * jobs - len(running))]
            if not running:
                return
            try:
                yield from running[0][1].result()
                running.popleft()
            except BrokenProcessPool:
                # Any running task may hold the cause, so their files now go one at a time.
                workers.restart()
                for task, _ in running:
                    yield from map(workers.read_alone, task)
                running.clear()


class _Workers:
    def __init__(self, jobs: int, read: Callable[[Path], Row]) -> None:
        self._jobs, self._read = jobs, read
        self._pool = self._start()

    def __enter__(self) -> "_Workers":
        return self

    def __exit__(self, *_: object) -> None:
        self._pool.shutdown(cancel_futures=True)

    def submit(self, paths: list[Path]) -> Future[list[Row]]:
        try:
            return self._pool.submit(_read_task, self._read, paths)
        except BrokenProcessPool as error:
            failed: Future[list[Row]] = Future()
            failed.set_exception(error)
            return failed

    def read_alone(self, path: Path) -> Row:
        try:
            return self.submit([path]).result()[0]
        except BrokenProcessPool:
            self.restart()
            return _unreadable(path, "the parser crashed or hung on it")

    def restart(self) -> None:
        self._pool.shutdown()
        self._pool = self._start()

    def _start(self) -> ProcessPoolExecutor:
        return ProcessPoolExecutor(
            self._jobs,
            multiprocessing.get_context("spawn"),
            initializer=signal.signal,  # Ctrl-C is for the parent to answer
            initargs=(signal.SIGINT, signal.SIG_IGN),
        )


def _read_task(read: Callable[[Path], Row], paths: list[Path]) -> list[Row]:
    rows = []
    with Path(os.devnull).open("w") as nowhere:
        for path in paths:
            # This watchdog ends the process even while native code holds the interpreter.
            faulthandler.dump_traceback_later(_SECONDS_PER_FILE, exit=True, file=nowhere)
            try:
                rows.append(read(path))
            except Exception as error:
                rows.append(_unreadable(path, f"the parser failed on it: {error!r}"))
        faulthandler.cancel_dump_traceback_later()
    return rows


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _unreadable(path: Path, reason: str) -> Row:
    return Row(path_text(path), unreadable=reason)
