"""Lower bounds for a non-monotone model under an L0 budget.

For each feature we compute the largest score decrease that flipping it can cause on any input.
Several flips together therefore lower the score by at most the sum of their decreases. With at
most k flips, the score falls by at most the sum of the k largest decreases that apply to the
sample. The bound is exact for linear models and conservative for trees.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from unswayed.models.tree_ensemble import TreeEnsemble
from unswayed.threats import Threat
from unswayed.threats.budgets import budgets_of, with_budgets
from unswayed.threats.many_names import can_add_each, can_remove_each
from unswayed.util.arrays import BoolArray, FloatArray, IndexArray
from unswayed.util.binary_rows import BinaryMatrix, renumber_columns, row_of_entries


@dataclass(frozen=True)
class BudgetSensitivity:
    """The most that adding each feature, and removing each feature, can lower a model's score.

    An instance is false if no change lowers the score, which means that the model is monotone.
    """

    on_add: FloatArray
    """Of shape (n_features,). It is 0 for a feature that the threat does not let anyone add."""
    on_remove: FloatArray
    """The same for removals."""
    budgets: tuple[float, float]
    """The numbers of additions and of removals that are allowed. Either may be inf."""

    @classmethod
    def from_trees(
        cls, trees: TreeEnsemble, features: Sequence[str], threat: Threat
    ) -> "BudgetSensitivity":
        """Compute the sensitivity of trees to the threat's `add` and `remove` rules.

        Only those two rules are covered. `verifiers.monotone.check_certificate` checks that no
        other allowed change lowers the score.
        """
        unlimited = with_budgets(threat, np.inf, np.inf)
        is_allowed = [can_add_each(unlimited, features), can_remove_each(unlimited, features)]
        # Any columns after those of `features` are OR-features.
        decreases = np.where(is_allowed, np.array(trees.max_decrease)[:, : len(features)], 0.0)
        # Round up to a grid on which every sum of decreases is exact in float64. If their total is
        # under 2^20, the rounding of the trees' leaves has already put them on that grid.
        grid = 8 * np.spacing(np.sum(decreases) + 1)
        on_add, on_remove = np.ceil(np.divide(decreases, grid)) * grid
        return cls(on_add=on_add, on_remove=on_remove, budgets=budgets_of(threat))

    def __bool__(self) -> bool:
        return bool(self.on_add.any() or self.on_remove.any())

    def worst_case_decrease(self, X: BinaryMatrix) -> FloatArray:
        """Return the most that changes within the budgets can lower each sample's score."""
        max_additions, max_removals = self.budgets
        additions = self._additions.longest_prefix(X, lambda count, _: count <= max_additions)
        removals = self._removals.longest_prefix(X, lambda count, _: count <= max_removals)
        return additions.decrease + removals.decrease

    def radius(self, X: BinaryMatrix, scores: FloatArray, threshold: float) -> FloatArray:
        """Return how many changes of either kind leave each score above the threshold.

        The budgets play no part in this. The radius is inf if all the changes together are too few.
        """
        withstood = self._changes.longest_prefix(
            X, lambda _, decrease: scores - decrease > threshold
        )
        return np.where(withstood.is_complete, np.inf, withstood.n_changes)

    @cached_property
    def _additions(self) -> "_RankedChanges":
        return _RankedChanges(on_add=self.on_add, on_remove=np.zeros_like(self.on_remove))

    @cached_property
    def _removals(self) -> "_RankedChanges":
        return _RankedChanges(on_add=np.zeros_like(self.on_add), on_remove=self.on_remove)

    @cached_property
    def _changes(self) -> "_RankedChanges":
        return _RankedChanges(on_add=self.on_add, on_remove=self.on_remove)


class _Prefix(NamedTuple):
    """For each sample, the changes that apply to it among the first few of a ranking."""

    n_changes: IndexArray
    decrease: FloatArray
    """The sum of those changes' decreases."""
    is_complete: BoolArray
    """Whether the prefix is the whole ranking."""


class _RankedChanges:
    """The additions and removals that can lower the score, with the largest decrease first.

    An addition applies to a sample that lacks the feature, and a removal to one that has it.
    """

    def __init__(self, on_add: FloatArray, on_remove: FloatArray) -> None:
        decreases = np.concatenate([on_add, on_remove])
        harmful = np.flatnonzero(decreases)
        ranking = harmful[np.argsort(-decreases[harmful], kind="stable")]
        self._n_ranked = len(ranking)
        ranks = np.full(len(decreases), -1, np.int32)
        ranks[ranking] = np.arange(len(ranking))
        addition_ranks, removal_ranks = np.split(ranks, 2)
        # Decreases are added up as whole multiples of a unit, so that running totals are exact.
        # Those of `BudgetSensitivity.from_trees` are such multiples already.
        self._unit = np.spacing(decreases.sum() + 1)
        self._units = np.ceil(decreases[ranking] / self._unit).astype(np.int64)

        # Every addition applies to a sample without features. Having a feature rules out its
        # addition, and makes its removal possible.
        is_addition = ranking < len(on_add)
        self._counts_if_empty = _running_totals(is_addition)
        self._units_if_empty = _running_totals(np.where(is_addition, self._units, 0))
        self._signed_ranks = [
            (sign, ranks)
            for sign, ranks in ((-1, addition_ranks), (1, removal_ranks))
            if (ranks >= 0).any()
        ]

    def longest_prefix(
        self, X: BinaryMatrix, is_acceptable: Callable[[IndexArray, FloatArray], BoolArray]
    ) -> _Prefix:
        """Find each sample's longest prefix for which `is_acceptable(n_changes, decrease)` holds.

        This is a binary search for all the samples at once, so the test must not turn true again
        once it has failed. X stays sparse: we compute the totals for a sample without features, and
        correct them for each feature that a sample has.
        """
        n_samples, n_ranked = X.shape[0], self._n_ranked
        row_keys = np.arange(n_samples) * n_ranked
        corrections = []
        for sign, ranks in self._signed_ranks:
            present = renumber_columns(X, ranks, n_ranked)
            keys = row_of_entries(present.indptr) * n_ranked + present.indices
            running_units = _running_totals(self._units.take(present.indices))
            corrections.append((sign, present.indptr[:-1], keys, running_units))

        def totals(lengths: IndexArray) -> tuple[IndexArray, FloatArray]:
            counts, units = self._counts_if_empty[lengths], self._units_if_empty[lengths]
            for sign, starts, keys, running_units in corrections:
                ends = keys.searchsorted(row_keys + lengths)
                counts += sign * (ends - starts)
                units += sign * (running_units[ends] - running_units[starts])
            return counts, units * self._unit

        lengths = np.zeros(n_samples, np.intp)
        for bit in reversed(range(n_ranked.bit_length())):
            longer = np.minimum(lengths + (1 << bit), n_ranked)
            lengths = np.where(is_acceptable(*totals(longer)), longer, lengths)
        n_changes, decrease = totals(lengths)
        return _Prefix(n_changes=n_changes, decrease=decrease, is_complete=lengths == n_ranked)


def _running_totals(numbers: NDArray[np.int64] | BoolArray) -> NDArray[np.int64]:
    """Return the sum of each prefix. A sum may wrap around, which a difference of two undoes."""
    totals = np.zeros(len(numbers) + 1, np.int64)
    np.cumsum(numbers, out=totals[1:])
    return totals
