"""Fit the candidates for the certified submodel ("the core"), and return their best mixture.

The candidates are monotone linear models and monotone trees. With a budget the core need not be
monotone, which adds linear models with capped weights, and one of those plus monotone trees. The
linear models are cheap and come first, so that trees which cannot catch up are stopped early. Only
validation samples decide the mixture. See docs/training.md.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from math import inf
from typing import Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import brentq
from scipy.special import expit

from unswayed.data.table import LabelledMatrix
from unswayed.models.flat_trees import LEAF
from unswayed.models.tree_ensemble import Tree
from unswayed.perturbations.directions import AllowedDirections
from unswayed.threats import Threat
from unswayed.threats.budgets import budgets_of, with_budgets
from unswayed.training.trees import boosting
from unswayed.training.trees.counts import FeatureCounts
from unswayed.training.trees.lightgbm_runner import BoostingOptions, Rival
from unswayed.training.trees.linear import (
    Regularization,
    WeightLimits,
    fit_linear,
    with_one_class_features,
)
from unswayed.training.trees.mixture import Candidate, Criterion, select_shares, weighted_sum
from unswayed.util.arrays import BoolArray, FloatArray
from unswayed.util.shards import Shards

# The strengths of the linear models' L2 penalties, with the strongest first.
_MONOTONE_STRENGTHS = 1.5, 0.3, 0.06
_CAPPED_STRENGTHS = 1.0, 0.2
_UNIFORM_STRENGTH = 0.15
# A larger weight on benign samples gained nothing in our experiments.
_MAX_BENIGN_WEIGHT = 5
# When trees are added to a linear model, it keeps this share of each weight whose evidence
# monotone trees could learn too.
_LINEAR_SHARE = 0.5
_LEAF_L2_PENALTY = 3.0
# The sigmoid is as good as 0 or 1 beyond a logit of this size.
_SATURATING_LOGIT = 50

Samples = TypeVar("Samples")
FitTrees = Callable[[BoostingOptions], list[Tree]]


@dataclass(frozen=True)
class LinearProblem:
    """The training samples as a linear model reads them, with one 0/1 column for each weight."""

    samples: Shards[LabelledMatrix]
    counts: FeatureCounts
    inputs: Sequence[int]
    """The trees' input that each column stands for."""
    is_allowed: BoolArray
    """The changes that an attacker can make, as `as_mask` gives them."""

    def stumps(self, weights: FloatArray) -> list[Tree]:
        """Express a linear model as trees, with one single-split tree for each non-zero weight."""
        return [
            Tree([self.inputs[column], LEAF, LEAF], [0.0, float(weights[column])])
            for column in np.flatnonzero(weights).tolist()
        ]


class _MonotoneFits(NamedTuple):
    """What is fitted only once for all threats that differ in their budgets alone."""

    problem: LinearProblem
    fit_trees: FitTrees
    candidates: list[Candidate]


class CoreSelector(ABC, Generic[Samples]):
    """Fits cores on one data set, for threats that may differ in their budgets.

    A subclass says how its kind of samples is laid out and scored.
    """

    def __init__(
        self,
        *,
        train: Samples,
        validation: Samples,
        unfamiliar: Samples,
        train_labels: NDArray[np.int64],
        criterion: Criterion,
    ) -> None:
        self._train = train
        self._validation = validation
        self._unfamiliar = unfamiliar
        self._train_labels = train_labels
        self._criterion = criterion
        # The lower the FPR, the more a false positive costs.
        self._benign_weight = float(np.clip(np.sqrt(0.5 / criterion.fpr), 1, _MAX_BENIGN_WEIGHT))
        self._monotone_fits: dict[Threat, _MonotoneFits] = {}

    def best_core(self, threat: Threat) -> list[Tree]:
        """Return the trees of the best core for this threat."""
        unlimited = without_limits(threat)
        if unlimited not in self._monotone_fits:
            self._monotone_fits[unlimited] = self._fit_monotone(unlimited)
        fits = self._monotone_fits[unlimited]
        candidates = [*fits.candidates, *self._further_candidates(threat)]
        shares, cost = select_shares(candidates, self._criterion)
        if capped := self._capped_candidates(threat, fits):
            # The search is greedy, so more candidates alone would not rule out a worse result.
            all_shares, lower_cost = select_shares(candidates + capped, self._criterion)
            if lower_cost < cost:
                candidates, shares = candidates + capped, all_shares
        # Only the threshold decides a verdict, but `compare` also reads a score as a logit.
        scores = shares @ np.array([each.validation for each in candidates])
        intercept = _best_intercept(scores, self._criterion.labels, self._benign_weight)
        return _shifted(weighted_sum(candidates, shares), intercept)

    @abstractmethod
    def free_trees(self) -> list[Tree]:
        """Fit ordinary trees, for the uncertified submodel."""

    @abstractmethod
    def _linear_problem(self, threat: Threat) -> LinearProblem:
        """Lay out the training samples for a linear model, under a threat without budgets."""

    @abstractmethod
    def _unlimited_changes(self, threat: Threat) -> BoolArray:
        """Mark the changes to the columns of `_linear_problem` that use no budget."""

    @abstractmethod
    def _tree_fitter(self, threat: Threat, problem: LinearProblem, weights: FloatArray) -> FitTrees:
        """Return a function that fits monotone trees. A linear model's weights guide screening."""

    @abstractmethod
    def _worst_case_scores(
        self, trees: list[Tree], threat: Threat, *sample_sets: Samples
    ) -> list[FloatArray]:
        """Return the score of each benign sample, and the lower bound of each malicious one."""

    def _further_candidates(self, threat: Threat) -> list[Candidate]:
        """Fit any candidates that only this kind of samples has."""
        return []

    def _fit_monotone(self, threat: Threat) -> _MonotoneFits:
        problem = self._linear_problem(threat)
        path = [Regularization.informed(problem.counts, each) for each in _MONOTONE_STRENGTHS]
        limits = WeightLimits.monotone(problem.is_allowed)
        all_weights = fit_linear(problem.samples, problem.counts, limits, path)
        candidates = [self._linear_candidate(problem, weights, threat) for weights in all_weights]

        fit_trees = self._tree_fitter(threat, problem, np.mean(all_weights, axis=0))
        rival = self._rival(candidates)
        # The two ensembles err differently: one fears false positives more, and the other uses a
        # random half of the features in each tree.
        trees = fit_trees(BoostingOptions(benign_weight=2 * self._benign_weight, rival=rival))
        candidates.append(self._candidate(trees, threat))
        # A model that needs more trees than this gains more from them than from a second ensemble.
        if len(trees) <= boosting.MAX_TREES // 2:
            parameters = {
                "feature_fraction": 0.5,
                "num_iterations": boosting.MAX_TREES - len(trees),
            }
            trees = fit_trees(BoostingOptions(parameters=parameters, rival=rival))
            candidates.append(self._candidate(trees, threat))
        return _MonotoneFits(problem, fit_trees, candidates)

    def _capped_candidates(self, threat: Threat, fits: _MonotoneFits) -> list[Candidate]:
        """Fit the non-monotone candidates. There are none unless a budget limits the attacker."""
        budgets = budgets_of(threat)
        if budgets == (inf, inf):
            return []
        problem, counts = fits.problem, fits.problem.counts
        is_unlimited = self._unlimited_changes(threat)
        limits = WeightLimits.under_budgets(problem.is_allowed, is_unlimited, budgets, counts)
        if not limits.is_budgeted.any():
            return []
        path = [
            Regularization.uniform(counts, _UNIFORM_STRENGTH, self._benign_weight),
            *(Regularization.informed(counts, strength) for strength in _CAPPED_STRENGTHS),
        ]
        uniform, *informed = fit_linear(problem.samples, counts, limits, path)
        all_weights = [
            uniform,
            *(with_one_class_features(weights, counts, limits) for weights in informed),
        ]
        candidates = [self._linear_candidate(problem, weights, threat) for weights in all_weights]
        rival = self._rival(fits.candidates + candidates)
        return [*candidates, self._with_trees_on_top(uniform, threat, fits, rival)]

    def _with_trees_on_top(
        self, weights: FloatArray, threat: Threat, fits: _MonotoneFits, rival: Rival
    ) -> Candidate:
        """Fit monotone trees on top of the worst-case scores of a linear model."""
        can_increase, can_decrease = fits.problem.is_allowed
        # Monotone trees cannot learn a weight that the attacker can exploit, so those stay whole.
        is_exploitable = np.where(weights > 0, can_decrease, can_increase)
        linear = fits.problem.stumps(np.where(is_exploitable, 1, _LINEAR_SHARE) * weights)
        train, validation = self._worst_case_scores(linear, threat, self._train, self._validation)
        intercept = _best_intercept(train, self._train_labels, self._benign_weight)
        options = BoostingOptions(
            benign_weight=self._benign_weight,
            offsets=(train + intercept, validation + intercept),
            parameters={"lambda_l2": _LEAF_L2_PENALTY},
            rival=rival,
        )
        return self._candidate(linear + fits.fit_trees(options), threat)

    def _candidate(self, trees: list[Tree], threat: Threat) -> Candidate:
        validation, unfamiliar = self._worst_case_scores(
            trees, threat, self._validation, self._unfamiliar
        )
        return Candidate(trees=trees, validation=validation, unfamiliar=unfamiliar)

    def _linear_candidate(
        self, problem: LinearProblem, weights: FloatArray, threat: Threat
    ) -> Candidate:
        return replace(self._candidate(problem.stumps(weights), threat), is_linear=True)

    def _rival(self, candidates: Sequence[Candidate]) -> Rival:
        best = min(self._criterion.uncertified_share(each.validation) for each in candidates)
        return Rival(uncertified_share=best, fpr=self._criterion.fpr)


def without_limits(threat: Threat) -> Threat:
    """Return the threat with no budgets, except those of 0, which forbid a kind of change."""
    return with_budgets(threat, *(inf if budget else 0 for budget in budgets_of(threat)))


def as_mask(directions: AllowedDirections) -> BoolArray:
    """Return an array of shape (2, n_columns): one row for additions, and one for removals."""
    return np.array([directions.can_increase, directions.can_decrease], bool).reshape(2, -1)


def _shifted(trees: list[Tree], constant: float) -> list[Tree]:
    """Add a constant to the score of an ensemble, by adding it to the leaves of its first tree."""
    first = [Tree(tree.nodes, [leaf + constant for leaf in tree.leaves]) for tree in trees[:1]]
    return first + trees[1:]


def _best_intercept(scores: FloatArray, y: np.ndarray, benign_weight: float) -> float:
    """Return the constant that, added to the scores, minimises the weighted logistic loss."""
    sample_weights = np.where(y == 1, 1, benign_weight)

    def derivative(intercept: float) -> float:
        return float(sample_weights @ (expit(scores + intercept) - y))

    limit = np.abs(scores).max() + _SATURATING_LOGIT
    return float(brentq(derivative, -limit, limit))
