"""Fit a linear model against the worst that an attacker can do to it.

A change that the attacker can make without limit must not lower the score, which fixes the sign of
its feature's weight. A change under a budget may lower it a little: if no addition lowers the score
by more than a cap c, then k additions lower it by at most k * c. So we fit a logistic regression
whose weights are at least -c, and in which every malicious sample has already lost k * c. That
spreads the evidence of being benign thinly over many features. Removals have a cap of their own.

The loss is convex in the weights and the caps together. We alternate between the two: a few steps
of L-BFGS on the weights, and then one step on the caps. Each shard of the samples computes its
own part of the loss and the gradient.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_matrix
from scipy.special import expit
from threadpoolctl import threadpool_limits

from unswayed.data.table import LabelledMatrix
from unswayed.training.trees.counts import FeatureCounts
from unswayed.training.trees.lbfgs import minimize
from unswayed.util.arrays import BoolArray, FloatArray, IndexArray
from unswayed.util.progress import ProgressCallback, progress_bar
from unswayed.util.shards import Shards

# A feature of a single sample would only memorise that sample.
_MIN_SAMPLES_WITH_FEATURE = 2
# To give weights to more rare features than this would make a model much larger for little gain.
_MAX_ONE_CLASS_FEATURES = 100_000
# This leaves out the weights that would be barely above 0, on features that must be monotone.
_L1_PENALTY = 0.02
# The caps start where a whole budget lowers the score by this much.
_INITIAL_DECREASE = 0.5
# Each pair is for a first fit, and for a further one that starts from the result of the last.
_STEPS_WITHOUT_CAPS = 50, 40
_ROUNDS_WITH_CAPS = 7, 4
_STEPS_PER_ROUND = 15
# A typical value of p * (1 - p) for a sample, which is its part of the loss's curvature.
_TYPICAL_CURVATURE = 0.02
# Each sample's loss and slope are rounded to this grid, on which their sums are exact. The model
# then does not depend on the order of the samples, or on how they are divided into shards.
_GRID = 2.0**-28


@dataclass(frozen=True)
class WeightLimits:
    """What an attacker can do to each feature. Index 0 is for additions, and 1 for removals."""

    is_monotone: BoolArray
    """An array of shape (2, n_features), which marks changes that must not lower the score."""
    is_budgeted: BoolArray
    """The same for the changes that use up one unit of their budget, and are capped."""
    budgets: FloatArray
    """The two budgets. One that covers no feature is 0."""

    @classmethod
    def monotone(cls, is_allowed: BoolArray) -> "WeightLimits":
        return cls(is_allowed, np.zeros_like(is_allowed), np.zeros(2))

    @classmethod
    def under_budgets(
        cls,
        is_allowed: BoolArray,
        is_unlimited: BoolArray,
        budgets: tuple[float, float],
        counts: FeatureCounts,
    ) -> "WeightLimits":
        """Take masks of all allowed changes, and of those that use no budget."""
        is_budgeted = is_allowed & ~is_unlimited
        # A budget that is enough to change all the features that we can fit is no limit.
        n_fitted = (is_budgeted & counts.varies_in(_MIN_SAMPLES_WITH_FEATURE)).sum(axis=1)
        is_budgeted[np.array(budgets) >= n_fitted] = False
        return cls(
            is_monotone=is_allowed & ~is_budgeted,
            is_budgeted=is_budgeted,
            budgets=np.where(is_budgeted.any(axis=1), budgets, 0),
        )

    def select(self, columns: IndexArray) -> "WeightLimits":
        return WeightLimits(
            self.is_monotone[:, columns], self.is_budgeted[:, columns], self.budgets
        )

    def bounds(self, caps: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the lower and the upper bounds on the weights."""
        capped = np.where(self.is_budgeted, caps[:, None], np.inf)
        by_addition, by_removal = np.where(self.is_monotone, 0, capped)
        return -by_addition, by_removal


class Regularization(NamedTuple):
    """An L2 penalty for each feature's weight, and the weight of a benign sample in the loss."""

    penalties: FloatArray
    benign_weight: float = 1

    @classmethod
    def informed(cls, counts: FeatureCounts, strength: float) -> "Regularization":
        """Penalise a feature less if it is rare, and if it is much more common in one class.

        The second part follows NBSVM (Wang and Manning, 2012), which scales each feature by its
        log-count ratio. On wide, sparse data this does far better than one penalty for all.
        """
        evidence = np.abs(counts.log_ratios()) + 0.1
        return cls(strength * counts.totals**0.5 / evidence**0.6)

    @classmethod
    def uniform(
        cls, counts: FeatureCounts, strength: float, benign_weight: float
    ) -> "Regularization":
        """Give all features one penalty, in proportion to the number of features in a sample.

        The prior on a score then does not grow with the number of terms in it.
        """
        mean_size = counts.totals.sum() / counts.n_samples
        return cls(np.full(len(counts.totals), strength * mean_size), benign_weight)


def fit_linear(
    samples: Shards[LabelledMatrix],
    counts: FeatureCounts,
    limits: WeightLimits,
    regularizations: Sequence[Regularization],
) -> list[FloatArray]:
    """Fit a weight for each feature, once under each regularization. No intercept is returned.

    Each fit starts from the result of the one before, so the strongest penalty should come first.
    """
    columns = np.flatnonzero(_can_have_weight(counts, limits))
    weights = np.zeros((len(regularizations), len(counts.totals)))
    if not len(columns):
        return list(weights)
    # Threads only slow down the optimizer's short vector operations.
    with threadpool_limits(1, "blas"), progress_bar("Fitting linear models", "steps") as advance:
        solver = _Solver(
            samples.derive(partial(_select_columns, columns)),
            counts.select(columns),
            limits.select(columns),
            advance,
        )
        path = (each._replace(penalties=each.penalties[columns]) for each in regularizations)
        weights[:, columns] = list(solver.follow(path))
    return list(weights)


def with_one_class_features(
    weights: FloatArray, counts: FeatureCounts, limits: WeightLimits
) -> FloatArray:
    """Move the weight of each feature that only one class has towards that class, by the cap.

    Most such features are rare, and the fit gives them little or no weight, since it can already
    tell their samples apart. They are still evidence: new benign mail shares rare words with old
    benign mail. No weight goes beyond the cap, so the attacker gains nothing new. This is for the
    features that can be added under a budget, and cannot be removed.
    """
    in_benign, in_malicious = counts.by_class > 0
    is_moved = (in_benign != in_malicious) & limits.is_budgeted[0]
    is_moved &= ~(limits.is_monotone[1] | limits.is_budgeted[1])
    if is_moved.sum() > _MAX_ONE_CLASS_FEATURES:
        return weights
    cap = -weights[limits.is_budgeted[0]].min(initial=0)
    return np.where(is_moved, np.where(in_malicious, weights + cap, -cap), weights)


def _can_have_weight(counts: FeatureCounts, limits: WeightLimits) -> BoolArray:
    """Mark the features whose best weight may differ from 0. On wide data, that is a small part."""
    must_not_be_negative, must_not_be_positive = limits.is_monotone
    in_benign, in_malicious = counts.by_class > 0
    is_useful = (in_malicious & ~must_not_be_positive) | (in_benign & ~must_not_be_negative)
    can_have: BoolArray = is_useful & counts.varies_in(_MIN_SAMPLES_WITH_FEATURE)
    return can_have


def _select_columns(columns: IndexArray, rows: LabelledMatrix) -> LabelledMatrix:
    X, y = rows
    X = X[:, columns]
    return csr_matrix((np.ones(X.nnz), X.indices, X.indptr), shape=X.shape), y


class _Solver:
    """Minimises the penalised logistic loss, with every malicious score lowered by an attack.

    The features and the labels are centred, so that the intercept need not follow every change in
    a weight or a cap.
    """

    def __init__(
        self,
        samples: Shards[LabelledMatrix],
        counts: FeatureCounts,
        limits: WeightLimits,
        advance: ProgressCallback,
    ) -> None:
        self._samples = samples
        self._counts = counts
        self._limits = limits
        self._advance = advance
        self._feature_means = counts.totals / counts.n_samples
        must_not_be_negative, must_not_be_positive = limits.is_monotone
        self._l1_slopes = _L1_PENALTY * (must_not_be_negative.astype(int) - must_not_be_positive)
        self._parameters = np.zeros(len(counts.totals) + 1)
        """The weights, followed by the intercept."""
        self._caps = _INITIAL_DECREASE / np.maximum(limits.budgets, 1)
        self._slope_in_decrease = 0.0
        """The derivative of the loss in the attack's decrease, at the last evaluation."""

    def follow(self, path: Iterator[Regularization]) -> Iterator[FloatArray]:
        """Yield the weights under each regularization in turn."""
        for index, regularization in enumerate(path):
            stage = min(index, 1)
            if self._limits.is_budgeted.any():
                self._fit_weights_and_caps(regularization, _ROUNDS_WITH_CAPS[stage])
            else:
                self._fit_weights(regularization, _STEPS_WITHOUT_CAPS[stage])
            yield self._parameters[:-1]

    def _fit_weights_and_caps(self, regularization: Regularization, n_rounds: int) -> None:
        log_step_sizes = np.ones(2)
        last_directions = np.zeros(2)
        for _ in range(n_rounds - 1):
            outward_pulls = self._fit_weights(regularization, _STEPS_PER_ROUND)
            # A larger cap frees the weights that sit at it, but costs every malicious sample more.
            # The cap grows while the first effect outweighs the second.
            gains = (outward_pulls * self._limits.is_budgeted).sum(axis=1)
            directions = np.sign(gains - self._limits.budgets * self._slope_in_decrease)
            # A cap is doubled or halved at first, and takes a smaller step after each reversal.
            log_step_sizes[directions * last_directions < 0] /= 2
            self._caps = self._caps * 2 ** (directions * log_step_sizes)
            last_directions = directions
        self._fit_weights(regularization, _STEPS_PER_ROUND)

    def _fit_weights(self, regularization: Regularization, n_steps: int) -> FloatArray:
        """Improve the weights, and return how hard each pulls at its lower and its upper bound."""
        lower, upper = self._limits.bounds(self._caps)
        self._parameters, gradient = minimize(
            partial(self._loss, regularization=regularization),
            start=self._parameters,
            bounds=(np.append(lower, -np.inf), np.append(upper, np.inf)),
            curvatures=self._typical_curvatures(regularization),
            max_steps=n_steps,
        )
        weights, slopes = self._parameters[:-1], gradient[:-1]
        pulls = np.where([weights == lower, weights == upper], [slopes, -slopes], 0)
        return np.maximum(pulls, 0)

    def _typical_curvatures(self, regularization: Regularization) -> FloatArray:
        counts = self._counts
        benign, malicious = np.column_stack([counts.by_class, counts.class_sizes])
        # If one class is rare, most samples are far from the boundary and add little curvature.
        minority_share = min(counts.malicious_share, 1 - counts.malicious_share)
        per_sample = _TYPICAL_CURVATURE * min(1, 4 * minority_share)
        curvatures: FloatArray = per_sample * (regularization.benign_weight * benign + malicious)
        curvatures[:-1] += regularization.penalties
        return curvatures

    def _loss(
        self, parameters: FloatArray, regularization: Regularization
    ) -> tuple[float, FloatArray]:
        """Return the loss and its gradient."""
        weights = parameters[:-1]
        malicious_share = self._counts.malicious_share
        decrease = float(self._limits.budgets @ self._caps)
        intercept = parameters[-1] - self._feature_means @ weights + decrease * malicious_share
        parts = self._samples.map(
            partial(_shard_loss, weights, intercept, decrease, regularization.benign_weight)
        )
        loss, gradient, slope, malicious_slope = (sum(terms) for terms in zip(*parts, strict=True))
        self._slope_in_decrease = malicious_share * slope - malicious_slope
        self._advance(1)

        l2_slopes = regularization.penalties * weights
        loss += (l2_slopes / 2 + self._l1_slopes) @ weights
        gradient += l2_slopes + self._l1_slopes - self._feature_means * slope
        return loss, np.append(gradient, slope)


def _shard_loss(
    weights: FloatArray,
    intercept: float,
    decrease: float,
    benign_weight: float,
    rows: LabelledMatrix,
) -> tuple[float, FloatArray, float, float]:
    """Return one shard's loss, and its derivatives.

    These are taken in the weights, in all scores at once, and in all malicious scores at once.
    """
    X, y = rows
    is_malicious = y == 1
    scores = X @ weights + intercept
    margins = np.where(is_malicious, scores - decrease, -scores)
    signed_weights = np.where(is_malicious, -1, benign_weight)
    losses = _on_grid(np.abs(signed_weights) * np.logaddexp(0, -margins))
    slopes = _on_grid(signed_weights * expit(-margins))
    return losses.sum(), X.T @ slopes, slopes.sum(), slopes[is_malicious].sum()


def _on_grid(values: FloatArray) -> FloatArray:
    return np.rint(values / _GRID) * _GRID
