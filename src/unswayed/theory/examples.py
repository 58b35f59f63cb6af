"""The worked examples of Wang, Meng, Christodorescu and Jha."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import linprog

from unswayed.errors import UnswayedError
from unswayed.theory.accuracy import Distribution
from unswayed.theory.graph import RelationGraph
from unswayed.util.arrays import FloatArray

_SOLVED, _INFEASIBLE = 0, 2


class Capacity(NamedTuple):
    """The weights of x1, x1', x2, x3 and x4, and then the bias. None where there are none."""

    before: FloatArray | None
    after: FloatArray | None


def figure_1() -> dict[str, Distribution]:
    """Normalising keeps natural accuracy; keeps only robust accuracy; or loses some of that too."""
    one_way, both_ways = [("x", "z")], [("x", "z"), ("z", "x")]
    fork = [("x", "z1"), ("x", "z2")]
    return {
        "left": Distribution(RelationGraph(one_way), ["x", "z"], [0, 0]),
        "middle": Distribution(RelationGraph(both_ways), ["x", "z"], [0, 1]),
        "right": Distribution(RelationGraph(fork), ["x", "z1", "z2"], [0, 1, 2], [2, 49, 49]),
    }


def claim_2() -> Capacity:
    """Linear models for Claim 2's label, before and after x1 and x1' are normalised."""
    graph = RelationGraph({"swap": [["x1", "x1'"]]}, names=["x1", "x1'", "x2", "x3", "x4"])
    X = graph.features(graph.nodes)
    x1, twin, x2, x3, x4 = X.T > 0
    signs = np.where(x2 & x3 | (x1 | twin) & (x2 | x3 & x4), 1.0, -1.0)
    forms = graph.features(list(map(graph.normal_form, graph.nodes)))
    return Capacity(_separator(X, signs), _separator(forms, signs))


def _separator(X: FloatArray, signs: FloatArray) -> FloatArray | None:
    """Weights can be scaled, so a margin of 1 on finitely many rows asks no more than any other."""
    margins = signs[:, None] * np.column_stack([X, np.ones(len(X))])
    result = linprog(np.zeros(margins.shape[1]), -margins, -np.ones(len(X)), bounds=(None, None))
    if result.status not in (_SOLVED, _INFEASIBLE):
        raise UnswayedError(f"The linear program was not decided: {result.message}")
    return np.asarray(result.x) if result.status == _SOLVED else None
