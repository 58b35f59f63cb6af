"""Data in several parts (shards), each of which stays in the process that holds it.

Training is written against `Shards`, so the same code runs in one process and on a Dask cluster.
Without a cluster the shards are plain objects. With one, each shard stays on its worker, and only
the functions and their results travel.
"""

import secrets
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from concurrent.futures import CancelledError
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from unswayed.errors import UnswayedError
from unswayed.util.cluster import Cluster
from unswayed.util.progress import ProgressCallback, progress_bar

Shard = TypeVar("Shard")
Result = TypeVar("Result")

_SECONDS_BETWEEN_CHECKS = 2


@dataclass(frozen=True)
class Shards(Generic[Shard]):
    """A sequence of shards, in this process or on the workers of a cluster.

    The methods call `function(shard, *others)` for each shard. Each of `others` gives one further
    argument for each shard: it is either a `Shards` on the same workers, or a list.

    Examples
    --------
    >>> numbers = Shards.place([[1, 2], [3]])
    >>> numbers.map(sum)
    [3, 3]
    >>> numbers.derive(list.__mul__, [2, 1]).map(len)
    [4, 1]
    """

    _parts: Sequence[Any]
    """The shards themselves or, on a cluster, a future for each."""
    cluster: Cluster | None = None
    _workers: Sequence[str] = ()
    """The address of the worker that holds each shard."""

    @classmethod
    def place(cls, shards: Sequence[Shard], cluster: Cluster | None = None) -> "Shards[Shard]":
        """Keep the shards in this process or, given a cluster, send them to its workers in turn."""
        if cluster is None:
            return cls(shards)
        addresses = sorted(cluster.nthreads())
        workers = [addresses[index % len(addresses)] for index in range(len(shards))]
        futures = [
            cluster.scatter([shard], workers=[worker], hash=False)[0]
            for shard, worker in zip(shards, workers, strict=True)
        ]
        return cls(futures, cluster, workers)

    def __len__(self) -> int:
        return len(self._parts)

    @property
    def whole(self) -> Shard:
        """The only shard, of data that is in this process and undivided."""
        assert self.cluster is None
        shard: Shard
        [shard] = self._parts
        return shard

    def derive(
        self, function: Callable[..., Result], *others: "Shards[Any] | Iterable[Any]"
    ) -> "Shards[Result]":
        """Apply a function to each shard, and leave each result where it was computed."""
        columns = [other._parts if isinstance(other, Shards) else other for other in others]
        calls = zip(self._parts, *columns, strict=True)
        if self.cluster is None:
            return Shards([function(*arguments) for arguments in calls])
        futures = [
            self._submit(worker, function, *arguments)
            for worker, arguments in zip(self._workers, calls, strict=True)
        ]
        return Shards(futures, self.cluster, self._workers)

    def map(
        self, function: Callable[..., Result], *others: "Shards[Any] | Iterable[Any]"
    ) -> list[Result]:
        """Apply a function to each shard, and return the results in order.

        Raises UnswayedError if a worker that holds a shard is lost.
        """
        return self.derive(function, *others).gather()

    def gather(self) -> list[Shard]:
        """Bring the shards to this process, in order."""
        if self.cluster is None:
            return list(self._parts)
        self._wait_for(self._parts)
        return list(self.cluster.gather(self._parts))

    def join(self, function: Callable[..., Result], *others: "Shards[Any]") -> "Shards[Result]":
        """Bring all shards to one process, and make a single shard from them there.

        `function` is given a list of these shards, and a list for each of `others`.
        """
        lists = [list(each._parts) for each in (self, *others)]
        if self.cluster is None:
            return Shards([function(*lists)])
        # Dask would wait for ever for a shard whose worker is gone.
        for each in self, *others:
            each._wait_for(each._parts)
        worker = self._workers[0]
        return Shards([self._submit(worker, function, *lists)], self.cluster, [worker])

    @contextmanager
    def progress_bar(self, title: str, unit: str) -> Iterator[ProgressCallback]:
        """Show a progress bar here, and yield a function that advances it from any shard."""
        with progress_bar(title, unit) as advance:
            if self.cluster is None:
                yield advance
                return
            topic = secrets.token_hex()
            self.cluster.subscribe_topic(topic, lambda event: advance(event[1]))
            try:
                yield partial(_report_progress, topic)
            finally:
                self.cluster.unsubscribe_topic(topic)

    def _submit(self, worker: str, function: Callable[..., Any], *arguments: Any) -> Any:
        assert self.cluster is not None
        return self.cluster.submit(function, *arguments, workers=[worker], pure=False)

    def _wait_for(self, futures: Sequence[Any]) -> None:
        from distributed import wait

        assert self.cluster is not None
        while True:
            try:
                wait(futures, _SECONDS_BETWEEN_CHECKS)
                return
            except (TimeoutError, CancelledError) as error:
                if lost := set(self._workers) - set(self.cluster.nthreads()):
                    raise UnswayedError(
                        f"The worker {min(lost)} was lost, and with it a part of the data. Check "
                        "its log, above all for a lack of memory. No model was written."
                    ) from None
                if isinstance(error, CancelledError):
                    raise


def reduce_rows(function: Callable[..., Result], *arrays: Shards[NDArray[Any]]) -> Result:
    """Call a function with sharded arrays, each concatenated, where the first shard is.

    On a cluster, this keeps work that needs a value for every row out of this process.
    """
    first, *others = arrays
    result: Result
    [result] = first.join(partial(_call_concatenated, function), *others).gather()
    return result


def _call_concatenated(function: Callable[..., Result], *arrays: list[NDArray[Any]]) -> Result:
    return function(*map(np.concatenate, arrays))


def split_like(values: NDArray[Any], parts: Sequence[Sized]) -> list[NDArray[Any]]:
    """Divide an array with an entry for each row into pieces as long as `parts`."""
    return np.split(values, np.cumsum([len(part) for part in parts[:-1]], dtype=np.intp))


def _report_progress(topic: str, n_units: int) -> None:
    from distributed import get_worker

    get_worker().log_event(topic, n_units)
