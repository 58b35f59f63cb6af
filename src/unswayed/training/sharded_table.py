"""A table whose rows may be spread over the workers of a cluster.

The process that trains holds only the features' names and a label for each sample. Each shard is a
`Table` with its own columns, so shards are matched by the names of features, never by position.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_matrix

from unswayed.data.provenance import Header
from unswayed.data.table import Table, table_headers
from unswayed.util.arrays import BoolArray
from unswayed.util.cluster import Cluster
from unswayed.util.shards import Shards, split_like


@dataclass(frozen=True, eq=False)
class ShardedTable:
    """The rows of one table, in consecutive shards. Without a cluster there is a single shard."""

    shards: Shards[Table]
    shard_labels: Sequence[NDArray[np.int8]]
    names: list[str]
    """The names of the columns of all shards."""
    headers: tuple[Header, ...]

    def __len__(self) -> int:
        return sum(map(len, self.shard_labels))

    def __getitem__(self, is_selected: BoolArray) -> "ShardedTable":
        """Select samples by a mask. They stay where they are."""
        masks = split_like(is_selected, self.shard_labels)
        return replace(
            self,
            shards=self.shards.derive(Table.__getitem__, masks),
            shard_labels=[y[mask] for y, mask in zip(self.shard_labels, masks, strict=True)],
        )

    @property
    def y(self) -> NDArray[np.int8]:
        return np.concatenate(self.shard_labels)

    @property
    def is_local(self) -> bool:
        """Whether the table is in this process."""
        return self.shards.cluster is None

    @property
    def whole(self) -> Table:
        """The table itself, which must be in this process."""
        return self.shards.whole

    def spread(self, cluster: Cluster) -> "ShardedTable":
        """Return this table with a shard on each worker, unless it is on the cluster already."""
        if not self.is_local:
            return self
        blocks = np.array_split(np.arange(len(self)), len(cluster.nthreads()))
        shards = Shards.place([self.whole[rows] for rows in blocks], cluster)
        return replace(self, shards=shards, shard_labels=split_like(self.y, blocks))

    def without_features(self) -> Shards[Table]:
        """Bring the ids, labels and times of all samples together, as a table in one process."""
        return self.shards.derive(_drop_features).join(_concatenate)


AnyTable = TypeVar("AnyTable", Table, ShardedTable)


def as_sharded(table: Table | ShardedTable) -> ShardedTable:
    """Return a table as a single shard in this process, unless it is sharded already."""
    if isinstance(table, ShardedTable):
        return table
    labels = [table.y.astype(np.int8)]
    return ShardedTable(Shards.place([table]), labels, table.names, table_headers(table))


def _drop_features(table: Table) -> Table:
    details = table.details or [None] * len(table)
    return Table(csr_matrix((len(table), 0)), table.y, [], table.ids, details)


def _concatenate(tables: list[Table]) -> Table:
    ids = list(chain.from_iterable(table.ids for table in tables))
    details = list(chain.from_iterable(table.details or () for table in tables))
    y = np.concatenate([table.y for table in tables])
    return Table(csr_matrix((len(ids), 0)), y, [], ids, details)
