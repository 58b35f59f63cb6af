"""Fit the candidates for the certified submodel ("the core"), and pick the best.

Without a budget the only candidate is an ensemble of monotone trees. With a budget the core need
not be monotone, which gives two more candidates: a linear model, and that model plus monotone
trees. We keep the one that certifies the most validation malware. See docs/budgets.md.
"""

from collections.abc import Sequence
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
        """The monotone candidate, which is the same for every budget.

        It is the mean of two models. The first gives more weight to benign samples, and the second
        uses a random half of the features at a time. No other monotone model did clearly better
        (docs/benchmarks.md).
        """
        fit = partial(
            boosting.fit_monotone_trees, self.train, self.validation, self.directions, self.cluster
        )
        trees = fit(benign_weight=2 * self._benign_weight)
        # A model that needs this many trees gains more from them than from averaging.
        if len(trees) > boosting.MAX_TREES // 2:
            return self._ensemble(trees)
        X, _ = self.train
        is_large = prod(X.shape) > _MAX_CELLS_TO_COPY
        sampling = "feature_fraction_bynode" if is_large else "feature_fraction"
        trees += fit(overrides={sampling: 0.5, "num_iterations": boosting.MAX_TREES - len(trees)})
        return self._ensemble(
            [Tree(tree.nodes, [leaf / 2 for leaf in tree.leaves]) for tree in trees]
        )

    def _budget_bounded_candidates(self, threat: Threat) -> list[TreeEnsemble]:
        """Fit the non-monotone candidates. There are none unless a budget limits the attacker."""
        budgets = np.array(budgets_of(threat))
        if np.isinf(budgets).all():
            return []
        # The masks have the shape (2, n_columns): one row for additions, and one for removals.
        X, _ = self.train
        is_allowed = _as_mask(self.directions)
        is_unlimited = _as_mask(
            AllowedDirections.without_budget(threat, self.features, self.or_features)
        )
        is_usable = boosting.is_splittable(X)
        is_budgeted = is_allowed & ~is_unlimited & is_usable
        # A budget that is enough to change all of its features is no limit.
        is_budgeted[budgets >= is_budgeted.sum(axis=1)] = False
        if not is_budgeted.any():
            return []
        weights = fit_linear(
            self.train,
            self._benign_weight,
            # A feature that must be monotone in both directions gets a weight of 0.
            is_monotone=(is_allowed & ~is_budgeted) | ~is_usable,
            is_budgeted=is_budgeted,
            budgets=np.where(is_budgeted.any(axis=1), budgets, 0),
        )
        return [self._linear_plus_trees(weights, threat), self._ensemble(_stumps(weights))]

    def _linear_plus_trees(self, weights: FloatArray, threat: Threat) -> TreeEnsemble:
        """Fit monotone trees on top of the worst-case scores of a linear model."""
        can_increase, can_decrease = _as_mask(self.directions)
        # Monotone trees cannot learn a weight that the attacker can exploit, so those stay whole.
        is_exploitable = np.where(weights > 0, can_decrease, can_increase)
        stumps = _stumps(np.where(is_exploitable, 1, _LINEAR_SHARE) * weights)
        linear = self._ensemble(stumps)

        _, y_train = self.train
        train_scores = self._worst_case_scores(linear, threat, self.train)
        validation_scores = self._worst_case_scores(linear, threat, self.validation)
        intercept = _best_intercept(train_scores, y_train, self._benign_weight)
        trees = boosting.fit_monotone_trees(
            self.train,
            self.validation,
            self.directions,
            self.cluster,
            benign_weight=self._benign_weight,
            train_offsets=train_scores + intercept,
            validation_offsets=validation_scores + intercept,
            overrides={"lambda_l2": _LEAF_L2_PENALTY},
        )
        return self._ensemble(stumps + trees)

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
        """Count the uncertified malicious validation samples, averaged over many thresholds.

        The count at the target FPR alone is too noisy to choose by.
        """
        _, y = self.validation
        scores = self._worst_case_scores(core, threat, self.validation)
        n_thresholds = max(
            _MIN_COMPARED_THRESHOLDS, int(_COMPARED_FPR_MULTIPLE * self.fpr * np.sum(y == 0))
        )
        thresholds = np.sort(scores[y == 0])[-n_thresholds:]
        return float(np.searchsorted(np.sort(scores[y == 1]), thresholds, "right").mean())

    @property
    def _benign_weight(self) -> float:
        """The weight of a benign sample: the lower the FPR, the more a false positive costs."""
        return float(np.clip(np.sqrt(0.5 / self.fpr), 1, _MAX_BENIGN_WEIGHT))

    def _ensemble(self, trees: list[Tree]) -> TreeEnsemble:
        X, _ = self.train
        return TreeEnsemble(trees, X.shape[1])


def _as_mask(directions: AllowedDirections) -> BoolArray:
    return np.array([directions.can_increase, directions.can_decrease], bool).reshape(2, -1)


def _stumps(weights: FloatArray) -> list[Tree]:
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
