"""Malicious rows that can reach a benign row. No detector certifies one without a false alarm."""

from collections.abc import Iterable, Iterator
from functools import cache
from math import inf

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_matrix

from unswayed.results.rules import Cause, Exposed
from unswayed.threats.rewriting import Rewriter
from unswayed.util.arrays import BoolArray
from unswayed.util.progress import progress
from unswayed.workflows.rule_analysis.merging import Forms

MAX_REWRITE_STATES = 64
_MOST_CAUSES = 10

Numbers = NDArray[np.intp]
Words = NDArray[np.uint64]


class Reach:
    """Which distinct malicious rows reach which distinct benign ones."""

    def __init__(self, forms: Forms) -> None:
        self._forms = forms
        self._malicious, self._benign = (np.flatnonzero(forms.table.y == y) for y in (1, 0))
        _, first, self._start_of, self._starts = np.unique_all(forms.keys[self._malicious])
        _, ends, _, self._ends = np.unique_all(forms.keys[self._benign])
        self._benign = self._benign[ends]
        targets = _Targets(forms, forms.X[self._benign])
        self._reached = np.zeros((len(first), _words(len(ends))), np.uint64)
        with progress("Looking for benign rows within reach", "rows", len(first)) as advance:
            for start, columns in enumerate(_rows(forms.X[self._malicious[first]])):
                self._reached[start] = _packed(targets.reached_from(columns), len(ends))
                advance(1)
        self.is_complete = targets.is_complete
        self.count = int(self._starts @ self._reached.any(axis=1))

    def exposed(self) -> Iterator[Exposed]:
        ids = self._forms.table.ids
        for row, start in zip(self._malicious, self._start_of, strict=True):
            if len(ends := _unpacked(self._reached[start])):
                yield Exposed(ids[row], ids[self._benign[ends].min()], int(self._ends[ends].sum()))

    def causes(self) -> Iterator[Cause]:
        """Greedily, the benign rows that most of the exposed rows reach."""
        totals = self._reached_by(np.arange(len(self._starts)))
        left, is_open = totals.copy(), np.ones(len(self._starts), bool)
        for _ in range(_MOST_CAUSES):
            end = np.lexsort((self._benign, -left))[0]
            if not left[end]:
                return
            row = self._benign[end]
            size = self._forms.X[row].nnz
            yield Cause(self._forms.table.ids[row], size, int(totals[end]), int(left[end]))
            covered = is_open & (self._reached & _packed([end], len(left))).any(axis=1)
            left -= self._reached_by(np.flatnonzero(covered))
            is_open &= ~covered

    def _reached_by(self, starts: Numbers) -> Numbers:
        counts = np.zeros(len(self._ends), np.intp)
        for start in starts:
            counts[_unpacked(self._reached[start])] += self._starts[start]
        return counts


class _Targets:
    """Benign rows as bits, by row and by column."""

    def __init__(self, forms: Forms, Z: csr_matrix) -> None:
        self._forms, threat = forms, forms.threat
        height, self._width = Z.shape
        self._rows = np.array([_packed(row, self._width) for row in _rows(Z)])
        self._holders = np.array([_packed(rows, height) for rows in _rows(Z.T.tocsr())])
        self._everyone, self._sizes = _packed(range(height), height), Z.getnnz(axis=1)
        self._most_added, self._most_removed = (
            0 if rule is None else inf if rule.budget is None else rule.budget
            for rule in (threat.add, threat.remove)
        )
        self._is_removable = self._flags(filter(threat.can_remove, forms.groups))
        self._unaddable, self._unremovable = (
            _packed(np.flatnonzero(~flags), self._width)
            for flags in (self._flags(filter(threat.can_add, forms.groups)), self._is_removable)
        )
        self._rewriter = Rewriter(threat, forms.table.names)
        self._is_rewritten = self._flags(self._rewriter.touched)
        self._bases = cache(self._find_bases)
        self.is_complete = True

    def reached_from(self, columns: Numbers) -> Numbers:
        rest = columns[~self._is_rewritten[columns]]
        kept = self._holders[rest[~self._is_removable[rest]]]
        candidates = _unpacked(np.bitwise_and.reduce(kept) & self._everyone)
        found = [candidates[:0]]
        touched = tuple(columns[self._is_rewritten[columns]])
        for base, spent in self._bases(touched) if len(candidates) else ():
            found.append(self._by_plain_moves(np.append(rest, base), spent, candidates))
        return np.concatenate(found)

    def _by_plain_moves(self, columns: Numbers, spent: int, candidates: Numbers) -> Numbers:
        most_added = self._most_added - spent
        growth = self._sizes[candidates] - len(columns)
        near = candidates[(growth <= most_added) & (-growth <= self._most_removed)]
        x, Z = _packed(columns, self._width), self._rows[near]
        is_forbidden = ((Z ^ x) & (x & self._unremovable | ~x & self._unaddable)).any(axis=1)
        removed = np.bitwise_count(x & ~Z).sum(axis=1, dtype=np.intp)
        added = self._sizes[near] - len(columns) + removed
        is_affordable = (added <= most_added) & (removed <= self._most_removed)
        reached: Numbers = near[is_affordable & ~is_forbidden]
        return reached

    def _find_bases(self, columns: tuple[int, ...]) -> list[tuple[Numbers, int]]:
        forms = self._forms
        _, bases, is_complete = self._rewriter.states(
            (forms.groups[c] for c in columns), MAX_REWRITE_STATES
        )
        self.is_complete &= is_complete
        return [
            (np.flatnonzero(self._flags(map(forms.threat.normal_form, base.names))), base.spent)
            for base in bases
        ]

    def _flags(self, groups: Iterable[str]) -> BoolArray:
        flags = np.zeros(self._width, bool)
        flags[[self._forms.columns[group] for group in groups]] = True
        return flags


def _rows(X: csr_matrix) -> list[Numbers]:
    return np.split(X.indices, X.indptr[1:-1])


def _words(bits: int) -> int:
    return -(-bits // 64)


def _packed(places: Numbers | Iterable[int], size: int) -> Words:
    bits = np.zeros(64 * _words(size), bool)
    bits[np.asarray(places, np.intp)] = True
    return np.packbits(bits).view(np.uint64)


def _unpacked(words: Words) -> Numbers:
    return np.flatnonzero(np.unpackbits(words.view(np.uint8)).view(bool))
