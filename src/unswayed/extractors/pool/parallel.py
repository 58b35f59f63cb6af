"""Keeping several parser processes busy, and yielding their findings in the order of the files.

Each process has a thread here that takes the next task and collects its findings. Only a few tasks
are pending at any time, and each holds a limited number of findings, so memory use is bounded.
"""

import threading
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import islice
from queue import Queue, SimpleQueue

from unswayed.extractors.files import SampleFile
from unswayed.extractors.pool.pickling import pickle_reader
from unswayed.extractors.pool.process import ParserProcess
from unswayed.extractors.reader import Finding, SampleReader

_FILES_PER_TASK = 16
_BYTES_PER_TASK = 8 << 20
_PENDING_TASKS_PER_PROCESS = 4
_MAX_WAITING_FINDINGS = 1024


class _Task:
    """Some files, and what has been found in them but not yet been taken."""

    def __init__(self, files: list[SampleFile]) -> None:
        self._files = files
        # None ends the findings, and an exception is raised in the thread that takes them.
        self._findings: Queue[Finding | Exception | None] = Queue(_MAX_WAITING_FINDINGS)
        self._is_cancelled = False

    def run(self, process: ParserProcess, pickled_reader: bytes) -> None:
        try:
            for finding in process.read(self._files, pickled_reader):
                if self._is_cancelled:
                    return
                self._findings.put(finding)
        except Exception as error:
            self._findings.put(error)
        else:
            self._findings.put(None)

    def findings(self) -> Iterator[Finding]:
        while (finding := self._findings.get()) is not None:
            if isinstance(finding, Exception):
                raise finding
            yield finding

    def cancel(self) -> None:
        """Let `run` end, even if it is waiting for room in the queue."""
        self._is_cancelled = True
        while not self._findings.empty():
            self._findings.get()


def read_in_parallel(
    files: Iterable[SampleFile], reader: SampleReader, n_processes: int
) -> Iterator[Finding]:
    """Yield what the reader finds in each file. A process is started only once it has a task."""
    pickled_reader = pickle_reader(reader)
    processes = [ParserProcess() for _ in range(n_processes)]
    waiting: SimpleQueue[_Task | None] = SimpleQueue()

    def work(process: ParserProcess) -> None:
        while task := waiting.get():
            task.run(process, pickled_reader)

    for process in processes:
        threading.Thread(target=work, args=[process], daemon=True).start()
    tasks = map(_Task, _batches(files))
    pending: deque[_Task] = deque()
    try:
        while True:
            for task in islice(tasks, _PENDING_TASKS_PER_PROCESS * n_processes - len(pending)):
                pending.append(task)
                waiting.put(task)
            if not pending:
                return
            yield from pending[0].findings()
            pending.popleft()
    finally:
        for task in pending:
            task.cancel()
        for process in processes:
            waiting.put(None)
            process.close()


def _batches(files: Iterable[SampleFile]) -> Iterator[list[SampleFile]]:
    """Divide files into tasks. A large file ends its task, so that several are read at once."""
    batch: list[SampleFile] = []
    n_bytes = 0
    for file in files:
        batch.append(file)
        n_bytes += file.size
        if len(batch) == _FILES_PER_TASK or n_bytes >= _BYTES_PER_TASK:
            yield batch
            batch, n_bytes = [], 0
    if batch:
        yield batch
