"""Let the workers of a cluster read a table's files, so that its rows never pass through here.

Each worker reads some consecutive files as one shard. The checks that compare files with each other
are then repeated in this process, on what the workers report.
"""

from collections.abc import Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from unswayed.data.context import ReadContext
from unswayed.data.options import ReadOptions
from unswayed.data.provenance import Header
from unswayed.data.readers import read_in_context, table_files
from unswayed.data.table import Table, has_values, table_headers
from unswayed.errors import UnswayedError, recorded_warnings, warn
from unswayed.extractors.text_column import table_of_words
from unswayed.training.sharded_table import ShardedTable
from unswayed.util.cluster import Cluster
from unswayed.util.files import is_stream
from unswayed.util.progress import ProgressCallback, print_status, recorded_status
from unswayed.util.shards import Shards


class NotReadableOnWorkers(Exception):
    """The table must be read in this process. The message is a clause that says why."""


class _Summary(NamedTuple):
    """What this process learns of a shard."""

    labels: NDArray[np.int8]
    names: list[str]
    headers: tuple[Header, ...]
    has_values: bool
    n_unreadable: int
    label_cells: list[list[object]]
    """For each file, its distinct labels as they were written."""
    warnings: list[str]
    status_messages: list[str]


def read_on_workers(
    paths: Sequence[Path], options: ReadOptions, cluster: Cluster
) -> tuple[ShardedTable, int]:
    """Read files as `read_tables` does, but leave the rows on the workers.

    Raises NotReadableOnWorkers unless every worker sees the files, and they hold only 0/1 features.
    """
    files_by_path = [table_files(path) for path in paths]
    files = [file.absolute() for file in chain.from_iterable(files_by_path)]
    stamps = _stamps(files)
    if None in stamps:
        raise NotReadableOnWorkers("a worker can read only an ordinary file")
    if any(seen != stamps for seen in cluster.run(_stamps, files).values()):
        raise NotReadableOnWorkers("the workers do not see the same files at the same paths")

    groups = Shards.place(_divide_by_size(files, len(cluster.nthreads())), cluster)
    with groups.progress_bar("Reading", "rows") as advance:
        results = groups.derive(partial(_read_shard, options, advance))
        summaries = results.map(_summary_of)
    if any(summary.has_values for summary in summaries):
        raise NotReadableOnWorkers("the data holds numbers, categories or missing values")

    with recorded_warnings() as messages, recorded_status() as status:
        context = _check_across_files(files_by_path, summaries, options)
    for message in dict.fromkeys(chain(*(each.status_messages for each in summaries), status)):
        print_status(message)
    for message in dict.fromkeys(chain(*(each.warnings for each in summaries), messages)):
        warn(message)
    all_names = sorted(set().union(*(summary.names for summary in summaries)))
    table = ShardedTable(
        shards=results.derive(_table_of),
        shard_labels=[summary.labels for summary in summaries],
        names=list(dict.fromkeys(chain(context.declared_columns, all_names))),
        headers=context.provenance.headers,
    )
    return table, sum(summary.n_unreadable for summary in summaries)


def _stamps(files: Sequence[Path]) -> list[tuple[int, int] | None]:
    """Return each file's size and time of change, or None if it is missing or is a stream."""
    return [
        (file.stat().st_size, int(file.stat().st_mtime))
        if file.is_file() and not is_stream(file)
        else None
        for file in files
    ]


def _divide_by_size(files: Sequence[Path], n_groups: int) -> list[list[Path]]:
    """Divide files into at most this many runs of consecutive files, with about equal sizes."""
    sizes = np.array([file.stat().st_size + 1 for file in files])
    middles = sizes.cumsum() - sizes / 2
    numbers = (middles * n_groups // sizes.sum()).tolist()
    groups: dict[float, list[Path]] = {}
    for number, file in zip(numbers, files, strict=True):
        groups.setdefault(number, []).append(file)
    return list(groups.values())


def _read_shard(
    options: ReadOptions, advance: ProgressCallback, files: list[Path]
) -> tuple[Table, _Summary]:
    with recorded_warnings() as messages, recorded_status() as status:
        context = ReadContext(options)
        context.compares_headers = False
        table, n_unreadable = read_in_context(files, context, advance)
        table = table_of_words(table)
    summary = _Summary(
        labels=table.y.astype(np.int8),
        names=table.names,
        headers=table_headers(table),
        has_values=has_values(table),
        n_unreadable=n_unreadable,
        label_cells=context.label_reader.cells_by_file,
        warnings=messages,
        status_messages=status,
    )
    return table, summary


def _table_of(result: tuple[Table, _Summary]) -> Table:
    return result[0]


def _summary_of(result: tuple[Table, _Summary]) -> _Summary:
    return result[1]


def _check_across_files(
    files_by_path: Sequence[Sequence[Path]],
    summaries: Sequence[_Summary],
    options: ReadOptions,
) -> ReadContext:
    """Show one context the labels and the headers of all files, as if it had read them."""
    context = ReadContext(options)
    label_cells = chain.from_iterable(summary.label_cells for summary in summaries)
    for files in files_by_path:
        context.label_reader.start_file()  # The parts of a folder count as one file.
        for file, cells in zip(files, label_cells, strict=False):
            try:
                for cell in cells:
                    context.read_label(cell)
            except UnswayedError as error:
                raise UnswayedError(f"{file}: {error}") from error
    for header in chain.from_iterable(summary.headers for summary in summaries):
        context.declare_columns(Path(header.source), header.columns)
    return context
