"""A stream of rows as batches of a model's columns, in flat memory."""

from array import array
from collections.abc import Callable, Iterable, Iterator

import numpy as np
from scipy.sparse import csr_matrix

from unswayed.data.rows import Row
from unswayed.util.arrays import binary_csr

_BATCH_ROWS = 4096
_BATCH_FEATURES = 500_000
_REMEMBERED_NAMES = 1 << 17


class Encoder(dict[str, int]):
    """The names met lately, each with its column or -1."""

    def __init__(self, column_of: Callable[[str], int | None], width: int) -> None:
        self._column_of, self._width = column_of, width

    def __missing__(self, name: str) -> int:
        if len(self) >= _REMEMBERED_NAMES:
            self.clear()
        column = self._column_of(name)
        return self.setdefault(name, -1 if column is None else column)

    def batches(
        self, rows: Iterable[Row], *, keep_names: bool
    ) -> Iterator[tuple[list[Row], csr_matrix]]:
        """Names that are freed once looked up leave the others close together in the cache."""
        look_up, rest = self.__getitem__, iter(rows)
        while True:
            batch, starts, columns = [], [0], array("i")
            for row in rest:
                columns.fromlist(list(map(look_up, row.features or ())))
                starts.append(len(columns))
                batch.append(row)
                if not keep_names:
                    row.features = None
                if len(batch) == _BATCH_ROWS or len(columns) >= _BATCH_FEATURES:
                    break
            if not batch:
                return
            yield batch, binary_csr(np.asarray(columns), starts, self._width)
