"""Certified lower bounds for a detector on numbers and categories.

The bound is computed for each sample from the trees as they are, so it holds however they were
trained. It has two parts.

1. Changes that use no budget can take each tree to some of its leaves. The sum of the lowest such
   leaf of every tree is a lower bound, which equals the score if the trees are monotone.
2. A lower leaf needs some features to be changed at the cost of a budget. Its loss is shared
   equally between those features, and a feature's cost in a tree is the largest share that it gets.
   Whichever leaves an attack reaches, they lose no more than the costs of the features that it
   changes. So k changes lose at most the k largest costs, each summed over the trees.

The trees with a single split are taken together as one linear model, since there can be tens of
thousands. In that model, a flip costs the weight of its input if it lowers the score.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import compress
from math import inf
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from unswayed.models.conditions import Condition, ValueInputs
from unswayed.models.or_features import OrFeatures
from unswayed.models.plain_flips import possible_flips
from unswayed.models.tree_ensemble import LEAF_GRID, TreeEnsemble
from unswayed.threats import Threat
from unswayed.threats.budgets import budgets_of, with_budgets, without_budgeted_rules
from unswayed.threats.ranges import numeric_ranges
from unswayed.util.arrays import BoolArray, FloatArray, to_dense

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix


class _Flips(NamedTuple):
    """The trees' inputs for some samples, and the inputs that each kind of change can flip."""

    bits: BoolArray
    free: BoolArray
    by_addition: BoolArray
    by_removal: BoolArray


class _Losses(NamedTuple):
    """What an attacker can take from the scores of some samples."""

    lowest_free: FloatArray
    """A lower bound on the score under the changes that use no budget."""
    lowest_unlimited: FloatArray
    """A lower bound on the score if there were no budgets."""
    on_add: FloatArray
    """Of shape (n_samples, n_sources). The cost of each feature that an addition can change."""
    on_remove: FloatArray


class ValueFloor:
    """Bounds the score of trees over plain features, conditions and OR-features, in that order.

    `plain_features` must be normal forms of the threat. The methods take encoded samples, which
    must lie within the domains.
    """

    def __init__(
        self,
        trees: TreeEnsemble,
        plain_features: Sequence[str],
        values: ValueInputs,
        or_features: OrFeatures | None,
        threat: Threat,
    ) -> None:
        from scipy.sparse import csr_matrix, hstack

        self.trees = trees
        self._values = values
        self._or_features = or_features
        self.budgets = budgets_of(threat)
        # A radius also counts the changes that a budget of 0 forbids.
        self.threat = with_budgets(threat, *(max(budget, 1) for budget in self.budgets))
        members = or_features.members if or_features else []
        n_plain = len(plain_features)
        self._conditions = slice(n_plain, n_plain + len(values.conditions))

        singles = [[feature] for feature in plain_features]
        unions = [[plain_features[column] for column in columns] for columns in members]
        # One budgeted change can flip several OR-features, so we treat all their flips as free.
        others = [np.zeros((2, len(values.conditions)), bool), possible_flips(self.threat, unions)]
        unbudgeted = without_budgeted_rules(threat)
        self.free_directions = np.hstack([possible_flips(unbudgeted, singles), *others])
        """Of shape (2, n_inputs). Whether each input can be set, and cleared, without a budget."""
        self.all_directions = np.hstack([possible_flips(self.threat, singles), *others])
        names = values.read_features
        is_category = np.array([values.domains[name].kind == "categorical" for name in names], bool)
        is_changed = np.array([bool(threat.changes_of(name)) for name in names], bool)
        self._is_on_number = ~is_category[values.sources]
        self.free_directions[:, self._conditions] = (is_category & is_changed)[values.sources]

        # One change of a number may flip all of its conditions, so they have one source.
        owners = np.arange(trees.n_features)
        owners[self._conditions] = trees.n_features + values.sources
        distinct, self._source_of_input = np.unique(owners, return_inverse=True)
        self._n_sources = len(distinct)
        condition_sources = self._source_of_input[self._conditions]
        n_unshared = trees.n_features - len(condition_sources)
        self._source_matrix = csr_matrix(
            (
                np.ones(len(condition_sources)),
                condition_sources - n_unshared,
                np.arange(len(condition_sources) + 1),
            ),
            shape=(len(condition_sources), self._n_sources - n_unshared),
        )
        """Has a row for each condition, with a 1 for its source among those of conditions."""

        deep_trees = [trees.trees[index] for index in trees.deep_trees.tolist()]
        self._deep = TreeEnsemble(deep_trees, trees.n_features)
        # Column i stands for "input i is 1", and column n_inputs + i for "input i is 0".
        self._requirements = hstack(self._deep.leaf_requirements, format="csr")

    def conditions_on_numbers(self) -> dict[int, Condition]:
        """Return the conditions that are not on a categorical feature, by their input's number."""
        numbered = enumerate(self._values.conditions, self._conditions.start)
        return dict(compress(numbered, self._is_on_number))

    def lowest_scores(self, X: csr_matrix, is_unknown: BoolArray | None = None) -> FloatArray:
        """Return a lower bound on the raw score of everything that each sample can become.

        `is_unknown` has a row for each sample, and a column for each plain feature and then each of
        the `read_features`. The bound holds whatever values the features that it marks start from.
        """
        max_additions, max_removals = self.budgets

        def lowest(losses: _Losses) -> FloatArray:
            decrease = np.minimum(
                _sum_of_largest(losses.on_add, max_additions)
                + _sum_of_largest(losses.on_remove, max_removals),
                _sum_of_largest(np.maximum(losses.on_add, losses.on_remove), sum(self.budgets)),
            )
            return np.maximum(losses.lowest_free - decrease, losses.lowest_unlimited)

        return self._for_each_batch(X, lowest, is_unknown)

    def radii(self, X: csr_matrix, threshold: float) -> FloatArray:
        """Return how many additions and removals leave each score above the threshold.

        All changes that use no budget may come on top. The radius is inf if there is no limit.
        """

        def radius(losses: _Losses) -> FloatArray:
            decreases = _descending(np.maximum(losses.on_add, losses.on_remove)).cumsum(axis=1)
            is_withstood = losses.lowest_free[:, None] - decreases > threshold
            return np.where(losses.lowest_unlimited > threshold, inf, is_withstood.sum(axis=1))

        return self._for_each_batch(X, radius)

    def _for_each_batch(
        self,
        X: csr_matrix,
        summarize: Callable[[_Losses], FloatArray],
        is_unknown: BoolArray | None = None,
    ) -> FloatArray:
        results = [np.empty(0)]
        for batch in self.trees.batches(X.shape[0]):
            flips = self._flips(X[batch])
            if is_unknown is not None:
                unknown_inputs = self._unknown_inputs(flips.bits, is_unknown[batch])
                flips = flips._replace(free=flips.free | unknown_inputs)
            results.append(summarize(self._losses(flips)))
        return np.concatenate(results)

    def _unknown_inputs(self, bits: BoolArray, is_unknown: BoolArray) -> BoolArray:
        """Mark the trees' inputs that the known features do not decide."""
        plain, read = np.hsplit(is_unknown, [self._conditions.start])
        unknown = np.hstack([plain, read[:, self._values.sources]])
        if not self._or_features:
            return unknown
        counts = self._or_features.counts
        is_known_to_be_set = counts(bits[:, : self._conditions.stop] & ~unknown) > 0
        return np.hstack([unknown, (counts(unknown) > 0) & ~is_known_to_be_set])

    def _flips(self, X: csr_matrix) -> _Flips:
        values = self._values
        read_values = values.read_values(X)
        answers = values.answers(read_values)
        bits = np.hstack([to_dense(X[:, : self._conditions.start]), answers])
        if self._or_features:
            bits = self._or_features.append_dense_columns(bits)
        can_set, can_clear = self.all_directions
        flips = _Flips(
            bits=bits,
            free=np.where(bits, self.free_directions[1], self.free_directions[0]),
            by_addition=~bits & can_set,
            by_removal=bits & can_clear,
        )
        ranges = numeric_ranges(self.threat, values.read_features, read_values)
        for mask, moved in (
            (flips.free, ranges.free),
            (flips.by_addition, ranges.by_addition),
            (flips.by_removal, ranges.by_removal),
        ):
            mask[:, self._conditions] |= values.can_flip(answers, moved) & self._is_on_number
        return flips

    def _losses(self, flips: _Flips) -> _Losses:
        weights, offset = self.trees.stumps_as_linear_model
        flip_losses = np.where(flips.bits, np.maximum(weights, 0), np.maximum(-weights, 0))
        linear_free = flips.bits @ weights + offset - flip_losses.sum(axis=1, where=flips.free)

        is_blocked = _unmet(flips.bits, flips.free)
        lowest_free = self._lowest_of_each_tree(self._reachable_values(is_blocked))
        totals = lowest_free.sum(axis=0) + linear_free
        is_budgeted = (flips.by_addition | flips.by_removal) & ~flips.free
        if not is_budgeted.any():
            no_costs = np.zeros((len(totals), 0))
            return _Losses(totals, totals, no_costs, no_costs)
        leaf_values = self._reachable_values(_unmet(flips.bits, flips.free | is_budgeted))
        costs = self._costs(lowest_free[self._deep.tree_of_leaf] - leaf_values, is_blocked)
        flip_losses *= is_budgeted
        costs += self._sum_by_source(flip_losses)
        linear_unlimited = linear_free - flip_losses.sum(axis=1)
        return _Losses(
            lowest_free=totals,
            lowest_unlimited=self._lowest_of_each_tree(leaf_values).sum(axis=0) + linear_unlimited,
            on_add=costs * (self._sum_by_source(flips.by_addition & is_budgeted) > 0),
            on_remove=costs * (self._sum_by_source(flips.by_removal & is_budgeted) > 0),
        )

    def _reachable_values(self, is_unmet: BoolArray) -> FloatArray:
        """Return each leaf's value for each sample, or inf if the sample cannot reach the leaf."""
        n_unmet = self._requirements @ np.ascontiguousarray(is_unmet.T, np.float32)
        return np.where(n_unmet == 0, self._deep.values[:, None], inf)

    def _lowest_of_each_tree(self, leaf_values: FloatArray) -> FloatArray:
        return np.minimum.reduceat(leaf_values, self._deep.first_leaf)

    def _costs(self, losses: FloatArray, is_blocked: BoolArray) -> FloatArray:
        """Share the losses, of shape (n_leaves, n_samples), between the sources that they need."""
        n_samples, n_sources = len(is_blocked), self._n_sources
        leaves, samples = np.nonzero(losses > 0)
        paths = self._requirements[leaves].tocoo()
        is_needed = is_blocked[samples[paths.row], paths.col]
        sources = self._source_of_input[paths.col[is_needed] % self.trees.n_features]
        needs = np.unique(paths.row[is_needed].astype(np.int64) * n_sources + sources)
        entries, sources = np.divmod(needs, n_sources)
        leaves, samples = leaves[entries], samples[entries]
        # The shares are rounded up to the leaves' grid, so that their sums are exact too.
        shares = np.ceil(losses[leaves, samples] / LEAF_GRID / np.bincount(entries)[entries])

        n_cells = n_samples * n_sources
        keys = self._deep.tree_of_leaf[leaves] * n_cells + samples * n_sources + sources
        distinct_keys, positions = np.unique(keys, return_inverse=True)
        largest = np.zeros(len(distinct_keys))
        np.maximum.at(largest, positions, shares)
        costs = np.bincount(distinct_keys % n_cells, largest * LEAF_GRID, n_cells)
        return costs.reshape(n_samples, n_sources).astype(np.float64, copy=False)

    def _sum_by_source(self, by_input: FloatArray | BoolArray) -> FloatArray:
        """Add up the columns of each source. Those of the conditions come after all the others."""
        start, stop = self._conditions.start, self._conditions.stop
        shared = by_input[:, start:stop] @ self._source_matrix
        return np.hstack([by_input[:, :start], by_input[:, stop:], shared])


def _unmet(bits: BoolArray, can_flip: BoolArray) -> BoolArray:
    """Mark the inputs that cannot be 1, followed by those that cannot be 0."""
    return np.hstack([~bits & ~can_flip, bits & ~can_flip])


def _descending(costs: FloatArray) -> FloatArray:
    """Sort each row, and drop the columns that are 0 in every row."""
    return -np.sort(-costs.compress(costs.any(axis=0), axis=1), axis=1)


def _sum_of_largest(costs: FloatArray, count: float) -> FloatArray:
    if count < costs.shape[1]:
        costs = -np.partition(-costs, int(count), axis=1)[:, : int(count)]
    totals: FloatArray = costs.sum(axis=1)
    return totals
