"""The upper bound on the robust error that motivates TRADES, and an example on which it is tight.

Both results are from Zhang et al. (2019). R_rob, R_nat and R_φ are the robust error, the natural
error and the expected surrogate loss of a score function f. A star marks the best value that any
function achieves. For any λ > 0,

    R_rob - R*_nat ≤ ψ⁻¹(R_φ - R*_φ) + E max φ(f(x') f(x) / λ),

where the maximum is over the points x' in the Lp ball around x, and ψ is the transform that
`Calibration` computes.
"""

from dataclasses import dataclass

import numpy as np

from unswayed.errors import UnswayedError
from unswayed.theory.calibration import MARGIN_GRID, Calibration
from unswayed.theory.risks import Scores
from unswayed.theory.surrogates import Surrogate
from unswayed.util.checks import check_number

_MAX_MARGIN = MARGIN_GRID[-1]
# A loss that is this small at the largest margin is taken to tend to 0.
_NEGLIGIBLE_LOSS = 1e-9
_ROUNDING = 1e-12
# `tight_example` tries scores at these distances from 0, from 0.1 down to 1e-12.
_SCORE_MAGNITUDES = 0.1 ** np.arange(1, 13)


@dataclass(frozen=True)
class UpperBound:
    """Both sides of the TRADES bound: excess_robust_error ≤ natural_term + boundary_term.

    Attributes
    ----------
    excess_robust_error : float
        R_rob - R*_nat: the robust error minus the lowest possible natural error.
    surrogate_risk : float
        R_φ: the expected surrogate loss.
    excess_surrogate_risk : float
        R_φ - R*_φ: the expected surrogate loss minus its lowest possible value.
    natural_term : float
        ψ⁻¹(R_φ - R*_φ), which bounds the excess natural error.
    boundary_term : float
        The mean of max φ(f(x') f(x) / λ), which bounds the boundary error.

    Examples
    --------
    >>> from unswayed.theory import Scores, upper_bound
    >>> scores = Scores.on_points(lambda x: x, [-1, 1], y=[0, 1], threat="linf:0.5")
    >>> bound = upper_bound(scores, "hinge", lam=2)
    >>> print(f"{bound.natural_term:.2f} + {bound.boundary_term:.2f} = {bound.value:.2f}")
    0.00 + 0.50 = 0.50
    """

    excess_robust_error: float
    surrogate_risk: float
    excess_surrogate_risk: float
    natural_term: float
    boundary_term: float

    @property
    def value(self) -> float:
        """The right-hand side of the bound: `natural_term + boundary_term`."""
        return self.natural_term + self.boundary_term

    @property
    def gap(self) -> float:
        """How far the bound is above the quantity that it bounds."""
        return self.value - self.excess_robust_error


@dataclass(frozen=True)
class TightExample:
    """The arguments for `upper_bound` that make the bound almost an equality.

    Attributes
    ----------
    scores : Scores
        Two points whose Lp balls do not meet, and a score function that is constant on each ball.
    lam : float
        The value of λ.

    Examples
    --------
    >>> from unswayed.theory import tight_example
    >>> example = tight_example(0.25)
    >>> len(example.scores.own), bool(example.lam > 0)
    (2, True)
    """

    scores: Scores
    lam: float


def upper_bound(scores: Scores, phi: str | Surrogate = "hinge", lam: float = 1.0) -> UpperBound:
    """Evaluate both sides of the TRADES bound on the robust error (Zhang et al. 2019).

    R*_nat and R*_φ are computed for the distribution in `scores`, whose points are assumed to be
    distinct. For a data set with one label for each point, that is the empirical distribution. The
    maximum over a ball is taken at its lowest and highest score, which is exact if φ is decreasing
    or convex.

    Parameters
    ----------
    scores : Scores
        The classifier's scores on the distribution.
    phi : str or callable, default "hinge"
        The surrogate loss: a name from `SURROGATES`, or a function of the margin.
    lam : float, default 1.0
        The positive parameter λ, which scales the margins in the boundary term.

    Returns
    -------
    UpperBound

    Raises
    ------
    UnswayedError
        If `lam` is not positive, or if φ is not classification-calibrated or is below 1 at some
        margin up to 0.

    Examples
    --------
    The two middle points are classified correctly, but an attacker can exchange them.

    >>> from unswayed.theory import Scores, upper_bound
    >>> scores = Scores.on_points(lambda x: x, [-3, -1, 1, 3], y=[0, 0, 1, 1], threat="linf:2")
    >>> bound = upper_bound(scores, "hinge", lam=2)
    >>> print(f"{bound.excess_robust_error:.2f} <= {bound.value:.2f}")
    0.50 <= 0.75
    """
    check_number("lam", lam)
    return _evaluate_bound(scores, _checked_calibration(phi), lam)


def tight_example(
    theta: float, phi: str | Surrogate = "hinge", slack: float = 1e-3
) -> TightExample:
    """Construct an example which shows that the TRADES bound cannot be improved in general.

    In the example, R_rob - R*_nat = θ, and R_φ - R*_φ ≤ ψ(θ - boundary term) + slack (Zhang et al.
    2019). The score has the wrong sign on both points, at the lowest loss that φ allows. A small λ
    then takes the boundary term towards 0.

    Parameters
    ----------
    theta : float
        The excess robust error θ, from 0 to 1.
    phi : str or callable, default "hinge"
        The surrogate loss, as in `upper_bound`. It must also tend to 0 for large margins.
    slack : float, default 0.001
        How far the excess surrogate loss may be above the lowest value that the bound allows.

    Returns
    -------
    TightExample

    Raises
    ------
    UnswayedError
        If an argument does not meet these conditions, or no example is found within `slack`.

    Examples
    --------
    >>> from unswayed.theory import tight_example, upper_bound
    >>> example = tight_example(0.25, "hinge")
    >>> bound = upper_bound(example.scores, "hinge", example.lam)
    >>> print(f"{bound.excess_robust_error:.2f} <= {bound.value:.2f}")
    0.25 <= 0.25
    """
    check_number("slack", slack)
    loss = _checked_calibration(phi)
    lowest_excess_risk = loss.psi(theta)
    if loss.phi(_MAX_MARGIN) > _NEGLIGIBLE_LOSS:
        raise UnswayedError(
            "The bound is tight only for a surrogate loss that tends to 0 for large margins. "
            "Choose another phi, such as hinge."
        )
    thetas, mass = loss.chord(theta)
    eta = (1 + thetas) / 2
    best_wrong_scores = -np.abs(loss.best_wrong_score(eta))
    # The best wrong score is usually 0, where φ(f f / λ) would be φ(0) for every λ. So we keep the
    # scores slightly below 0, and choose λ to make f f / λ at least the largest margin.
    for magnitude in _SCORE_MAGNITUDES:
        values = np.minimum(best_wrong_scores, -magnitude)
        scores = Scores(own=values, lowest=values, highest=values, eta=eta, mass=mass)
        lam = magnitude**2 / _MAX_MARGIN
        excess_risk = _evaluate_bound(scores, loss, lam).excess_surrogate_risk
        if excess_risk <= lowest_excess_risk + slack / 2:
            return TightExample(scores=scores, lam=lam)
    raise UnswayedError(f"No example was found within a slack of {slack:g}. Use a larger slack.")


def _evaluate_bound(scores: Scores, loss: Calibration, lam: float) -> UpperBound:
    """Compute the terms of the bound for arguments that have already been checked."""
    risk = scores.mean(if_positive=loss.phi(scores.own), if_negative=loss.phi(-scores.own))
    # H is slow to compute, and most points share one of a few values of η.
    distinct_etas, eta_indices = np.unique(scores.eta, return_inverse=True)
    lowest_risk = float(scores.mass @ loss.H(distinct_etas)[eta_indices])
    excess_risk = max(risk - lowest_risk, 0.0)
    boundary_losses = np.maximum(
        loss.phi(scores.own * scores.lowest / lam), loss.phi(scores.own * scores.highest / lam)
    )
    return UpperBound(
        excess_robust_error=scores.errors().robust - scores.bayes_error,
        surrogate_risk=risk,
        excess_surrogate_risk=excess_risk,
        natural_term=float(loss.psi_inverse(excess_risk)),
        boundary_term=scores.mean(if_positive=boundary_losses, if_negative=boundary_losses),
    )


def _checked_calibration(phi: str | Surrogate) -> Calibration:
    """Return the analysis of φ, and raise UnswayedError if the bound does not hold for it."""
    loss = Calibration(phi)
    if not loss.is_calibrated:
        raise UnswayedError(
            "The bound needs a surrogate loss that is classification-calibrated. "
            "Choose another phi, such as hinge."
        )
    if np.any(loss.phi(MARGIN_GRID[MARGIN_GRID <= 0]) < 1 - _ROUNDING):
        raise UnswayedError(
            "The bound needs φ ≥ 1 at every margin up to 0. Multiply phi by a larger constant."
        )
    return loss
