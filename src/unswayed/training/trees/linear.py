"""Fit a linear model against the worst that an attacker with a budget can do to it.

If no addition lowers the score by more than a cap c, then k additions lower it by at most k * c.
So we fit a logistic regression whose weights are at least -c, and in which every malicious sample
has already lost k * c. Removals have a cap of their own.

The loss is convex in the weights and the caps together. We alternate between the two: a few steps
of L-BFGS-B on the weights, and then one step on the caps.
"""

import numpy as np
from scipy.optimize import Bounds, minimize
from scipy.special import expit

from unswayed.data.table import LabelledMatrix
from unswayed.util.arrays import BoolArray, FloatArray
from unswayed.util.progress import progress_bar

# The L2 penalty is this times the mean number of features in a sample, so that the prior on a score
# does not grow with the number of terms in it.
_RIDGE_PER_FEATURE = 0.15
# The caps start where a whole budget lowers the score by this much.
_INITIAL_DECREASE = 0.5
_ROUNDS = 8
_LBFGS_STEPS_PER_ROUND = 20


def fit_linear(
    rows: LabelledMatrix,
    benign_weight: float,
    is_monotone: BoolArray,
    is_budgeted: BoolArray,
    budgets: FloatArray,
) -> FloatArray:
    """Return one weight for each feature. The intercept is left to the threshold.

    Both masks have the shape (2, n_features), and `budgets` has the shape (2,). Index 0 is for
    additions and index 1 for removals. A change marked in `is_monotone` must not lower the score at
    all. A change marked in `is_budgeted` uses up one unit of its budget, and is capped.
    """
    loss = _RobustLogisticLoss(rows, benign_weight)
    parameters = np.zeros(loss.n_parameters)
    caps = _INITIAL_DECREASE / np.maximum(budgets, 1)
    log_step_sizes = np.ones(2)
    last_directions = np.zeros(2)
    with progress_bar("Fitting the weights", "rounds", _ROUNDS) as advance:
        for _ in range(_ROUNDS):
            lower, upper = _parameter_bounds(is_monotone, is_budgeted, caps)
            result = minimize(
                loss,
                parameters,
                args=(float(budgets @ caps),),
                method="L-BFGS-B",
                jac=True,
                bounds=Bounds(lower, upper),
                options={"maxiter": _LBFGS_STEPS_PER_ROUND},
            )
            parameters = result.x

            # A larger cap frees the weights that sit at it, but costs every malicious sample more.
            # The cap grows while the first effect outweighs the second.
            at_bound = [parameters == lower, parameters == upper]
            outward_pull = np.where(at_bound, [result.jac, -result.jac], 0)[:, 1:]
            gain = (np.maximum(outward_pull, 0) * is_budgeted).sum(axis=1)
            directions = np.sign(gain - budgets * loss.slope_in_decrease())
            # A cap is doubled or halved at first, and takes a smaller step after each reversal.
            is_reversed = directions * last_directions < 0
            log_step_sizes = np.where(is_reversed, log_step_sizes / 2, log_step_sizes)
            caps = caps * 2 ** (directions * log_step_sizes)
            last_directions = directions
            advance(1)
    return parameters[1:]


def _parameter_bounds(
    is_monotone: BoolArray, is_budgeted: BoolArray, caps: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return the lower and the upper bounds on the intercept, which has none, and the weights."""
    max_decrease = np.where(is_monotone, 0, np.where(is_budgeted, caps[:, None], np.inf))
    by_addition, by_removal = np.pad(max_decrease, ((0, 0), (1, 0)), constant_values=np.inf)
    return -by_addition, by_removal


class _RobustLogisticLoss:
    """The weighted, L2-penalised logistic loss, with every malicious score lowered by an attack.

    Its parameters are the intercept followed by the weights. The features and the labels are
    centred, so that the intercept need not follow every change in a weight or a cap.
    """

    def __init__(self, rows: LabelledMatrix, benign_weight: float) -> None:
        X, y = rows
        self.n_parameters: int = X.shape[1] + 1
        self._X = X.astype(np.float64)
        self._sample_weights = np.where(y == 1, 1, benign_weight)
        self._signs = 2 * y - 1
        self._feature_means = np.asarray(self._X.mean(axis=0)).ravel()
        self._centred_labels = y - y.mean()
        self._ridge = _RIDGE_PER_FEATURE * self._feature_means.sum()
        # The derivative of the loss in each sample's score, at the last call.
        self._slopes = np.zeros(len(y))

    def __call__(self, parameters: FloatArray, decrease: float) -> tuple[float, FloatArray]:
        """Return the loss and its gradient, if the attack lowers a score by `decrease`."""
        weights = parameters[1:]
        intercept = parameters[0] - self._feature_means @ weights
        margins = self._signs * (self._X @ weights + intercept - decrease * self._centred_labels)
        self._slopes = slopes = -self._signs * self._sample_weights * expit(-margins)
        gradient = self._X.T @ slopes - self._feature_means * slopes.sum() + self._ridge * weights
        penalty = self._ridge / 2 * weights @ weights
        value = self._sample_weights @ np.logaddexp(0, -margins) + penalty
        return value, np.append(slopes.sum(), gradient)

    def slope_in_decrease(self) -> float:
        """Return the derivative of the loss in `decrease`, at the last call."""
        return -float(self._slopes @ self._centred_labels)
