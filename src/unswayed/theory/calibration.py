"""The numerical analysis of a surrogate loss: its conditional risks and its ψ-transform.

The definitions are those of Bartlett, Jordan and McAuliffe (2006), "Convexity, Classification, and
Risk Bounds". Throughout, η (eta) is the probability that a point has the label 1, and θ (theta) is
2η - 1. They are computed numerically, so that they work for any loss.
"""

from functools import cached_property
from typing import Any

import numpy as np

from unswayed.errors import UnswayedError
from unswayed.theory.surrogates import Surrogate, get_surrogate
from unswayed.util.arrays import FloatArray

# The margins run from -1e12 to 1e12. They are dense around 0, where losses bend, and sparse beyond.
_POSITIVE_MARGINS = np.union1d(np.geomspace(1e-9, 1e12, 211), np.linspace(0, 8, 401))[1:]
MARGIN_GRID = np.concatenate([-_POSITIVE_MARGINS[::-1], [0], _POSITIVE_MARGINS])
# The values of θ run from 0 to 1. They are densest at both ends, where ψ bends most.
_THETA_GRID = np.sin(np.linspace(0, np.pi / 2, 2049)) ** 2

# Near θ = 0, the difference between H⁻ and H is too small to tell from rounding.
_MIN_TESTED_THETA = 2e-3
_RELATIVE_ROUNDING = 1e-12

_N_SEARCH_ROUNDS = 18
_POINTS_PER_REFINEMENT = 9
_ETA_BATCH_SIZE = 4096


class Calibration:
    """The quantities that relate a surrogate loss φ to the classification error.

    If a classifier's expected φ-loss is within δ of the best possible, its error is within ψ⁻¹(δ)
    of the best possible (Bartlett, Jordan and McAuliffe 2006). Except for `chord`, the methods
    accept a number or an array, and return the same shape.

    Infima are found on a grid and then refined, so a dip in φ that is narrower than the grid can be
    missed. The spacing is at most 0.02 for margins between -8 and 8, and grows beyond that.

    Parameters
    ----------
    phi : str or callable
        A name from `SURROGATES`, or any non-negative function of the margin. The function may be
        written for arrays or for single numbers.

    Raises
    ------
    UnswayedError
        If `phi` is an unknown name, or is negative or NaN at some margin.

    Examples
    --------
    >>> from unswayed.theory import Calibration
    >>> loss = Calibration("exponential")
    >>> loss.is_calibrated
    True
    >>> print(f"{loss.psi(0.6):.3f}")  # The closed form is 1 - √(1 - θ²).
    0.200
    """

    def __init__(self, phi: str | Surrogate) -> None:
        self._phi = get_surrogate(phi)
        if not np.all(self.phi(MARGIN_GRID) >= 0):
            raise UnswayedError("A surrogate loss must be a number of at least 0 at every margin.")

    def phi(self, margins: Any) -> Any:
        """Evaluate the surrogate loss φ.

        Parameters
        ----------
        margins : float or array-like
            Scores, each multiplied by its label ±1.

        Returns
        -------
        float or ndarray
            The loss at each margin, which is infinite if it overflows.
        """
        margins = np.asarray(margins, float)
        with np.errstate(over="ignore", divide="ignore"):
            try:
                losses = np.broadcast_to(self._phi(margins), margins.shape).astype(float)
            except (TypeError, ValueError):
                # The function was written for a single number, as with `max` or `math.exp`.
                losses = np.vectorize(self._phi_of_number, otypes=[float])(margins)
        return _unwrap_scalar(losses)

    def H(self, eta: Any) -> Any:
        """Return H(η), the lowest expected loss at a point: the infimum of η φ(a) + (1 - η) φ(-a).

        Parameters
        ----------
        eta : float or array-like
            The probability of the label 1.

        Returns
        -------
        float or ndarray

        Raises
        ------
        UnswayedError
            If `eta` is not between 0 and 1.
        """
        risks, _ = self._minimize_risk(eta, wrong_sign_only=False)
        return risks

    def H_minus(self, eta: Any) -> Any:
        """Return H⁻(η), the lowest expected loss among the scores that have the wrong sign.

        A score a has the wrong sign if it disagrees with the Bayes classifier: a (2η - 1) ≤ 0.

        Parameters
        ----------
        eta : float or array-like
            The probability of the label 1.

        Returns
        -------
        float or ndarray

        Raises
        ------
        UnswayedError
            If `eta` is not between 0 and 1.
        """
        risks, _ = self._minimize_risk(eta, wrong_sign_only=True)
        return risks

    @cached_property
    def is_calibrated(self) -> bool:
        """Whether the wrong sign always costs more: H⁻(η) > H(η) for every η except 1/2.

        The condition is symmetric about 1/2, and is tested for η from 0.501 to 1.
        """
        rounding = _RELATIVE_ROUNDING * max(float(self.H(0.5)), np.finfo(float).tiny)
        return bool(np.all(self._gaps[_THETA_GRID >= _MIN_TESTED_THETA] > rounding))

    def psi(self, theta: Any) -> Any:
        """Return ψ(θ), the convex envelope of H⁻((1 + θ) / 2) - H((1 + θ) / 2).

        Parameters
        ----------
        theta : float or array-like
            An excess classification error.

        Returns
        -------
        float or ndarray
            A lower bound on the excess surrogate loss of a classifier with that excess error.

        Raises
        ------
        UnswayedError
            If `theta` is not between 0 and 1.
        """
        thetas, values = self._envelope
        return np.interp(_check_unit_interval(theta, "theta"), thetas, values)

    def psi_inverse(self, value: Any) -> Any:
        """Return the greatest θ with ψ(θ) ≤ value.

        Parameters
        ----------
        value : float or array-like
            An excess surrogate loss.

        Returns
        -------
        float or ndarray
            An upper bound on the excess classification error. It is 1 for values from ψ(1) upwards.

        Raises
        ------
        UnswayedError
            If `value` is negative or NaN.
        """
        if not np.all(np.asarray(value) >= 0):
            raise UnswayedError("The inverse of ψ is defined only for numbers of at least 0.")
        thetas, values = self._envelope
        # Where ψ is flat, the inverse takes the right-hand end.
        is_last_with_value = np.append(np.diff(values) > 0, True)
        return np.interp(value, values[is_last_with_value], thetas[is_last_with_value])

    def chord(self, theta: float) -> tuple[FloatArray, FloatArray]:
        """Write θ as a mixture of two neighbouring points at which ψ equals H⁻ - H.

        Parameters
        ----------
        theta : float
            A number between 0 and 1.

        Returns
        -------
        ends : ndarray of shape (2,)
            The two ends of the straight segment of ψ that contains `theta`.
        weights : ndarray of shape (2,)
            Weights that sum to 1, and for which `weights @ ends` is `theta`.
        """
        thetas, _ = self._envelope
        right = min(max(int(np.searchsorted(thetas, theta)), 1), len(thetas) - 1)
        ends = thetas[right - 1 : right + 1]
        low, high = ends
        return ends, np.array([high - theta, theta - low]) / (high - low)

    def best_wrong_score(self, eta: Any) -> Any:
        """Return a score of the wrong sign whose expected loss is H⁻(η), or very nearly.

        Parameters
        ----------
        eta : float or array-like
            The probability of the label 1.

        Returns
        -------
        float or ndarray

        Raises
        ------
        UnswayedError
            If `eta` is not between 0 and 1.
        """
        _, scores = self._minimize_risk(eta, wrong_sign_only=True)
        return scores

    @cached_property
    def _gaps(self) -> FloatArray:
        """H⁻ - H for each θ of the grid."""
        etas = (1 + _THETA_GRID) / 2
        gaps: FloatArray = np.maximum(self.H_minus(etas) - self.H(etas), 0)
        return gaps

    @cached_property
    def _envelope(self) -> tuple[FloatArray, FloatArray]:
        """The corners of ψ, as an array of θ and an array of values.

        This is the lower convex hull of the gaps, by Andrew's monotone chain algorithm (1979).
        SciPy's Qhull cannot be used: it refuses points on one line, which the hinge loss gives.
        """
        corners: list[tuple[float, float]] = []
        for x, y in zip(_THETA_GRID.tolist(), self._gaps.tolist(), strict=True):
            while len(corners) > 1:
                (x0, y0), (x1, y1) = corners[-2:]
                last_corner_is_below_chord = (y1 - y0) * (x - x0) < (y - y0) * (x1 - x0)
                if last_corner_is_below_chord:
                    break
                corners.pop()
            corners.append((x, y))
        thetas, values = np.array(corners).T
        # ψ never decreases, and `psi_inverse` relies on that despite any rounding.
        return thetas, np.maximum.accumulate(values)

    def _minimize_risk(self, eta: Any, wrong_sign_only: bool) -> tuple[Any, Any]:
        """Return the lowest expected loss and a score that attains it, each shaped like `eta`."""
        etas = _check_unit_interval(eta, "eta")
        batches = np.array_split(etas.reshape(-1, 1), etas.size // _ETA_BATCH_SIZE + 1)
        risks, scores = np.hstack([self._grid_search(batch, wrong_sign_only) for batch in batches])
        return _unwrap_scalar(risks.reshape(etas.shape)), _unwrap_scalar(scores.reshape(etas.shape))

    def _grid_search(self, etas: FloatArray, wrong_sign_only: bool) -> FloatArray:
        """Minimise the expected loss for each η in a column of shape (n, 1).

        The first round tries `MARGIN_GRID`. Each later round tries a finer grid between the two
        neighbours of the best score. The result has the shape (2, n), with the losses in its first
        row and their scores in its second.
        """
        rows = np.arange(len(etas))
        best = np.full((2, len(etas)), np.inf)
        scores = MARGIN_GRID
        for _ in range(_N_SEARCH_ROUNDS):
            # A probability of 0 times an infinite loss gives NaN, which `nansum` counts as 0.
            with np.errstate(invalid="ignore", over="ignore"):
                terms = etas * self.phi(scores), (1 - etas) * self.phi(-scores)
                risks = np.nansum(terms, axis=0)
            scores = np.broadcast_to(scores, risks.shape)
            if wrong_sign_only:
                risks[scores * (2 * etas - 1) > 0] = np.inf
            columns = risks.argmin(axis=1)
            best_of_round = np.array([risks[rows, columns], scores[rows, columns]])
            best = np.where(best_of_round[0] < best[0], best_of_round, best)
            left = np.maximum(columns - 1, 0)
            right = np.minimum(columns + 1, scores.shape[1] - 1)
            scores = np.linspace(
                scores[rows, left], scores[rows, right], _POINTS_PER_REFINEMENT, axis=1
            )
        return best

    def _phi_of_number(self, margin: float) -> float:
        try:
            return float(self._phi(margin))
        except OverflowError:
            return np.inf


def _unwrap_scalar(values: FloatArray) -> Any:
    """Convert an array of no dimensions to a number, and leave any other array as it is."""
    return values[()]


def _check_unit_interval(values: Any, name: str) -> FloatArray:
    """Return the values as an array, and raise UnswayedError unless all are from 0 to 1."""
    array = np.asarray(values, float)
    if not np.all((array >= 0) & (array <= 1)):
        raise UnswayedError(f"{name} must be a number from 0 to 1.")
    return array
