"""Fit the candidates for the certified submodel ("the core"), and pick the best.

Without a budget the only candidate is an ensemble of monotone trees. With a budget the core need
not be monotone, which gives two more candidates: a linear model, and that model plus monotone
trees. We keep the one that certifies the most validation malware. See docs/budgets.md.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from math import prod

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit

from unswayed.data.table import LabelledMatrix
from unswayed.models.bitset_traversal import LEAF
from unswayed.models.sensitivity import BudgetSensitivity
from unswayed.models.tree_ensemble import Tree, TreeEnsemble
from unswayed.perturbations.directions import AllowedDirections
from unswayed.threats import Threat
from unswayed.threats.budgets import budgets_of
from unswayed.training.trees import boosting
from unswayed.training.trees.linear import fit_linear
from unswayed.util.arrays import BoolArray, FloatArray
from unswayed.util.cluster import Cluster

# A larger weight on benign samples gained nothing in our experiments.
_MAX_BENIGN_WEIGHT = 5
# To sample features for each tree, LightGBM copies the table, at a cost of rows times columns. On
# tables with more cells than this, we sample features for each split instead.
_MAX_CELLS_TO_COPY = 200_000_000
# When trees are added to the linear model, it keeps this share of each weight whose evidence
# monotone trees could learn too.
_LINEAR_SHARE = 0.5
_LEAF_L2_PENALTY = 3.0
# Candidates are compared at every threshold up to this multiple of the target FPR.
_COMPARED_FPR_MULTIPLE = 3
_MIN_COMPARED_THRESHOLDS = 30
# The sigmoid is as good as 0 or 1 beyond a logit of this size.
_SATURATING_LOGIT = 50

_FitTrees = Callable[..., list[Tree]]
"""Fits monotone trees, given the keywords of `boosting.fit_monotone_trees`."""


@dataclass(frozen=True)
class CoreSelector:
    """Fits cores on one data set, for threats that may differ in their budgets.

    The matrices have a column for each normal form, and then one for each OR-feature.
    """

    train: LabelledMatrix
    validation: LabelledMatrix
    features: Sequence[str]
    """The normal forms."""
    or_features: Sequence[Sequence[int]]
    """For each OR-feature, the columns of its members."""
    directions: AllowedDirections
    """The directions in which an attacker can change each column, whatever the budget."""
    fpr: float
    cluster: Cluster | None = None

    def best(self, threat: Threat) -> TreeEnsemble:
        """Return the best core for a threat that allows no change outside our directions."""
        candidates = [self.monotone, *self._budget_bounded_candidates(threat)]
        if len(candidates) == 1:
            return self.monotone
        return min(candidates, key=lambda core: self._mean_uncertified(core, threat))

    @cached_property
    def monotone(self) -> TreeEnsemble:
        """The monotone candidate, which is the same for every budget."""
        X, _ = self.train
        return self._ensemble(averaged_trees(self._fit, self._benign_weight, prod(X.shape)))

    def _budget_bounded_candidates(self, threat: Threat) -> list[TreeEnsemble]:
        """Fit the non-monotone candidates. There are none unless a budget limits the attacker."""
        if np.isinf(budgets_of(threat)).all():
            return []
        is_allowed = as_mask(self.directions)
        is_unlimited = as_mask(
            AllowedDirections.without_budget(threat, self.features, self.or_features)
        )
        weights = budget_weights(self.train, self._benign_weight, is_allowed, is_unlimited, threat)
        if weights is None:
            return []
        linear = stumps(weights_beside_trees(weights, is_allowed))
        ensemble = self._ensemble(linear)
        _, y_train = self.train
        trees = trees_on_top(
            self._fit,
            self._worst_case_scores(ensemble, threat, self.train),
            self._worst_case_scores(ensemble, threat, self.validation),
            y_train,
            self._benign_weight,
        )
        return [self._ensemble(linear + trees), self._ensemble(stumps(weights))]

    def _worst_case_scores(
        self, core: TreeEnsemble, threat: Threat, rows: LabelledMatrix
    ) -> FloatArray:
        """Return the score of each benign sample, and the lower bound of each malicious one."""
        X, y = rows
        scores = core.score(X)
        sensitivity = BudgetSensitivity.from_trees(core, self.features, threat)
        scores[y == 1] -= sensitivity.worst_case_decrease(X[y == 1])
        return scores

    def _mean_uncertified(self, core: TreeEnsemble, threat: Threat) -> float:
        _, y = self.validation
        return mean_uncertified(self._worst_case_scores(core, threat, self.validation), y, self.fpr)

    @property
    def _fit(self) -> _FitTrees:
        return partial(
            boosting.fit_monotone_trees, self.train, self.validation, self.directions, self.cluster
        )

    @property
    def _benign_weight(self) -> float:
        return benign_weight_for(self.fpr)

    def _ensemble(self, trees: list[Tree]) -> TreeEnsemble:
        X, _ = self.train
        return TreeEnsemble(trees, X.shape[1])


def benign_weight_for(fpr: float) -> float:
    """Return the weight of a benign sample: the lower the FPR, the more a false positive costs."""
    return float(np.clip(np.sqrt(0.5 / fpr), 1, _MAX_BENIGN_WEIGHT))


def averaged_trees(fit: _FitTrees, benign_weight: float, n_cells: int) -> list[Tree]:
    """Fit the mean of two monotone models, on a table with `n_cells` cells.

    The first gives more weight to benign samples, and the second uses a random half of the features
    at a time. No other monotone model did clearly better (docs/benchmarks.md).
    """
    trees = fit(benign_weight=2 * benign_weight)
    # A model that needs this many trees gains more from them than from averaging.
    if len(trees) > boosting.MAX_TREES // 2:
        return trees
    sampling = "feature_fraction_bynode" if n_cells > _MAX_CELLS_TO_COPY else "feature_fraction"
    trees += fit(overrides={sampling: 0.5, "num_iterations": boosting.MAX_TREES - len(trees)})
    return [Tree(tree.nodes, [leaf / 2 for leaf in tree.leaves]) for tree in trees]


def budget_weights(
    rows: LabelledMatrix,
    benign_weight: float,
    is_allowed: BoolArray,
    is_unlimited: BoolArray,
    threat: Threat,
) -> FloatArray | None:
    """Fit a linear model under the threat's budgets, or return None if they limit nothing.

    The masks come from `as_mask`. They mark all allowed changes, and those that use no budget.
    """
    X, _ = rows
    budgets = np.array(budgets_of(threat))
    is_usable = boosting.is_splittable(X)
    is_budgeted = is_allowed & ~is_unlimited & is_usable
    # A budget that is enough to change all of its features is no limit.
    is_budgeted[budgets >= is_budgeted.sum(axis=1)] = False
    if not is_budgeted.any():
        return None
    return fit_linear(
        rows,
        benign_weight,
        # A feature that must be monotone in both directions gets a weight of 0.
        is_monotone=(is_allowed & ~is_budgeted) | ~is_usable,
        is_budgeted=is_budgeted,
        budgets=np.where(is_budgeted.any(axis=1), budgets, 0),
    )


def weights_beside_trees(weights: FloatArray, is_allowed: BoolArray) -> FloatArray:
    """Return the part of a linear model that is kept when monotone trees are added to it."""
    can_increase, can_decrease = is_allowed
    # Monotone trees cannot learn a weight that the attacker can exploit, so those stay whole.
    is_exploitable = np.where(weights > 0, can_decrease, can_increase)
    return np.where(is_exploitable, 1, _LINEAR_SHARE) * weights


def trees_on_top(
    fit: _FitTrees,
    train_scores: FloatArray,
    validation_scores: FloatArray,
    y_train: np.ndarray,
    benign_weight: float,
) -> list[Tree]:
    """Fit monotone trees on top of the worst-case scores of a linear model."""
    intercept = _best_intercept(train_scores, y_train, benign_weight)
    return fit(
        benign_weight=benign_weight,
        train_offsets=train_scores + intercept,
        validation_offsets=validation_scores + intercept,
        overrides={"lambda_l2": _LEAF_L2_PENALTY},
    )


def mean_uncertified(worst_case_scores: FloatArray, y: np.ndarray, fpr: float) -> float:
    """Count the uncertified malicious samples, averaged over many thresholds.

    The count at the target FPR alone is too noisy to choose by.
    """
    n_thresholds = max(_MIN_COMPARED_THRESHOLDS, int(_COMPARED_FPR_MULTIPLE * fpr * np.sum(y == 0)))
    thresholds = np.sort(worst_case_scores[y == 0])[-n_thresholds:]
    return float(np.searchsorted(np.sort(worst_case_scores[y == 1]), thresholds, "right").mean())


def as_mask(directions: AllowedDirections) -> BoolArray:
    """Return an array of shape (2, n_columns): one row for additions, and one for removals."""
    return np.array([directions.can_increase, directions.can_decrease], bool).reshape(2, -1)


def stumps(weights: FloatArray) -> list[Tree]:
    """Express a linear model as trees, with one single-split tree for each non-zero weight."""
    return [
        Tree([int(feature), LEAF, LEAF], [0.0, float(weights[feature])])
        for feature in np.flatnonzero(weights)
    ]


def _best_intercept(scores: FloatArray, y: np.ndarray, benign_weight: float) -> float:
    """Return the constant that, added to the scores, minimises the weighted logistic loss."""
    sample_weights = np.where(y == 1, 1, benign_weight)

    def derivative(intercept: float) -> float:
        return float(sample_weights @ (expit(scores + intercept) - y))

    limit = np.abs(scores).max() + _SATURATING_LOGIT
    return float(brentq(derivative, -limit, limit))
