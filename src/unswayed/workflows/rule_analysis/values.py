"""The numbers and categories of a table, for the counts that `unswayed rules` makes."""

from collections.abc import Iterable
from hashlib import blake2b
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_matrix

from unswayed.data.domains import table_domains
from unswayed.data.table import Table
from unswayed.data.value_columns import value_columns
from unswayed.threats import Threat
from unswayed.threats.domains import Domains
from unswayed.threats.ranges import Range, numeric_ranges
from unswayed.training.trees.value_views import View, column_values
from unswayed.util.arrays import BoolArray, FloatArray, IndexArray, index_map

Hashes = NDArray[np.uint64]


class ChangeCounts(NamedTuple):
    """For each of some target samples, how many values differ from a source's in each way."""

    forbidden: IndexArray
    additions: IndexArray
    """The values that only a budgeted addition can give."""
    removals: IndexArray
    either: IndexArray
    """The values that use up one budget or the other, as the attacker likes."""


class TableValues:
    """The features of a table that are not plain 0/1 features, under one threat."""

    def __init__(self, table: Table, threat: Threat, domains: Domains) -> None:
        self.names = list(domains)
        self._threat = threat
        self._columns = index_map(domains)
        # Unlike a detector's domains, the table's own tell all of its categories apart.
        own = table_domains(table, Threat()) if domains else {}
        coding = {name: own.get(name, domain) for name, domain in domains.items()}
        self._X = value_columns(table, coding, self._columns)
        self._X_csc = self._X.tocsc()
        kinds = [domain.kind for domain in domains.values()]
        self._is_category = np.array([kind == "categorical" for kind in kinds], bool)
        self._is_changed = np.array([bool(threat.changes_of(name)) for name in domains], bool)
        self._cell_hashes = self._hash_cells()
        fixed = (name for name in domains if not self._is_named(name))
        self.fixed_hashes = self.hashes(fixed)
        """For each sample, a hash of the values that no rule names."""

    @property
    def numeric_names(self) -> list[str]:
        """The features that are not categorical, to which `add` and `remove` can apply."""
        return [name for name in self.names if not self._is_category[self._columns[name]]]

    def hashes(self, names: Iterable[str]) -> Hashes:
        """Return, for each sample, the sum of the hashes of its values in these features."""
        is_included = np.zeros(len(self.names), np.uint64)
        is_included[[self._columns[name] for name in names]] = 1
        sums: Hashes = self._cell_hashes @ is_included
        return sums

    def can_change(self, rule_alone: Threat, names: Iterable[str]) -> BoolArray:
        """Mark the samples in which a threat with one rule can change one of these features."""
        is_affected = np.zeros(self._X.shape[0], bool)
        for name in names:
            column = self._columns[name]
            values = column_values(self._X_csc, column)[:, None]
            ranges = numeric_ranges(rule_alone, [name], values)
            moved = ranges.free.hull(ranges.by_addition).hull(ranges.by_removal)
            stays = moved.is_empty | ((moved.low == values) & (moved.high == values))
            is_affected |= ~stays[:, 0] | self._is_category[column]
        return is_affected

    def is_arbitrary(self, name: str) -> bool:
        """Return whether any value of a feature can become any other, without using a budget.

        Only then can every series of changes be undone, so that ignoring the feature costs nothing.
        """
        column = self._columns[name]
        if self._is_category[column]:
            return bool(self._is_changed[column])
        values = column_values(self._X_csc, column)
        return View(name, column).movement(self._threat, values).is_arbitrary

    def count_changes(self, source: int, targets: IndexArray) -> ChangeCounts:
        """Count the changes of value that lead from one row of the table to each of some others."""
        if not self.names:
            return ChangeCounts(*np.zeros((4, len(targets)), np.intp))
        own = self._X[source].toarray()
        ranges = numeric_ranges(self._threat, self.names, own)

        def classify(columns: IndexArray, new: FloatArray) -> IndexArray:
            """Mark new values of these columns, with a row for each field of `ChangeCounts`."""

            def holds(moved: Range) -> BoolArray:
                is_within = (moved.low[0, columns] <= new) & (new <= moved.high[0, columns])
                return np.asarray(is_within & ~self._is_category[columns])

            old = own[0, columns]
            is_free = (new == old) | (np.isnan(new) & np.isnan(old))
            is_free |= (self._is_category & self._is_changed)[columns] & ~np.isnan(new)
            is_free |= holds(ranges.free) & ~(ranges.is_integer[columns] & (new != np.floor(new)))
            adds, removes = holds(ranges.by_addition), holds(ranges.by_removal)
            kinds = np.array([~adds & ~removes, adds & ~removes, ~adds & removes, adds & removes])
            return np.asarray(kinds & ~is_free, np.intp)

        # We count for a target without values, and correct that for each value that a target has.
        if_zero = classify(np.arange(len(self.names)), np.zeros(len(self.names)))
        cells = self._X[targets].tocoo()
        corrections = classify(cells.col, cells.data) - if_zero[:, cells.col]
        counts = [np.bincount(cells.row, each, len(targets)) for each in corrections]
        return ChangeCounts(*(if_zero.sum(axis=1)[:, None] + np.array(counts, np.intp)))

    def _is_named(self, name: str) -> bool:
        threat = self._threat
        return bool(threat.changes_of(name)) or threat.can_add(name) or threat.can_remove(name)

    def _hash_cells(self) -> csr_matrix:
        """Return a pseudo-random 64-bit number for each stored cell, from its column and value."""
        X = self._X
        cells = zip(X.indices.tolist(), X.data.tolist(), strict=True)
        digests = (blake2b(repr(cell).encode(), digest_size=8).digest() for cell in cells)
        hashes = np.frombuffer(b"".join(digests), "<u8")
        return csr_matrix((hashes, X.indices, X.indptr), shape=X.shape)
