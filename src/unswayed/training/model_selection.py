"""The core's candidates, and the choice among them. docs/benchmarks.md says what else was tried."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from math import prod

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit

from unswayed.data.table import Rows
from unswayed.models.bitset_traversal import LEAF
from unswayed.models.sensitivity import BudgetSensitivity
from unswayed.models.tree_ensemble import Tree, TreeEnsemble
from unswayed.perturbations.directions import AllowedDirections
from unswayed.threats import Threat
from unswayed.threats.budgets import budgets_of
from unswayed.training import boosting
from unswayed.training.linear import fit_linear
from unswayed.util.arrays import FloatArray
from unswayed.util.cluster import Cluster

# Of the evidence that trees could learn, the share that the weights keep.
_KEPT = 0.5
_RIDGE = 3.0
_CELLS_TO_COPY = 200_000_000
_RATES_JUDGED, _LEAST_ROWS_JUDGED = 3, 30


@dataclass(frozen=True)
class CoreSelector:
    """For one table. Its columns are `names`, and then `unions` of them."""

    train: Rows
    validation: Rows
    names: Sequence[str]
    unions: Sequence[Sequence[int]]
    freedom: AllowedDirections
    fpr: float
    cluster: Cluster | None = None

    def best(self, threat: Threat) -> TreeEnsemble:
        """`threat` allows no move beyond `freedom`."""
        candidates = [self.monotone, *self._leaning(threat)]
        if len(candidates) == 1:
            return self.monotone
        return min(candidates, key=lambda core: self._uncertified(core, threat))

    @cached_property
    def monotone(self) -> TreeEnsemble:
        """The mean of a model that fears false alarms and one that sees fewer features."""
        rows = self.train, self.validation, self.freedom, self.cluster
        trees = boosting.fit_core(*rows, benign_weight=2 * self._benign_weight)
        # A long fit lacks trees, not steadiness.
        if len(trees) <= boosting.MAX_TREES // 2:
            room = boosting.MAX_TREES - len(trees)
            # For a tree's own features LightGBM copies the table, at a cost of rows times columns.
            is_large = prod(self.train[0].shape) > _CELLS_TO_COPY
            halved = {"feature_fraction_bynode" if is_large else "feature_fraction": 0.5}
            trees += boosting.fit_core(*rows, **halved, num_iterations=room)  # type: ignore[arg-type]
            trees = [Tree(tree.nodes, [leaf / 2 for leaf in tree.leaves]) for tree in trees]
        return self._model(trees)

    def _leaning(self, threat: Threat) -> list[TreeEnsemble]:
        """Weights that lean on movable features, and monotone trees that start from their floor."""
        X, y = self.train
        allowed, barred = (
            np.array([freedom.can_increase, freedom.can_decrease], bool).reshape(2, -1)
            for freedom in (
                self.freedom,
                AllowedDirections.without_budget(threat, self.names, self.unions),
            )
        )
        usable = boosting.is_common(X)
        counted = allowed & ~barred & usable
        # A budget that covers all of its features is none.
        budgets = np.array(budgets_of(threat))
        counted[budgets >= counted.sum(axis=1)] = False
        if not counted.any():
            return []
        barred, budgets = allowed & ~counted | ~usable, np.where(counted.any(axis=1), budgets, 0)
        weights = fit_linear(self.train, self._benign_weight, barred, counted, budgets)
        linear = self._model(_stumps(weights))

        stumps = _stumps(np.where(np.where(weights > 0, *allowed[::-1]), 1, _KEPT) * weights)
        start = self._model(stumps)
        offsets = [self._judged(start, threat, rows) for rows in (self.train, self.validation)]
        shift = _intercept(offsets[0], y, self._benign_weight)
        trees = boosting.fit_core(
            self.train,
            self.validation,
            self.freedom,
            self.cluster,
            benign_weight=self._benign_weight,
            offsets=[own + shift for own in offsets],
            lambda_l2=_RIDGE,
        )
        return [self._model(stumps + trees), linear]

    def _judged(self, core: TreeEnsemble, threat: Threat, rows: Rows) -> FloatArray:
        """A benign row's score, and a malicious row's floor."""
        X, y = rows
        scores = core.score(X)
        scores[y == 1] -= BudgetSensitivity.from_trees(
            core, self.names, threat
        ).worst_case_decrease(X[y == 1])
        return scores

    def _uncertified(self, core: TreeEnsemble, threat: Threat) -> float:
        """The mean certified FNR over all cuts up to a few times the rate. One cut is too noisy."""
        scores, y = self._judged(core, threat, self.validation), self.validation[1]
        count = max(_LEAST_ROWS_JUDGED, int(_RATES_JUDGED * self.fpr * np.sum(y == 0)))
        cuts = np.sort(scores[y == 0])[-count:]
        return float(np.searchsorted(np.sort(scores[y == 1]), cuts, "right").mean())

    @property
    def _benign_weight(self) -> float:
        """The lower the rate, the more a false alarm costs. Past this cap nothing was gained."""
        return float(np.clip(np.sqrt(0.5 / self.fpr), 1, 5))

    def _model(self, trees: list[Tree]) -> TreeEnsemble:
        return TreeEnsemble(trees, self.train[0].shape[1])


def _stumps(weights: FloatArray) -> list[Tree]:
    return [Tree([int(f), LEAF, LEAF], [0.0, float(weights[f])]) for f in np.flatnonzero(weights)]


def _intercept(scores: FloatArray, y: np.ndarray, benign_weight: float) -> float:
    """The shift at which the logistic loss is least."""
    cost, reach = np.where(y == 1, 1, benign_weight), np.abs(scores).max() + 50
    return float(brentq(lambda shift: cost @ (expit(scores + shift) - y), -reach, reach))
