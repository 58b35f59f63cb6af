"""Work spread over a Dask cluster. Dask schedules it, and repeats what a lost worker held."""

import logging
import os
import pickle
import secrets
import signal
import tempfile
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from importlib.metadata import version
from itertools import islice
from typing import Any, TypeVar

from unswayed.errors import UnswayedError, UnswayedWarning, warn
from unswayed.util.extras import require
from unswayed.util.progress import note
from unswayed.util.text import format_count, quoted

Task = TypeVar("Task")
Result = TypeVar("Result")
Cluster = Any
"""A `distributed.Client`."""

_TASKS_FOR_A_THREAD = 3
_SECONDS_FOR_A_WORKER = 120
_SECONDS_BEFORE_RESUBMITTING: float = 90
_SETTINGS = {"distributed.admin.large-graph-warning-threshold": "1TB"}
_LOCAL_SETTINGS = {
    "distributed.worker.profile.enabled": False,
    # By default a lost worker is given up for good if it happens to be down 15 seconds later.
    "distributed.deploy.lost-worker-timeout": "365d",
    # Dask's default hands NumPy's temporaries back to the system at once, which is slow.
    "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": 1 << 28,
    "distributed.nanny.pre-spawn-environ.MALLOC_MMAP_THRESHOLD_": 1 << 25,
}
# On a worker: the work of the latest command, with all that it has cached.
_unpacked: dict[str, Any] = {}


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextmanager
def connected(address: str | None, jobs: int | None) -> Iterator[Cluster | None]:
    """Without an address, nothing listens or connects."""
    if address is None:
        yield None
        return
    require("distributed", "Clusters", "dask")
    import dask.config
    from distributed import KilledWorker
    from distributed.client import FutureCancelledError
    from distributed.comm.core import CommClosedError

    for talker in "distributed", "asyncio":
        logging.getLogger(talker).setLevel(logging.CRITICAL)
    with ExitStack() as stack:
        stack.enter_context(dask.config.set(_SETTINGS))
        client = (
            _local(stack, jobs or cores())
            if address.lower() == "local"
            else _client(stack, address)
        )
        try:
            _check_workers(client)
            yield client
        except (KilledWorker, FutureCancelledError, CommClosedError) as error:
            raise UnswayedError(
                f"The cluster at {quoted(address)} lost its scheduler, or a worker whose task "
                "cannot be done again. Look in their logs, above all for a lack of memory."
            ) from error


def distributed_map(
    work: Callable[[Task], Result], cluster: Cluster | None
) -> Callable[[Iterable[Task]], Iterator[Result]]:
    """Like `map`, in order and with few tasks under way. `work` travels to each worker once."""
    if cluster is None:
        return partial(map, work)
    import cloudpickle

    token, pickled_work = secrets.token_hex(), cloudpickle.dumps(work)

    def send_work() -> Any:
        """As a task's result, not scattered, so that Dask can make it again."""
        return cluster.submit(bytes, pickled_work, pure=False)

    def submit(task: bytes, sent: Any) -> Any:
        return cluster.submit(_run, token, sent, task, pure=False)

    def resubmit(task: bytes) -> Any:
        return submit(task, send_work())

    sent = send_work()

    def results(tasks: Iterable[Task]) -> Iterator[Result]:
        submitted = ((task, submit(task, sent)) for task in map(pickle.dumps, tasks))
        running = deque(islice(submitted, _TASKS_FOR_A_THREAD * max(1, threads(cluster))))
        while running:
            task, future = running.popleft()
            result, caveats = pickle.loads(_await(cluster, future, partial(resubmit, task)))
            running += islice(submitted, 1)
            for caveat in caveats:
                warn(caveat)
            yield result

    return results


def _await(cluster: Cluster, future: Any, resubmit: Callable[[], Any]) -> bytes:
    """Wait for a task's result, but never for good.

    Dask waits without end for a task that no worker can take, or that is stuck on one. So an
    overdue task is submitted again, and the first result counts. Tasks have no side effects.
    """
    from distributed import wait

    attempts, seconds = [future], _SECONDS_BEFORE_RESUBMITTING
    while True:
        try:
            done = wait(attempts, seconds, return_when="FIRST_COMPLETED").done
            result: bytes = next(iter(done), future).result(seconds)
            return result
        except TimeoutError:
            if any(attempt.status == "error" for attempt in attempts):  # the task's own error
                raise
        _wait_for_a_worker(cluster, "The cluster has lost all of its workers. Look in their logs.")
        attempts.append(resubmit())
        seconds *= 2


def _wait_for_a_worker(client: Cluster, complaint: str) -> None:
    try:
        client.wait_for_workers(1, _SECONDS_FOR_A_WORKER)
    except TimeoutError as error:
        raise UnswayedError(complaint) from error


def threads(cluster: Cluster) -> int:
    return int(sum(cluster.nthreads().values()))


def _run(token: str, work: bytes, task: bytes) -> bytes:
    if (function := _unpacked.get(token)) is None:
        _unpacked.clear()
        _unpacked[token] = function = pickle.loads(work)
    with warnings.catch_warnings(record=True) as caught:
        result = function(pickle.loads(task))
    caveats = [str(w.message) for w in caught if issubclass(w.category, UnswayedWarning)]
    return pickle.dumps((result, caveats))


def _local(stack: ExitStack, workers: int) -> Cluster:
    import dask.config
    from distributed import LocalCluster

    stack.enter_context(dask.config.set(_LOCAL_SETTINGS))
    cluster = LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        host="127.0.0.1",
        scheduler_port=0,
        dashboard_address="127.0.0.1:0",  # None would still serve HTTP, on a fixed port
        scheduler_kwargs={"dashboard": False},
        memory_limit=0,
        silence_logs=logging.CRITICAL,
        local_directory=stack.enter_context(tempfile.TemporaryDirectory()),
    )
    client = _client(stack, stack.enter_context(cluster))
    client.run(_leave_the_terminal)
    return client


def _leave_the_terminal() -> None:
    """Ctrl-C is for the command to answer, and standard output for results, not LightGBM's log."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)


def _client(stack: ExitStack, target: Any) -> Cluster:
    from distributed import Client

    try:
        return stack.enter_context(Client(target))
    except (OSError, ValueError, TypeError) as error:
        raise UnswayedError(
            f"No Dask scheduler answers at {quoted(target)}: {error}. Give an address such as "
            "tcp://host:8786, or `local`."
        ) from error


def _check_workers(client: Cluster) -> None:
    """Another release might give a name another normal form."""
    _wait_for_a_worker(client, "The scheduler has no worker. Start one with `dask worker`.")
    own, found = version("unswayed"), client.run(version, "unswayed", on_error="return")
    if strangers := [worker for worker, release in found.items() if release != own]:
        raise UnswayedError(f"The worker {strangers[0]} lacks Unswayed {own}. Install it there.")
    note(f"Working on {format_count(len(found), 'worker')}.")
