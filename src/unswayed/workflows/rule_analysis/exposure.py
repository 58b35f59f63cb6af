"""The search for exposed samples: malicious ones that an attacker can make equal to a benign one.

No detector can certify an exposed sample without also flagging that benign sample, so exposure
limits what any training can achieve. Every pair of a malicious and a benign sample is decided, so
sets of samples and of features are stored as bitsets, and equal samples are handled once.
"""

from collections.abc import Iterable, Iterator
from functools import cache
from math import ceil, inf

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_matrix

from unswayed.results.rules import ExposedSample, ExposureCause
from unswayed.threats.many_names import is_free_to_remove_each
from unswayed.threats.rewriting import Rewriter
from unswayed.threats.rules import Rule
from unswayed.util.arrays import BoolArray
from unswayed.util.progress import progress_bar
from unswayed.workflows.rule_analysis.merging import NormalizedTable
from unswayed.workflows.rule_analysis.values import ChangeCounts

# How many outcomes of rewrites are followed from one sample.
MAX_REWRITE_STATES = 64
_MAX_CAUSES = 10
_BITS_PER_WORD = 64

Indices = NDArray[np.intp]
Bitset = NDArray[np.uint64]


class Exposure:
    """The record of which malicious samples can reach which benign samples under a threat.

    Within this class, a source is a distinct malicious normal form, and a target is a distinct
    benign one.

    Attributes
    ----------
    n_exposed
        How many malicious samples can reach a benign one.
    is_complete
        False if some sample had too many outcomes of rewrites to follow. More samples may then be
        exposed.
    """

    def __init__(self, normalized: NormalizedTable) -> None:
        self._normalized = normalized
        self._malicious_rows = np.flatnonzero(normalized.table.y == 1)
        benign_rows = np.flatnonzero(normalized.table.y == 0)

        sources = np.unique_all(normalized.sample_hashes[self._malicious_rows])
        source_rows = self._malicious_rows[sources.indices]
        self._source_of_sample = sources.inverse_indices
        self._samples_per_source = sources.counts

        targets = np.unique_all(normalized.sample_hashes[benign_rows])
        self._target_rows = benign_rows[targets.indices]
        self._samples_per_target = targets.counts

        index = _TargetIndex(normalized, self._target_rows)
        n_sources = len(source_rows)
        n_targets = len(self._target_rows)
        # Row i is the bitset of the targets that source i can reach.
        self._reachable = np.zeros((n_sources, _n_words(n_targets)), np.uint64)
        with progress_bar("Looking for exposed samples", "samples", n_sources) as advance:
            for source, columns in enumerate(_indices_by_row(normalized.X[source_rows])):
                reachable = index.reachable_from(source_rows[source], columns)
                self._reachable[source] = _to_bitset(reachable, n_targets)
                advance(1)
        self.is_complete = index.is_complete
        self.n_exposed = int(self._samples_per_source @ self._reachable.any(axis=1))

    def exposed_samples(self) -> Iterator[ExposedSample]:
        """Yield each exposed sample, with the first benign sample that it can reach."""
        ids = self._normalized.table.ids
        for row, source in zip(self._malicious_rows, self._source_of_sample, strict=True):
            targets = _to_indices(self._reachable[source])
            if len(targets):
                yield ExposedSample(
                    id=ids[row],
                    reaches=ids[self._target_rows[targets].min()],
                    benign_rows=int(self._samples_per_target[targets].sum()),
                )

    def causes(self) -> Iterator[ExposureCause]:
        """Yield the benign samples that explain most of the exposure.

        This is a greedy set cover: each one is reached by the most exposed samples that reach
        none of those before it. A tie goes to the earlier row.
        """
        n_sources = len(self._samples_per_source)
        n_targets = len(self._target_rows)
        total_counts = self._count_reaching(np.arange(n_sources))
        uncovered_counts = total_counts.copy()
        is_uncovered = np.ones(n_sources, bool)
        for _ in range(_MAX_CAUSES):
            target = np.lexsort((self._target_rows, -uncovered_counts))[0]
            if not uncovered_counts[target]:
                return
            row = self._target_rows[target]
            yield ExposureCause(
                id=self._normalized.table.ids[row],
                features=self._normalized.X[row].nnz,
                reached_by=int(total_counts[target]),
                more=int(uncovered_counts[target]),
            )
            reaches_target = (self._reachable & _to_bitset([target], n_targets)).any(axis=1)
            uncovered_counts -= self._count_reaching(np.flatnonzero(is_uncovered & reaches_target))
            is_uncovered &= ~reaches_target

    def _count_reaching(self, sources: Indices) -> Indices:
        """Return, for each target, how many of the samples in `sources` can reach it."""
        counts = np.zeros(len(self._target_rows), np.intp)
        for source in sources:
            counts[_to_indices(self._reachable[source])] += self._samples_per_source[source]
        return counts


class _TargetIndex:
    """An index of benign samples, for finding those that an attacker can reach from a sample.

    `target_rows` are the benign samples' rows in `normalized`. Swaps need no handling,
    because they do not change a normal form.
    """

    def __init__(self, normalized: NormalizedTable, target_rows: Indices) -> None:
        self._normalized = normalized
        self._target_rows = target_rows
        targets = normalized.X[target_rows]
        threat = normalized.threat
        n_targets, self._n_features = targets.shape
        self._features_of_target = _rows_as_bitsets(targets)
        self._targets_with_feature = _rows_as_bitsets(targets.T.tocsr())
        self._all_targets = _to_bitset(range(n_targets), n_targets)
        self._target_sizes = targets.getnnz(axis=1)

        self._max_additions = _max_changes(threat.add)
        self._max_removals = _max_changes(threat.remove)
        is_addable = self._column_mask(filter(threat.can_add, normalized.groups))
        self._is_removable = self._column_mask(filter(threat.can_remove, normalized.groups))
        self._is_signer = np.array(is_free_to_remove_each(threat, normalized.groups), bool)
        self._signers = _to_bitset(np.flatnonzero(self._is_signer), self._n_features)
        self._not_addable = _to_bitset(np.flatnonzero(~is_addable), self._n_features)
        self._not_removable = _to_bitset(np.flatnonzero(~self._is_removable), self._n_features)

        self._rewriter = Rewriter(threat, normalized.table.names)
        self._is_in_a_rewrite = self._column_mask(self._rewriter.touched_groups)
        self._rewrite_outcomes = cache(self._find_rewrite_outcomes)
        self.is_complete = True

    def reachable_from(self, row: int, columns: Indices) -> Indices:
        """Return the targets that a row, which has these columns, can reach, perhaps with repeats.

        Any sequence of changes can be reordered so that the rewrites come first. So we list the
        outcomes of the rewrites, and try additions and removals from each of them.
        """
        unaffected = columns[~self._is_in_a_rewrite[columns]]
        # A target must have every feature that the attacker can neither remove nor rewrite.
        permanent = unaffected[~self._is_removable[unaffected]]
        has_permanent = np.bitwise_and.reduce(self._targets_with_feature[permanent])
        candidates = _to_indices(has_permanent & self._all_targets)
        values = self._normalized.values
        has_same_fixed = (
            values.fixed_hashes[self._target_rows[candidates]] == values.fixed_hashes[row]
        )
        candidates = np.extract(has_same_fixed, candidates)
        if not len(candidates):
            return candidates

        changes = values.count_changes(row, self._target_rows[candidates])
        affected = tuple(columns[self._is_in_a_rewrite[columns]])
        reachable = [
            self._reachable_without_rewrites(
                np.append(unaffected, outcome), n_added, candidates, changes
            )
            for outcome, n_added in self._rewrite_outcomes(affected)
        ]
        return np.concatenate(reachable)

    def _reachable_without_rewrites(
        self, columns: Indices, n_already_added: int, candidates: Indices, changes: ChangeCounts
    ) -> Indices:
        """Return the candidates that allowed additions and removals can reach within budget.

        `changes` counts the changes of value that lead to each candidate, which share the budgets.
        """
        max_additions = self._max_additions - n_already_added
        # The difference in size rules out many candidates before any bits are compared.
        growth = self._target_sizes[candidates] - len(columns)
        n_signers = int(self._is_signer[columns].sum())
        is_near = (growth <= max_additions) & (-growth <= self._max_removals + n_signers)
        kept = np.flatnonzero(is_near & (changes.forbidden == 0))
        candidates = candidates[kept]

        sample = _to_bitset(columns, self._n_features)
        targets = self._features_of_target[candidates]
        cannot_flip = (sample & self._not_removable) | (~sample & self._not_addable)
        is_forbidden = ((targets ^ sample) & cannot_flip).any(axis=1)
        n_removed = np.bitwise_count(sample & ~targets).sum(axis=1, dtype=np.intp)
        n_added = self._target_sizes[candidates] - len(columns) + n_removed
        n_removed -= np.bitwise_count(sample & ~targets & self._signers).sum(axis=1, dtype=np.intp)
        n_added += changes.additions[kept]
        n_removed += changes.removals[kept]
        is_within_budget = (n_added <= max_additions) & (n_removed <= self._max_removals)
        n_changes = n_added + n_removed + changes.either[kept]
        is_within_budget &= n_changes <= max_additions + self._max_removals
        reachable: Indices = candidates[is_within_budget & ~is_forbidden]
        return reachable

    def _find_rewrite_outcomes(self, columns: tuple[int, ...]) -> list[tuple[Indices, int]]:
        """Return each set of columns that rewrites lead to, with the additions that it took.

        The first outcome is `columns` itself.
        """
        groups = (self._normalized.groups[column] for column in columns)
        states = self._rewriter.states(groups, MAX_REWRITE_STATES)
        self.is_complete &= states.is_complete
        normal_form = self._normalized.threat.normal_form
        return [
            (np.flatnonzero(self._column_mask(map(normal_form, state.names))), state.spent)
            for state in states.found
        ]

    def _column_mask(self, groups: Iterable[str]) -> BoolArray:
        mask = np.zeros(self._n_features, bool)
        mask[[self._normalized.columns[group] for group in groups]] = True
        return mask


def _max_changes(rule: Rule | None) -> float:
    """Return how many changes a rule allows: 0 without a rule, and infinity without a budget."""
    if rule is None:
        return 0
    return inf if rule.budget is None else rule.budget


def _indices_by_row(X: csr_matrix) -> list[Indices]:
    """Return the non-zero columns of each row."""
    return np.split(X.indices, X.indptr[1:-1])


def _rows_as_bitsets(X: csr_matrix) -> Bitset:
    """Convert a 0/1 matrix to an array of shape (n_rows, n_words)."""
    n_columns = X.shape[1]
    return np.array([_to_bitset(columns, n_columns) for columns in _indices_by_row(X)])


def _n_words(n_bits: int) -> int:
    return ceil(n_bits / _BITS_PER_WORD)


def _to_bitset(indices: Indices | Iterable[int], n_bits: int) -> Bitset:
    bits = np.zeros(_BITS_PER_WORD * _n_words(n_bits), bool)
    bits[np.asarray(indices, np.intp)] = True
    return np.packbits(bits).view(np.uint64)


def _to_indices(bitset: Bitset) -> Indices:
    return np.flatnonzero(np.unpackbits(bitset.view(np.uint8)).view(bool))
