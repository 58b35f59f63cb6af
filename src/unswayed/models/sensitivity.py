"""Lower bounds for a non-monotone model under an L0 budget.

For each feature we compute the largest score decrease that flipping it can cause on any input.
Several flips together therefore lower the score by at most the sum of their decreases. With at
most k flips, the score falls by at most the sum of the k largest decreases that apply to the
sample. The bound is exact for linear models and conservative for trees.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_matrix

from unswayed.models.tree_ensemble import TreeEnsemble
from unswayed.threats import Threat
from unswayed.threats.budgets import budgets_of, with_budgets
from unswayed.util.arrays import BoolArray, FloatArray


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
        any_addition, any_removal = trees.max_decrease
        decreases = [
            _keep_allowed(any_addition, features, unlimited.can_add),
            _keep_allowed(any_removal, features, unlimited.can_remove),
        ]
        # Round up to a grid on which every sum of decreases is exact in float64. If their total is
        # under 2^20, the rounding of the trees' leaves has already put them on that grid.
        grid = 8 * np.spacing(np.sum(decreases) + 1)
        on_add, on_remove = np.ceil(np.divide(decreases, grid)) * grid
        return cls(on_add=on_add, on_remove=on_remove, budgets=budgets_of(threat))

    def __bool__(self) -> bool:
        return bool(self.on_add.any() or self.on_remove.any())

    def worst_case_decrease(self, X: csr_matrix) -> FloatArray:
        """Return the most that changes within the budgets can lower each sample's score."""
        max_additions, max_removals = self.budgets
        zeros = np.zeros_like(self.on_add)
        additions = _RankedChanges(on_add=self.on_add, on_remove=zeros).longest_prefix(
            X, lambda count, _: count <= max_additions
        )
        removals = _RankedChanges(on_add=zeros, on_remove=self.on_remove).longest_prefix(
            X, lambda count, _: count <= max_removals
        )
        return additions.decrease + removals.decrease

    def radius(self, X: csr_matrix, scores: FloatArray, threshold: float) -> FloatArray:
        """Return how many changes of either kind leave each score above the threshold.

        The budgets play no part in this. The radius is inf if all the changes together are too few.
        """
        changes = _RankedChanges(on_add=self.on_add, on_remove=self.on_remove)
        withstood = changes.longest_prefix(X, lambda _, decrease: scores - decrease > threshold)
        return np.where(withstood.is_complete, np.inf, withstood.n_changes)


def _keep_allowed(
    decreases: FloatArray, features: Sequence[str], is_allowed: Callable[[str], bool]
) -> FloatArray:
    """Return the decreases of the ordinary features, with 0 where the change is not allowed."""
    kept = decreases[: len(features)].copy()  # Any further columns are OR-features.
    harmful = np.flatnonzero(kept).tolist()
    kept[[column for column in harmful if not is_allowed(features[column])]] = 0
    return kept


class _Prefix(NamedTuple):
    """For each sample, the changes that apply to it among the first few of a ranking."""

    n_changes: FloatArray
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
        ranking = np.argsort(-decreases, kind="stable")[: np.count_nonzero(decreases)]
        self._features = ranking % max(len(on_add), 1)
        self._decreases = decreases[ranking]
        self._is_addition = ranking < len(on_add)

    def longest_prefix(
        self, X: csr_matrix, is_acceptable: Callable[[FloatArray, FloatArray], BoolArray]
    ) -> _Prefix:
        """Find each sample's longest prefix for which `is_acceptable(n_changes, decrease)` holds.

        This is a binary search for all the samples at once, so the test must not turn true again
        once it has failed. X stays sparse: we compute the totals for a sample without features, to
        which every addition applies, and correct them for each feature that a sample has.
        """
        n_samples = X.shape[0]
        n_ranked = len(self._decreases)
        counts_if_empty = np.cumsum([0, *self._is_addition.astype(np.float64)])
        decreases_if_empty = np.cumsum([0, *np.where(self._is_addition, self._decreases, 0.0)])
        # Having a feature rules out its addition, and makes its removal possible.
        present = X[:, self._features].tocoo()
        count_corrections = np.where(self._is_addition, -1.0, 1.0)[present.col]
        decrease_corrections = count_corrections * self._decreases[present.col]

        def totals(lengths: NDArray[np.intp]) -> tuple[FloatArray, FloatArray]:
            in_prefix = present.col < lengths[present.row]
            counts = np.bincount(present.row, count_corrections * in_prefix, n_samples)
            decreases = np.bincount(present.row, decrease_corrections * in_prefix, n_samples)
            return counts_if_empty[lengths] + counts, decreases_if_empty[lengths] + decreases

        lengths = np.zeros(n_samples, np.intp)
        for bit in reversed(range(n_ranked.bit_length())):
            longer = np.minimum(lengths + (1 << bit), n_ranked)
            lengths = np.where(is_acceptable(*totals(longer)), longer, lengths)
        n_changes, decrease = totals(lengths)
        return _Prefix(n_changes=n_changes, decrease=decrease, is_complete=lengths == n_ranked)
