"""The functions that turn a member's score into its part of a model's probability.

None of them ever decreases, and all accept infinities.
"""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np
from scipy.special import expit
from sklearn import calibration
from sklearn.isotonic import IsotonicRegression

from unswayed.errors import UnsupportedModelError
from unswayed.models.values.model import Link
from unswayed.util.arrays import FloatArray

# Temperature scaling adds this to a probability before it takes the logarithm.
_TEMPERATURE_EPSILON = 1e-12
_LARGEST_SCORE = 1e100


def chained(*links: Link | None) -> Link:
    """Return the link that applies some links in turn. None stands for the identity."""
    return lambda scores: reduce(lambda values, link: link(values), filter(None, links), scores)


def shifted(offset: float) -> Link:
    return partial(np.add, offset)


def weighted(weight: float) -> Link:
    return partial(np.multiply, weight)


def sigmoid(steepness: float) -> Link:
    return lambda scores: expit(steepness * scores)


def modified_huber(scores: FloatArray) -> FloatArray:
    return (np.clip(scores, -1, 1) + 1) / 2


def vote_above(threshold: float) -> Link:
    return lambda scores: (scores > threshold).astype(np.float64)


def calibration_link(calibrator: Any, takes_probability: bool, sign: int) -> tuple[Link, int]:
    """Return a link to the calibrated probability of the malicious class, and its input's sign.

    The link takes the inner estimator's decision function times that sign or, if it has none, its
    probability of the second class (for the sign 1) or of the first (for -1).
    """
    curve, rises = _calibration_curve(calibrator, takes_probability)
    inner_sign = sign if rises else -sign

    def link(scores: FloatArray) -> FloatArray:
        scores = np.clip(scores, -_LARGEST_SCORE, _LARGEST_SCORE)
        if inner_sign < 0:
            scores = 1 - scores if takes_probability else -scores
        return curve(scores) if sign > 0 else 1 - curve(scores)

    return link, inner_sign


def _calibration_curve(
    calibrator: Any, takes_probability: bool
) -> tuple[Callable[[FloatArray], FloatArray], bool]:
    """Return the calibrated probability of the second class, and whether it rises."""
    if type(calibrator) is calibration._SigmoidCalibration:
        slope, intercept = -float(calibrator.a_), -float(calibrator.b_)
        return lambda scores: expit(slope * scores + intercept), slope >= 0
    if type(calibrator) is IsotonicRegression and calibrator.out_of_bounds == "clip":
        knots, values = calibrator.X_thresholds_, calibrator.y_thresholds_
        return lambda scores: np.interp(scores, knots, values), bool(calibrator.increasing_)
    if type(calibrator) is getattr(calibration, "_TemperatureScaling", None):
        steepness = float(calibrator.beta_)
        if takes_probability:
            return chained(_softened_logit, sigmoid(steepness)), True
        return sigmoid(2 * steepness), True
    raise UnsupportedModelError("its calibration is of an unknown kind")


def _softened_logit(probabilities: FloatArray) -> FloatArray:
    second = np.clip(probabilities, 0, 1)
    return np.log(second + _TEMPERATURE_EPSILON) - np.log(1 - second + _TEMPERATURE_EPSILON)
