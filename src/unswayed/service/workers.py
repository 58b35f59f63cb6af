"""Running the scans of requests, away from the event loop.

Scoring one row takes nearly as long as scoring ten. So a single thread takes all the small
requests that are waiting, reads those that are safe to read in this process, and scores their rows
together. Every other request has a thread to itself, and a child process if it needs a parser.
"""

import asyncio
import threading
import time
from collections import defaultdict
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import chain, islice
from queue import Empty, SimpleQueue
from typing import NamedTuple

from unswayed.data.row_batch import row_batches
from unswayed.data.rows import Row
from unswayed.errors import UnswayedError
from unswayed.extractors.files import SampleFile
from unswayed.extractors.pool.shared import SharedParsers
from unswayed.results.detection import Verdict
from unswayed.service.model import ServedModel
from unswayed.service.responses import RefusalError, busy
from unswayed.service.settings import MAX_ROWS_PER_REQUEST, Settings

# A larger request would hold up the others that share its thread.
_MAX_SHARED_FILE_BYTES = 8 << 20
_MAX_SHARED_ROW_BYTES = 64 << 10
# A longer round would take in all clients, and the event loop would idle until its end.
_MAX_SECONDS_PER_ROUND = 0.005


class Job(NamedTuple):
    """What one request asks for."""

    model: ServedModel
    body: bytes
    name: str
    holds_rows: bool


# None means that the job needs a child process.
_Outcome = list[Verdict] | Exception | None


class _Waiting(NamedTuple):
    """A job for the shared thread."""

    job: Job
    outcome: asyncio.Future[_Outcome]
    since: float


class Workers:
    """The threads and child processes of a service. They outlive any reload of the model."""

    def __init__(self, settings: Settings) -> None:
        self._timeout = settings.timeout
        self._parsers = SharedParsers(settings.jobs, settings.timeout)
        self._threads = ThreadPoolExecutor(settings.jobs)
        self._free_threads = asyncio.Semaphore(settings.jobs)
        self._small_jobs: SimpleQueue[_Waiting | None] = SimpleQueue()
        threading.Thread(target=self._run_small_jobs, daemon=True).start()

    async def scan(self, job: Job) -> list[Verdict]:
        """Return a job's verdicts. Raise UnswayedError for a faulty row, or else RefusalError."""
        loop = asyncio.get_running_loop()
        since = loop.time()
        if len(job.body) <= (_MAX_SHARED_ROW_BYTES if job.holds_rows else _MAX_SHARED_FILE_BYTES):
            waiting = _Waiting(job, loop.create_future(), time.monotonic())
            self._small_jobs.put(waiting)
            outcome = await waiting.outcome
            if isinstance(outcome, Exception):
                raise outcome
            if outcome is not None:
                return outcome
        try:
            async with asyncio.timeout_at(since + self._timeout):
                await self._free_threads.acquire()
        except TimeoutError:
            raise self._waited_too_long() from None
        try:
            return await loop.run_in_executor(self._threads, self._run_alone, job)
        finally:
            self._free_threads.release()

    def close(self) -> None:
        self._small_jobs.put(None)
        self._parsers.close()
        self._threads.shutdown(cancel_futures=True)

    def _run_alone(self, job: Job) -> list[Verdict]:
        if job.holds_rows:
            return self._scan_rows(job)
        setup, file = job.model.setup, SampleFile(id=job.name, content=job.body)
        was_tried = len(job.body) <= _MAX_SHARED_FILE_BYTES
        if not was_tried and (rows := setup.try_in_main_process(file)) is not None:
            return _scan(job.model, rows)
        try:
            with closing(self._parsers.rows([file], setup.pickled_reader)) as found:
                return _scan(job.model, found)
        except UnswayedError as error:  # It is no fault of the request if no child can start.
            raise busy(str(error)) from None

    def _scan_rows(self, job: Job) -> list[Verdict]:
        if max(map(job.body.count, [b"\n", b"\r"])) > MAX_ROWS_PER_REQUEST:
            raise RefusalError(
                413,
                f"The body has over {MAX_ROWS_PER_REQUEST:,} lines, which is the limit. Send the "
                "rows in several requests.",
            )
        deadline = time.monotonic() + self._timeout
        verdicts = []
        for batch in job.model.setup.read_json_lines(job.body, job.name):
            if time.monotonic() > deadline:
                raise busy(f"The rows took over {self._timeout:g} s. Send fewer at once.")
            verdicts += job.model.scan_batch(batch)
        return verdicts

    def _run_small_jobs(self) -> None:
        while first := self._small_jobs.get():
            self._run_round(first)
            del first  # Its body must not stay in memory while the thread waits.

    def _run_round(self, first: _Waiting) -> None:
        """Read the jobs that are waiting, score them together, and hand back all their outcomes."""
        outcomes: list[tuple[asyncio.Future[_Outcome], _Outcome]] = []
        read: dict[int, list[tuple[_Waiting, list[Row]]]] = defaultdict(list)
        for waiting in self._take_round(first):
            job = waiting.job
            try:
                if time.monotonic() - waiting.since > self._timeout:
                    raise self._waited_too_long()
                if job.holds_rows:
                    outcomes.append((waiting.outcome, self._scan_rows(job)))
                elif rows := job.model.setup.try_in_main_process(SampleFile(job.name, job.body)):
                    read[id(job.model)].append((waiting, rows))
                else:
                    outcomes.append((waiting.outcome, None))
            except Exception as error:
                outcomes.append((waiting.outcome, error))
        for group in read.values():
            try:
                all_rows = chain.from_iterable(rows for _, rows in group)
                verdicts = iter(_scan(group[0][0].job.model, all_rows))
                outcomes += [
                    (each.outcome, list(islice(verdicts, len(rows)))) for each, rows in group
                ]
            except Exception as error:
                outcomes += [(each.outcome, error) for each, _ in group]
        first.outcome.get_loop().call_soon_threadsafe(_hand_back, outcomes)

    def _take_round(self, first: _Waiting) -> Iterable[_Waiting]:
        end = time.monotonic() + _MAX_SECONDS_PER_ROUND
        yield first
        while time.monotonic() < end:
            try:
                waiting = self._small_jobs.get_nowait()
            except Empty:
                return
            if waiting is None:
                self._small_jobs.put(None)
                return
            yield waiting

    def _waited_too_long(self) -> RefusalError:
        return busy(f"The request waited for over {self._timeout:g} s.")


def _scan(model: ServedModel, rows: Iterable[Row]) -> list[Verdict]:
    return [verdict for batch in row_batches(rows) for verdict in model.scan_batch(batch)]


def _hand_back(outcomes: list[tuple[asyncio.Future[_Outcome], _Outcome]]) -> None:
    for future, outcome in outcomes:
        if not future.cancelled():
            future.set_result(outcome)
