"""Counts of the samples that a rule would make identical to a sample of the other class.

Normalising treats a sample as the same before and after an allowed change. If that merges a
malicious sample with a benign one, no detector can classify both correctly. We call such samples
ambiguous.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable
from hashlib import blake2b
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from unswayed.data.table import Table, merge_columns
from unswayed.results.rules import MergedCounts
from unswayed.threats import Threat
from unswayed.threats.domains import Domains
from unswayed.training.preprocessing import without_columns
from unswayed.util.arrays import BoolArray, index_map
from unswayed.workflows.rule_analysis.values import Hashes, TableValues


class NormalizedTable:
    """A table in which every feature name is replaced by its normal form under a threat.

    Samples are compared by hash. A sample's hash is the sum, modulo 2**64, of the hashes of its
    swap groups and its values, so the effect of a rule on it takes one addition and no new matrix.

    Attributes
    ----------
    table
        The samples, with only their plain 0/1 features.
    values
        Their other features, which are those in `domains`.
    groups
        The normal forms of the table's names and of the threat's, sorted. Each stands for a swap
        group.
    columns
        The position of each group in `groups`.
    X
        A sparse 0/1 matrix of shape (n_samples, n_groups).
    sample_hashes
        The hash of each sample.
    is_ambiguous
        Whether each sample has the same normal form as a sample of the other class.
    """

    def __init__(self, table: Table, threat: Threat, domains: Domains | None = None) -> None:
        self.values = TableValues(table, threat, domains or {})
        self.table = table = without_columns(table, domains or {})
        self.threat = threat
        self.groups = sorted(set(map(threat.normal_form, chain(table.names, threat.listed_names))))
        self.columns = index_map(self.groups)
        self.X = merge_columns(table, threat.normal_form, self.columns)
        self._X_csc = self.X.astype(np.uint64).tocsc()
        self._group_hashes = _column_hashes(len(self.groups))
        self.sample_hashes: Hashes = self._X_csc @ self._group_hashes
        self.sample_hashes += self.values.hashes(self.values.names)
        self.is_ambiguous = self._find_ambiguous(self.sample_hashes)

    def count_present(self, groups: Iterable[str]) -> NDArray[np.intp]:
        """Return how many of `groups` each sample has."""
        rows = self._X_csc[:, self._columns_of(groups)].indices
        return np.bincount(rows, minlength=len(self.table))

    def merged_beyond(self, other: "NormalizedTable") -> MergedCounts:
        """Count the samples that are ambiguous here, but not under the threat of `other`."""
        return self._count_by_class(self.is_ambiguous & ~other.is_ambiguous)

    def merged_by_ignoring(self, groups: Iterable[str], values: Iterable[str] = ()) -> MergedCounts:
        """Count the samples that would become ambiguous without these groups and other features."""
        ignored = self._partial_hashes(groups) + self.values.hashes(values)
        return self._count_newly_ambiguous(self.sample_hashes - ignored)

    def merged_by_rewrite(self, source: frozenset[str], target: frozenset[str]) -> MergedCounts:
        """Count the samples that would become ambiguous if a rewrite were normalised.

        The normal form of a sample that has every group in `source` is then the rewritten sample.
        """
        target_hash = self._group_hashes[self._columns_of(target)].sum()
        rewritten = self.sample_hashes - self._partial_hashes(source | target) + target_hash
        applies = self.count_present(source) == len(source)
        return self._count_newly_ambiguous(np.where(applies, rewritten, self.sample_hashes))

    def merged_by_group(self) -> dict[str, MergedCounts]:
        """Count, for each swap group, the samples that are ambiguous only because of that group.

        These are the samples that would stop being ambiguous if the group's names were kept apart.
        """
        rows_by_hash = defaultdict(list)
        for row in np.flatnonzero(self.is_ambiguous).tolist():
            rows_by_hash[self.sample_hashes[row]].append(row)

        separated = defaultdict[str, Counter[int]](Counter)
        for rows in rows_by_hash.values():
            for (group, _), label_counts in self._labels_by_aliases(rows).items():
                if len(label_counts) == 1:  # only one class uses exactly these aliases
                    separated[group] += label_counts
        return {
            group: MergedCounts(malicious=label_counts[1], benign=label_counts[0])
            for group, label_counts in separated.items()
        }

    def _labels_by_aliases(self, rows: list[int]) -> dict[tuple[str, frozenset[str]], Counter[int]]:
        """Count the labels of `rows`, for each swap group and each set of its names in use."""
        label_counts = defaultdict[tuple[str, frozenset[str]], Counter[int]](Counter)
        for row in rows:
            for group, names in self.threat.by_group(self.table.features(row)).items():
                label_counts[group, frozenset(names)][self.table.y[row]] += 1
        return label_counts

    def _columns_of(self, groups: Iterable[str]) -> list[int]:
        return [self.columns[group] for group in groups]

    def _partial_hashes(self, groups: Iterable[str]) -> Hashes:
        """Return the part of each sample's hash that comes from `groups`."""
        columns = self._columns_of(groups)
        hashes: Hashes = self._X_csc[:, columns] @ self._group_hashes[columns]
        return hashes

    def _find_ambiguous(self, hashes: Hashes) -> BoolArray:
        """Return whether each hash occurs in both classes."""
        y = self.table.y
        return np.isin(hashes, np.intersect1d(hashes[y == 0], hashes[y == 1]))

    def _count_newly_ambiguous(self, hashes: Hashes) -> MergedCounts:
        return self._count_by_class(self._find_ambiguous(hashes) & ~self.is_ambiguous)

    def _count_by_class(self, mask: BoolArray) -> MergedCounts:
        benign, malicious = np.bincount(self.table.y[mask], minlength=2).tolist()
        return MergedCounts(malicious=malicious, benign=benign)


def _column_hashes(n_columns: int) -> Hashes:
    """Return a pseudo-random 64-bit number for each column, the same on every machine."""
    digests = (blake2b(b"%d" % column, digest_size=8).digest() for column in range(n_columns))
    return np.frombuffer(b"".join(digests), "<u8")
