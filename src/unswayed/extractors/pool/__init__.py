"""Extracting the features of many files, in child processes if that is quicker or safer.

A child takes as long to start as hundreds of programs take to read. So the calling process
reads the files itself if there is little work, or only one core. It does so only for as long as
that is safe, which `files.try_in_main_process` decides for each file. The pool in `processes` is
slow to import, and is loaded only when it is needed.
"""

import pickle
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, suppress
from functools import lru_cache, partial
from itertools import chain
from pathlib import Path

from unswayed.data.rows import Row
from unswayed.extractors.base import EXTRACTORS, Extractor
from unswayed.extractors.files import FileReader, extract_file, try_in_main_process
from unswayed.util.cluster import available_cpu_count
from unswayed.util.extras import require_extra
from unswayed.util.files import path_to_text

# Work is measured in bytes to hash. This much takes about twice as long as starting a pool.
_MIN_WORK_FOR_POOL = 512 << 20
_WORK_PER_FILE = 256 << 10
_thread_state = threading.local()


def extract_files(paths: Iterable[Path], jobs: int | None = None) -> Iterator[Row]:
    """Yield a row for each file, in order, using at most `jobs` processes.

    By default, that is one for each core.
    """
    n_processes = jobs or available_cpu_count()
    remaining = iter(paths)
    is_worth_a_pool = False
    if n_processes > 1:
        first_paths, is_worth_a_pool = _look_ahead(remaining)
        remaining = chain(first_paths, remaining)
    if is_worth_a_pool:
        yield from _extract_in_pool(remaining, n_processes)
        return
    extractors = list(EXTRACTORS)
    for path in remaining:
        row = try_in_main_process(path, extractors)
        if row is None:  # A pool is needed after all, so it takes the rest too.
            yield from _extract_in_pool(chain([path], remaining), n_processes)
            return
        yield row


def _look_ahead(paths: Iterator[Path]) -> tuple[list[Path], bool]:
    """Take paths until they are enough work for a pool. Return them, and whether they are."""
    taken = []
    work = 0
    for path in paths:
        taken.append(path)
        work += _WORK_PER_FILE
        with suppress(OSError):  # The file's row will give the reason.
            work += path.stat().st_size
        if work >= _MIN_WORK_FOR_POOL:
            return taken, True
    return taken, False


def _extract_in_pool(paths: Iterable[Path], n_processes: int) -> Iterator[Row]:
    from unswayed.extractors.pool.processes import ParserPool

    with closing(ParserPool(n_processes)) as pool:
        yield from pool.rows(paths, registered_reader())


def extract_on_worker(folder: Path, paths: list[Path], read: FileReader) -> list[Row]:
    """Return a row for each file, on a Dask worker. Relative paths start from `folder`.

    Each thread of the worker starts one child process, and keeps it for later tasks.
    """
    import multiprocessing

    from unswayed.extractors.pool.processes import ParserPool

    if not hasattr(_thread_state, "pool"):
        # Dask's workers are daemons, which may have no children. Ours end with their parent.
        multiprocessing.current_process().daemon = False
        _thread_state.pool = ParserPool(n_processes=1)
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
