"""Rows of opposite labels that a normal form makes equal."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from hashlib import blake2b
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from unswayed.data.table import Table, merge_columns
from unswayed.results.rules import Merged
from unswayed.threats import Threat
from unswayed.util.arrays import BoolArray, index_map

Keys = NDArray[np.uint64]


class Forms:
    """A table's rows in a threat's normal form.

    A row's key is the sum of its groups' 64-bit hashes, so a rule's effect on it is one addition.
    """

    def __init__(self, table: Table, threat: Threat) -> None:
        self.table, self.threat = table, threat
        self.groups = sorted(set(map(threat.normal_form, chain(table.names, threat.listed_names))))
        self.columns = index_map(self.groups)
        self.X = merge_columns(table, threat.normal_form, self.columns)
        self._by_column = self.X.astype(np.uint64).tocsc()
        digests = (blake2b(b"%d" % n, digest_size=8).digest() for n in range(len(self.groups)))
        self._hashes = np.frombuffer(b"".join(digests), "<u8")
        self.keys: Keys = self._by_column @ self._hashes
        self.mixed = self._mixed(self.keys)

    def held(self, groups: Iterable[str]) -> NDArray[np.intp]:
        """How many of `groups` each row has."""
        rows = self._by_column[:, self._numbers(groups)].indices
        return np.bincount(rows, minlength=len(self.table))

    def merged_beyond(self, other: "Forms") -> Merged:
        return self._count(self.mixed & ~other.mixed)

    def merged_by_ignoring(self, groups: Iterable[str]) -> Merged:
        return self._count(self._mixed(self.keys - self._keys_of(groups)) & ~self.mixed)

    def merged_by_rewrite(self, source: frozenset[str], target: frozenset[str]) -> Merged:
        """Its normal form is the row after the rewrite."""
        change = self._hashes[self._numbers(target)].sum() - self._keys_of(source | target)
        keys = self.keys + change * (self.held(source) == len(source))
        return self._count(self._mixed(keys) & ~self.mixed)

    def merged_by_group(self) -> dict[str, Merged]:
        """For each swap group, the rows that would no longer be mixed if it were spelt out."""
        classes = defaultdict(list)
        for row in np.flatnonzero(self.mixed).tolist():
            classes[self.keys[row]].append(row)
        freed = defaultdict[str, Counter[int]](Counter)
        for rows in classes.values():
            spelt = defaultdict[str, dict[frozenset[str], Counter[int]]](dict)
            for row in rows:
                for group, names in self.threat.by_group(self.table.features(row)).items():
                    spelt[group].setdefault(frozenset(names), Counter())[self.table.y[row]] += 1
            for group, spellings in spelt.items():
                for labels in spellings.values():
                    if len(labels) == 1:
                        freed[group] += labels
        return {group: Merged(labels[1], labels[0]) for group, labels in freed.items()}

    def _numbers(self, groups: Iterable[str]) -> list[int]:
        return [self.columns[group] for group in groups]

    def _keys_of(self, groups: Iterable[str]) -> Keys:
        columns = self._numbers(groups)
        keys: Keys = self._by_column[:, columns] @ self._hashes[columns]
        return keys

    def _mixed(self, keys: Keys) -> BoolArray:
        y = self.table.y
        return np.isin(keys, np.intersect1d(keys[y == 0], keys[y == 1]))

    def _count(self, rows: BoolArray) -> Merged:
        benign, malicious = np.bincount(self.table.y[rows], minlength=2).tolist()
        return Merged(malicious, benign)
