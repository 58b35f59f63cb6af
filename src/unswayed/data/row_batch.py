"""The `RowBatch`, which holds consecutive rows with their feature names as numbers.

Rows repeat the same names many times over. In a batch, whatever is done with a name, such as
normalising it or finding its column, is done about once, and the rest is work on arrays.
"""

from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, count

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from unswayed.data.rows import Row
from unswayed.util.arrays import IndexArray

# These limits keep the memory use of a scan constant, however long its input is.
MAX_BATCH_ROWS = 4096
_MAX_BATCH_NAMES = 500_000
# A batch counts as small if it is under this share of both limits.
_SMALL_SHARE = 1 / 4


@dataclass(frozen=True, eq=False)
class RowBatch:
    """Consecutive rows. Row i lists the names with the codes `codes[starts[i]:starts[i + 1]]`."""

    rows: list[Row]
    """The rows, whose own lists of features may have been emptied. `row` gives a whole one."""
    names: list[str]
    """The name of each code. Every code is used, and a few names may have several."""
    codes: NDArray[np.int32]
    starts: IndexArray

    @classmethod
    def from_rows(cls, rows: Iterable[Row]) -> "RowBatch":
        """Create a batch that keeps its rows whole."""
        rows = list(rows)
        code_of: dict[str, int] = defaultdict(count().__next__)
        codes = array("i")
        starts = [0]
        for row in rows:
            codes.fromlist(list(map(code_of.__getitem__, row.features or ())))
            starts.append(len(codes))
        return cls(rows=rows, names=list(code_of), codes=np.asarray(codes), starts=np.array(starts))

    def row(self, index: int) -> Row:
        """Return one row with its features, in the order in which it listed them."""
        row = self.rows[index]
        if row.features is None:
            return row
        codes = self.codes[self.starts[index] : self.starts[index + 1]]
        return replace(row, features=list(map(self.names.__getitem__, codes.tolist())))


def row_batches(
    rows: Iterable[Row], has_paused: Callable[[], bool] = lambda: False
) -> Iterator[RowBatch]:
    """Divide a stream of rows into batches of a limited size.

    A batch ends early if `has_paused` says that the next row would have to be waited for.
    """
    remaining = iter(rows)

    def next_rows() -> Iterator[Row]:
        n_names = 0
        for n_rows, row in enumerate(remaining, 1):
            yield row
            n_names += len(row.features or ()) + len(row.values or ())
            if n_rows == MAX_BATCH_ROWS or n_names >= _MAX_BATCH_NAMES or has_paused():
                return

    while (batch := RowBatch.from_rows(next_rows())).rows:
        yield batch


def join_small_batches(batches: Iterable[RowBatch]) -> Iterator[RowBatch]:
    """Join each small batch, such as all the rows of a short file, to those that follow it."""
    pending = []
    n_rows = n_names = 0
    for batch in batches:
        pending.append(batch)
        n_rows += len(batch.rows)
        n_names += len(batch.codes) + sum(len(row.values) for row in batch.rows if row.values)
        if max(n_rows / MAX_BATCH_ROWS, n_names / _MAX_BATCH_NAMES) >= _SMALL_SHARE:
            yield _join(pending)
            pending, n_rows, n_names = [], 0, 0
    if n_rows:
        yield _join(pending)


def _join(batches: Sequence[RowBatch]) -> RowBatch:
    if len(batches) == 1:
        return batches[0]
    names: list[str] = []
    codes = []
    for batch in batches:
        codes.append(batch.codes + len(names))
        names += batch.names
    sizes = np.concatenate([[0], *(np.diff(batch.starts) for batch in batches)])
    return RowBatch(
        rows=list(chain.from_iterable(batch.rows for batch in batches)),
        names=names,
        codes=np.concatenate(codes),
        starts=sizes.cumsum(),
    )
