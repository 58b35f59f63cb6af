"""Parser processes that outlive a call, for threads that each bring a file or a few."""

from collections.abc import Generator, Sequence
from contextlib import closing
from math import inf
from queue import LifoQueue

from unswayed.data.rows import Row
from unswayed.extractors.files import SampleFile
from unswayed.extractors.pool.process import MAX_SECONDS_PER_SAMPLE, ParserProcess


class SharedParsers:
    """A fixed number of processes. Each is started only when all that run already are busy."""

    def __init__(self, n_processes: int, max_seconds_per_file: float = inf) -> None:
        seconds_per_sample = min(MAX_SECONDS_PER_SAMPLE, max_seconds_per_file)
        self._processes = [
            ParserProcess(seconds_per_sample, max_seconds_per_file) for _ in range(n_processes)
        ]
        self._idle: LifoQueue[ParserProcess] = LifoQueue()
        for process in self._processes:
            self._idle.put(process)

    def rows(
        self, files: Sequence[SampleFile], pickled_reader: bytes
    ) -> Generator[Row, None, None]:
        """Yield the rows of some files, after waiting for a process to become free."""
        process = self._idle.get()
        try:
            with closing(process.read(files, pickled_reader)) as findings:
                yield from (finding for finding in findings if isinstance(finding, Row))
        finally:
            self._idle.put(process)

    def close(self) -> None:
        """End all the processes for good."""
        for process in self._processes:
            process.close()
