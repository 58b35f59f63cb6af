"""The upper bound on the robust error, and a distribution on which it is tight."""

from dataclasses import dataclass

import numpy as np

from unswayed.errors import UnswayedError
from unswayed.theory.calibration import MARGINS, Calibration
from unswayed.theory.risks import Scores
from unswayed.theory.surrogates import Surrogate
from unswayed.util.checks import check_number


@dataclass(frozen=True)
class UpperBound:
    """excess_robust_error ≤ natural_term + boundary_term."""

    excess_robust_error: float
    """R_rob(f) - R*_nat."""
    surrogate_risk: float
    """R_φ(f)."""
    excess_surrogate_risk: float
    """R_φ(f) - R*_φ."""
    natural_term: float
    """ψ⁻¹ of that."""
    boundary_term: float
    """The mean of max φ(f(x') f(x) / λ)."""

    @property
    def value(self) -> float:
        return self.natural_term + self.boundary_term

    @property
    def gap(self) -> float:
        return self.value - self.excess_robust_error


@dataclass(frozen=True)
class TightExample:
    """Two points whose balls do not meet, with f constant on each; and the λ to use."""

    scores: Scores
    lam: float


def upper_bound(scores: Scores, phi: str | Surrogate = "hinge", lam: float = 1.0) -> UpperBound:
    """The bound for the distribution that `scores` holds, whose R*_nat and R*_φ are computed.

    For a sample with one label a point, that is its empirical distribution.
    """
    check_number("lam", lam)
    return _bound(scores, _calibrated(phi), lam)


def _bound(scores: Scores, loss: Calibration, lam: float) -> UpperBound:
    own = scores.own
    risk = scores.mean(loss.phi(own), loss.phi(-own))
    etas, places = np.unique(scores.eta, return_inverse=True)
    excess = max(risk - float(scores.mass @ loss.H(etas)[places]), 0.0)
    worst = np.max([loss.phi(own * other / lam) for other in (scores.lowest, scores.highest)], 0)
    terms = float(loss.psi_inverse(excess)), scores.mean(worst, worst)
    return UpperBound(scores.errors().robust - scores.bayes_error, risk, excess, *terms)


def tight_example(
    theta: float, phi: str | Surrogate = "hinge", slack: float = 1e-3
) -> TightExample:
    """A case where R_rob - R*_nat = θ, and R_φ - R*_φ ≤ ψ(θ - boundary term) + slack.

    f is wrong on both points, as cheaply as φ allows; a small λ then takes the boundary term to 0.
    """
    check_number("slack", slack)
    loss = _calibrated(phi)
    wanted = loss.psi(theta)
    if loss.phi(MARGINS[-1]) > 1e-9:
        raise UnswayedError("The bound is tight only for a surrogate that falls to 0.")
    thetas, mass = loss.chord(theta)
    eta = (1 + thetas) / 2
    cheapest = -np.abs(loss.best_wrong_score(eta))
    # At 0, where the cheapest score usually lies, φ(f f / λ) would stay φ(0) for every λ.
    for least in 0.1 ** np.arange(1, 13):
        own = np.minimum(cheapest, -least)
        example = TightExample(Scores(own, own, own, eta, mass), least**2 / MARGINS[-1])
        if _bound(example.scores, loss, example.lam).excess_surrogate_risk <= wanted + slack / 2:
            return example
    raise UnswayedError(f"No example was found within a slack of {slack:g}. Allow more.")


def _calibrated(phi: str | Surrogate) -> Calibration:
    loss = Calibration(phi)
    if not loss.is_calibrated:
        raise UnswayedError("The bound needs a surrogate that is classification-calibrated.")
    if np.any(loss.phi(MARGINS[MARGINS <= 0]) < 1 - 1e-12):
        raise UnswayedError("The bound needs φ ≥ 1 at every margin up to 0. Scale φ up.")
    return loss
