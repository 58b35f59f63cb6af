"""A linear model that is trained against the worst that a budget can do to it.

If no addition may take more than c from the score, k additions take at most k * c. So the fit is
logistic regression with weights of at least -c, in which each malicious row has lost k * c.
Removals have a cap of their own. The loss is convex in the weights and the caps together.
"""

import numpy as np
from scipy.optimize import Bounds, minimize
from scipy.special import expit

from unswayed.data.table import Rows
from unswayed.util.arrays import BoolArray, FloatArray
from unswayed.util.progress import progress

# For each feature of the mean row, so that the prior on a score does not grow with its terms.
RIDGE = 0.15
_FIRST_LOSS = 0.5
_ROUNDS, _STEPS = 8, 20


def fit_linear(
    rows: Rows, benign_weight: float, barred: BoolArray, counted: BoolArray, budgets: FloatArray
) -> FloatArray:
    """The weights. Both masks have a line for rising and one for falling, as `budgets` has.

    A `barred` move must not lower the score at all, and a `counted` one costs a step.
    """
    X, y = rows[0].astype(np.float64), rows[1]
    cost, sign = np.where(y == 1, 1, benign_weight), 2 * y - 1
    # Centred, so that the first parameter, the intercept, need not follow every other.
    mean, share = np.asarray(X.mean(axis=0)).ravel(), y - y.mean()
    ridge = RIDGE * mean.sum()

    def loss(parameters: FloatArray, taken: float) -> tuple[float, FloatArray]:
        weights = parameters[1:]
        margins = sign * (X @ weights + (parameters[0] - mean @ weights) - taken * share)
        slopes[:] = -sign * cost * expit(-margins)
        gradient = X.T @ slopes - mean * slopes.sum() + ridge * weights
        value = cost @ np.logaddexp(0, -margins) + ridge / 2 * weights @ weights
        return value, np.append(slopes.sum(), gradient)

    parameters, slopes = np.zeros(X.shape[1] + 1), np.zeros(len(y))
    caps, strides, before = _FIRST_LOSS / np.maximum(budgets, 1), np.ones(2), np.zeros(2)
    with progress("Fitting the weights", "rounds", _ROUNDS) as advance:
        for _ in range(_ROUNDS):
            limits = np.where(barred, 0, np.where(counted, caps[:, None], np.inf))
            low, high = np.pad(limits, ((0, 0), (1, 0)), constant_values=np.inf) * [[-1], [1]]
            found = minimize(
                loss,
                parameters,
                (float(budgets @ caps),),
                "L-BFGS-B",
                jac=True,
                bounds=Bounds(low, high),
                options={"maxiter": _STEPS},
            )
            parameters = found.x
            # A cap grows while the weights that press on it gain more than the malware loses.
            pressure = np.where([parameters == low, parameters == high], found.jac * [[1], [-1]], 0)
            gain = (np.maximum(pressure[:, 1:], 0) * counted).sum(axis=1)
            direction = np.sign(gain + budgets * (slopes @ share))
            strides = np.where(direction * before < 0, strides / 2, strides)
            caps, before = caps * 2 ** (direction * strides), direction
            advance(1)
    return parameters[1:]
