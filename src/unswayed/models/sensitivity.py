"""What a few changes can take from a core that leans on features which an attacker may move.

Each move has a worst drop, which holds wherever it is made. Any changes together therefore cost
at most the sum of their drops, and k changes at most the k greatest. For a sum of single weights
that is exact.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_matrix

from unswayed.models.tree_ensemble import TreeEnsemble
from unswayed.threats import Threat
from unswayed.threats.budgets import budgets_of, with_budgets
from unswayed.util.arrays import BoolArray, FloatArray


class _Moves:
    """Moves that lower the score, the worst first. A row has those open that change it."""

    def __init__(self, on_rise: FloatArray, on_fall: FloatArray) -> None:
        drops = np.concatenate([on_rise, on_fall])
        order = np.argsort(-drops, kind="stable")[: np.count_nonzero(drops)]
        self._features, self._drops = order % max(len(on_rise), 1), drops[order]
        self._is_rise = order < len(on_rise)

    def take(
        self, X: csr_matrix, bears: Callable[[FloatArray, FloatArray], BoolArray]
    ) -> tuple[FloatArray, FloatArray, BoolArray]:
        """Each row takes its worst moves while `bears(count, loss)` holds, found by bisection.

        Returns the count, the loss, and whether that was every move.
        """
        height, moves = X.shape[0], len(self._drops)
        # The empty row has every rise open. A present feature closes its rise and opens its fall.
        counts, losses = (np.cumsum([0, *(self._is_rise * each)]) for each in (1.0, self._drops))
        cells = X[:, self._features].tocoo()
        sign = np.where(self._is_rise, -1.0, 1.0)[cells.col]
        drop = sign * self._drops[cells.col]

        def among_first(ends: np.ndarray) -> tuple[FloatArray, FloatArray]:
            inside = cells.col < ends[cells.row]
            count, loss = (np.bincount(cells.row, each * inside, height) for each in (sign, drop))
            return counts[ends] + count, losses[ends] + loss

        ends = np.zeros(height, np.intp)
        for digit in reversed(range(moves.bit_length())):
            further = np.minimum(ends + (1 << digit), moves)
            ends = np.where(bears(*among_first(further)), further, ends)
        return *among_first(ends), ends == moves


@dataclass(frozen=True)
class BudgetSensitivity:
    """For each feature, the most that adding it, and that removing it, takes from the score."""

    on_add: FloatArray
    on_remove: FloatArray
    budgets: tuple[float, float]

    @classmethod
    def from_trees(
        cls, trees: TreeEnsemble, features: Sequence[str], threat: Threat
    ) -> "BudgetSensitivity":
        """It covers the two rules only. That nothing else lowers the score is checked apart."""
        lifted = with_budgets(threat, np.inf, np.inf)
        drops = []
        for can_move, worst in zip(
            (lifted.can_add, lifted.can_remove), trees.max_decrease, strict=True
        ):
            drops.append(own := worst[: len(features)].copy())
            own[[f for f in np.flatnonzero(own).tolist() if not can_move(features[f])]] = 0
        # Rounded up to a grid on which their sums are exact. Under 2^20 they are on it already.
        grid = 8 * np.spacing(np.sum(drops) + 1)
        on_add, on_remove = np.ceil(np.divide(drops, grid)) * grid
        return cls(on_add, on_remove, budgets_of(threat))

    def __bool__(self) -> bool:
        return bool(self.on_add.any() or self.on_remove.any())

    def worst_case_decrease(self, X: csr_matrix) -> FloatArray:
        """The most that changes within the budgets take from each row."""
        none, (adds, removals) = np.zeros_like(self.on_add), self.budgets
        by_adding = _Moves(self.on_add, none).take(X, lambda count, _: count <= adds)
        by_removing = _Moves(none, self.on_remove).take(X, lambda count, _: count <= removals)
        return by_adding[1] + by_removing[1]

    def radius(self, X: csr_matrix, scores: FloatArray, cut: float) -> FloatArray:
        """How many changes of either kind leave each score above the cut, whatever the budgets."""
        moves = _Moves(self.on_add, self.on_remove)
        count, _, is_all = moves.take(X, lambda _, loss: scores - loss > cut)
        return np.where(is_all, np.inf, count)
