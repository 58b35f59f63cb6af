"""Running the passes of a discrete audit on chunks of samples, in this process or on a cluster.

Each pass splits the samples that are still open into chunks and works on each chunk separately.
The chunks are the same with and without a cluster, so the report is the same too.
"""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.sparse import csr_matrix

from unswayed.attacks.search.warm_start import WarmStartPool
from unswayed.auditing.tracker import AuditTracker
from unswayed.util.arrays import IndexArray
from unswayed.util.cluster import Cluster, distributed_map
from unswayed.util.progress import progress_bar


@dataclass(frozen=True)
class Chunk:
    """Some open samples, with a tracker and a pool of warm starts of their own."""

    X: csr_matrix
    tracker: AuditTracker
    warm_starts: WarmStartPool


@dataclass(frozen=True)
class AuditPass:
    """One pass over the open samples.

    Attributes
    ----------
    title : str
        The title of its progress bar.
    chunk_size : int
        The samples of a chunk share warm starts at once. Other chunks get them in the next pass.
    run : callable
        It works on one chunk, and records its results in the chunk's tracker.
    """

    title: str
    chunk_size: int
    run: Callable[[Chunk], None]


def run_passes(
    passes: Sequence[AuditPass], X: csr_matrix, tracker: AuditTracker, cluster: Cluster | None
) -> None:
    """Run the passes in order on the samples X, and merge their results into `tracker`."""
    run_tasks = distributed_map(partial(_run_task, passes), cluster)
    in_flight: deque[tuple[IndexArray, AuditTracker]] = deque()

    def tasks(number: int, rows: IndexArray, inherited: list[bytes]) -> Iterator[tuple[int, Chunk]]:
        size = passes[number].chunk_size
        for first in range(0, len(rows), size):
            chunk_rows = rows[first : first + size]
            subset = tracker.subset(chunk_rows)
            if subset is None:
                return
            in_flight.append((chunk_rows, subset))
            yield number, Chunk(X[chunk_rows], subset, WarmStartPool(inherited))

    pool = WarmStartPool()
    try:
        for number, audit_pass in enumerate(passes):
            open_rows = np.flatnonzero(tracker.is_open)
            inherited = pool.recorded
            pool = WarmStartPool()
            with progress_bar(audit_pass.title, "samples", len(open_rows)) as advance:
                for subset, chunk_pool in run_tasks(tasks(number, open_rows, inherited)):
                    chunk_rows, _ = in_flight.popleft()
                    tracker.merge(chunk_rows, subset)
                    pool.merge(chunk_pool)
                    advance(len(chunk_rows))
    finally:
        # After an interruption, keep what the unfinished chunks in this process have found.
        for chunk_rows, subset in in_flight:
            tracker.merge(chunk_rows, subset)


def _run_task(
    passes: Sequence[AuditPass], task: tuple[int, Chunk]
) -> tuple[AuditTracker, WarmStartPool]:
    """Run one pass on one chunk. The passes travel to a worker once, so a task names its own."""
    number, chunk = task
    passes[number].run(chunk)
    return chunk.tracker, chunk.warm_starts
