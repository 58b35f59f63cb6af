"""Natural, boundary and robust error of a binary classifier. A score of exactly 0 is an error."""

from collections.abc import Callable
from dataclasses import dataclass
from math import ceil
from typing import Any, NamedTuple

import numpy as np
from scipy.spatial import KDTree

from unswayed.errors import UnswayedError
from unswayed.threats import Threat, ThreatLike
from unswayed.util.arrays import FloatArray
from unswayed.util.checks import check_number

MAX_PAIRS = 50_000_000
_POINTS_A_CELL = 10


class Errors(NamedTuple):
    natural: float
    boundary: float
    robust: float


@dataclass(frozen=True)
class Scores:
    """A score function f on a distribution: all that the theory needs of either.

    For each point: f there, the least and the greatest f in its ball, Pr(Y = 1), and its mass.
    """

    own: FloatArray
    lowest: FloatArray
    highest: FloatArray
    eta: FloatArray
    mass: FloatArray

    def __post_init__(self) -> None:
        if len({np.shape(values) for values in vars(self).values()}) > 1 or not np.size(self.own):
            raise UnswayedError("Each of one or more points needs one score, label and mass.")
        if not np.all((self.lowest <= self.own) & (self.own <= self.highest)):
            raise UnswayedError("Each score must be a number between its lowest and its highest.")
        if not np.all((self.eta >= 0) & (self.eta <= 1)):
            raise UnswayedError("A label is 1, or 0 or -1, or the probability of 1.")
        if not (np.all(self.mass >= 0) and np.isclose(np.sum(self.mass), 1)):
            raise UnswayedError("The masses must be at least 0, and sum to 1.")

    @classmethod
    def on_points(
        cls,
        f: Callable[[FloatArray], Any],
        points: Any,
        y: Any,
        threat: ThreatLike,
        mass: Any = None,
    ) -> "Scores":
        """Exact, where `points` are the whole space. `y` holds labels, or each one's Pr(Y = 1)."""
        ball, points = Threat.load(threat).as_ball(), np.asarray(points, float)
        own, tree = np.ravel(f(points)).astype(float), KDTree(points.reshape(len(points), -1))
        if len(own) != len(points):
            raise UnswayedError(f"f must give one score for each of the {len(points):,} points.")
        # On a grid of tenths, 0.4 - 0.1 must still be within 0.3.
        reach = {"r": ball.radius * (1 + 1e-9), "p": 2 if ball.norm == "l2" else np.inf}
        if tree.count_neighbors(tree, **reach) > MAX_PAIRS:
            raise UnswayedError(f"Over {MAX_PAIRS:,} pairs of points are neighbours. Use fewer.")
        pairs, lowest, highest = tree.query_pairs(**reach, output_type="ndarray"), own + 0, own + 0
        for point, neighbour in pairs.T, pairs.T[::-1]:
            np.minimum.at(lowest, point, own[neighbour])
            np.maximum.at(highest, point, own[neighbour])
        return cls(own, lowest, highest, *_distribution(y, mass))

    @classmethod
    def of_module(
        cls, module: Any, x: Any, y: Any, threat: ThreatLike, attack: Any = None
    ) -> "Scores":
        """For a torch module with one score or two. `attack`, PGD by default, finds the extremes.

        It may miss them, so the boundary and robust errors are lower estimates.
        """
        from unswayed.attacks import PGD

        down, up = ((attack or PGD())(module, x, np.full(len(x), k), threat) for k in (1, 0))
        own, lowest, other, highest = (
            values.double().numpy(force=True)
            for values in (down.clean_scores, down.scores, -up.clean_scores, -up.scores)
        )
        if not np.allclose(own, other, rtol=1e-3, atol=1e-5):
            raise UnswayedError("The theory needs a module with two classes and no randomness.")
        return cls(own, lowest, np.maximum(highest, own), *_distribution(y, None))

    def mean(self, if_positive: Any, if_negative: Any) -> float:
        """The expectation of a quantity that depends on the point and on its label."""
        weights = np.concatenate([self.mass * self.eta, self.mass * (1 - self.eta)])
        values = np.concatenate(np.broadcast_arrays(if_positive, if_negative, self.own)[:2])
        return float(weights[weights > 0] @ values[weights > 0])

    def errors(self) -> Errors:
        """Each from its own definition. R_rob = R_nat + R_bdy follows."""
        own = self.own
        is_near_boundary = np.minimum(np.sign(own) * self.lowest, np.sign(own) * self.highest) <= 0
        return Errors(
            self.mean(own <= 0, -own <= 0),
            self.mean(is_near_boundary & (own > 0), is_near_boundary & (-own > 0)),
            self.mean(self.lowest <= 0, -self.highest <= 0),
        )

    @property
    def bayes_error(self) -> float:
        """R*_nat, if the points are distinct."""
        return float(self.mass @ np.minimum(self.eta, 1 - self.eta))


def toy_example(epsilon: float = 0.05) -> dict[str, Errors]:
    """The slides' table: x is uniform on [0, 1], and its label flips after every ε."""
    check_number("epsilon", epsilon)
    if not 1e-5 <= epsilon <= 0.5:
        raise UnswayedError(f"epsilon must lie from 0.00001 to 0.5, and is {epsilon}.")
    width = epsilon / _POINTS_A_CELL
    starts = np.arange(ceil(round(1 / width, 6))) * width
    points, mass = starts + width / 2, np.minimum(width, 1 - starts)

    def eta(x: FloatArray) -> FloatArray:
        return np.floor(x / epsilon) % 2

    classifiers: dict[str, Callable[[FloatArray], Any]] = {
        "Bayes optimal": lambda x: np.sign(2 * eta(x) - 1),
        "all-one": np.ones_like,
    }
    return {
        name: Scores.on_points(f, points, eta(points), f"linf:{epsilon}", mass).errors()
        for name, f in classifiers.items()
    }


def _distribution(y: Any, mass: Any) -> tuple[FloatArray, FloatArray]:
    labels = np.array(y.tolist() if hasattr(y, "tolist") else y, float).ravel()
    weights = np.ones_like(labels) if mass is None else np.asarray(mass, float)
    return np.where(labels == -1, 0, labels), weights / weights.sum()
