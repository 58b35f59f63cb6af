"""H, H⁻ and the ψ-transform of any surrogate (Bartlett, Jordan and McAuliffe 2006), numerically."""

from functools import cached_property
from typing import Any

import numpy as np

from unswayed.errors import UnswayedError
from unswayed.theory.surrogates import Surrogate, surrogate
from unswayed.util.arrays import FloatArray

# Margins from -1e12 to 1e12: dense around 0, where losses bend, and sparse beyond.
_POSITIVE = np.union1d(np.geomspace(1e-9, 1e12, 211), np.linspace(0, 8, 401))[1:]
MARGINS = np.concatenate([-_POSITIVE[::-1], [0], _POSITIVE])
# ψ bends most at either end.
_THETAS = np.sin(np.linspace(0, np.pi / 2, 2049)) ** 2
_ZOOMS, _POINTS_A_ZOOM = 18, 9
_AT_ONCE = 4096


class Calibration:
    """`phi` is a function of the margin, or one of SURROGATES. Methods take numbers or arrays.

    Infima are found on a grid and refined, so a dip of φ narrower than the grid can be missed.
    """

    def __init__(self, phi: str | Surrogate) -> None:
        self._phi = surrogate(phi)
        if not np.all(self.phi(MARGINS) >= 0):
            raise UnswayedError("A surrogate must be a number of at least 0 at every margin.")

    def phi(self, margins: Any) -> Any:
        margins = np.asarray(margins, float)
        with np.errstate(over="ignore", divide="ignore"):
            try:
                return np.broadcast_to(self._phi(margins), margins.shape).astype(float)[()]
            except (TypeError, ValueError):  # written for one number, as with `max` or `math.exp`
                return np.vectorize(self._at_one, otypes=[float])(margins)[()]

    def H(self, eta: Any) -> Any:
        """The least conditional risk: the infimum of η φ(a) + (1 - η) φ(-a)."""
        return self._least(eta, must_err=False)[0]

    def H_minus(self, eta: Any) -> Any:
        """The same over the scores that disagree with Bayes: a (2η - 1) ≤ 0."""
        return self._least(eta, must_err=True)[0]

    @cached_property
    def is_calibrated(self) -> bool:
        """Whether H⁻(η) > H(η) for every η but 1/2, tested from 0.501 on."""
        rounding = 1e-12 * max(float(self.H(0.5)), np.finfo(float).tiny)
        return bool(np.all(self._gaps[_THETAS >= 2e-3] > rounding))

    def psi(self, theta: Any) -> Any:
        """The convex envelope of H⁻((1 + θ) / 2) - H((1 + θ) / 2), for θ from 0 to 1."""
        return np.interp(_within_0_and_1(theta, "theta"), *self._envelope)

    def psi_inverse(self, value: Any) -> Any:
        """The greatest θ with ψ(θ) ≤ value, which is 1 from ψ(1) on."""
        if not np.all(np.asarray(value) >= 0):
            raise UnswayedError("The inverse of ψ takes numbers from 0.")
        thetas, values = self._envelope
        is_last = np.append(np.diff(values) > 0, True)
        return np.interp(value, values[is_last], thetas[is_last])

    def chord(self, theta: float) -> tuple[FloatArray, FloatArray]:
        """Two θ at which the envelope touches, and the weights with which they mix to `theta`."""
        thetas = self._envelope[0]
        after = min(max(int(np.searchsorted(thetas, theta)), 1), len(thetas) - 1)
        low, high = ends = thetas[after - 1 : after + 1]
        return ends, np.array([high - theta, theta - low]) / (high - low)

    def best_wrong_score(self, eta: Any) -> Any:
        """A score at which H⁻ is reached, or nearly."""
        return self._least(eta, must_err=True)[1]

    @cached_property
    def _gaps(self) -> FloatArray:
        etas = (1 + _THETAS) / 2
        gaps: FloatArray = np.maximum(self.H_minus(etas) - self.H(etas), 0)
        return gaps

    @cached_property
    def _envelope(self) -> tuple[FloatArray, FloatArray]:
        """The corners of the lower convex hull. Qhull would refuse the hinge's straight line."""
        corners: list[tuple[float, float]] = []
        for x, y in zip(_THETAS.tolist(), self._gaps.tolist(), strict=True):
            while len(corners) > 1:
                (x0, y0), (x1, y1) = corners[-2:]
                if (y1 - y0) * (x - x0) < (y - y0) * (x1 - x0):
                    break
                corners.pop()
            corners.append((x, y))
        thetas, values = np.array(corners).T
        return thetas, np.maximum.accumulate(values)

    def _least(self, eta: Any, must_err: bool) -> tuple[Any, Any]:
        etas = _within_0_and_1(eta, "eta")
        parts = np.array_split(etas.reshape(-1, 1), etas.size // _AT_ONCE + 1)
        values, scores = np.hstack([self._search(part, must_err) for part in parts])
        return values.reshape(etas.shape)[()], scores.reshape(etas.shape)[()]

    def _search(self, etas: FloatArray, must_err: bool) -> FloatArray:
        """The least risk for each η of a column, and its score: a grid, then zooms on its best."""
        rows, best, scores = np.arange(len(etas)), np.full((2, len(etas)), np.inf), MARGINS
        for _ in range(_ZOOMS):
            with np.errstate(invalid="ignore", over="ignore"):  # 0 times infinity counts as 0
                sides = etas * self.phi(scores), (1 - etas) * self.phi(-scores)
                risks = np.nansum(sides, axis=0)
            scores = np.broadcast_to(scores, risks.shape)
            if must_err:
                risks[scores * (2 * etas - 1) > 0] = np.inf
            place = risks.argmin(axis=1)
            found = np.array([risks[rows, place], scores[rows, place]])
            best = np.where(found[0] < best[0], found, best)
            left, right = (np.clip(place + side, 0, scores.shape[1] - 1) for side in (-1, 1))
            scores = np.linspace(scores[rows, left], scores[rows, right], _POINTS_A_ZOOM, axis=1)
        return best

    def _at_one(self, margin: float) -> float:
        try:
            return float(self._phi(margin))
        except OverflowError:
            return np.inf


def _within_0_and_1(values: Any, name: str) -> FloatArray:
    array = np.asarray(values, float)
    if not np.all((array >= 0) & (array <= 1)):
        raise UnswayedError(f"{name} must lie from 0 to 1.")
    return array
