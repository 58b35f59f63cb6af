"""The worked examples of Wang et al., "Robust Learning against Logical Adversaries"."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import linprog

from unswayed.errors import UnswayedError
from unswayed.theory.accuracy import Distribution
from unswayed.theory.graph import RelationGraph
from unswayed.util.arrays import FloatArray

# These are status codes of `linprog`.
_SOLVED = 0
_INFEASIBLE = 2


class Capacity(NamedTuple):
    """The result of `claim_2`: a perfect linear model before and after normalising, if one exists.

    A model is an array of the weights of x1, x1', x2, x3 and x4, followed by the bias.

    Attributes
    ----------
    before : ndarray of shape (6,) or None
        A model for the original samples, or None if there is none.
    after : ndarray of shape (6,) or None
        A model for their normal forms, or None if there is none.
    """

    before: FloatArray | None
    after: FloatArray | None


def figure_1() -> dict[str, Distribution]:
    """Return the three distributions of Figure 1 in Wang et al., on the cost of normalising.

    Returns
    -------
    dict of str to Distribution
        In "left", x can become z and both have the same label, so normalising costs nothing. In
        "middle", x and z can become each other but have different labels, so normalising costs
        natural accuracy but no robust accuracy. In "right", a rare x can become either z1 or z2,
        and all three labels differ. Normalising then costs robust accuracy too.

    Examples
    --------
    >>> from unswayed.theory import figure_1
    >>> right = figure_1()["right"]
    >>> round(right.best_normalized_accuracy(), 2), round(right.best_robust_accuracy(), 2)
    (0.49, 0.98)
    """
    one_way = RelationGraph([("x", "z")])
    both_ways = RelationGraph([("x", "z"), ("z", "x")])
    fork = RelationGraph([("x", "z1"), ("x", "z2")])
    return {
        "left": Distribution(one_way, X=["x", "z"], y=[0, 0]),
        "middle": Distribution(both_ways, X=["x", "z"], y=[0, 1]),
        "right": Distribution(fork, X=["x", "z1", "z2"], y=[0, 1, 2], mass=[2, 49, 49]),
    }


def claim_2() -> Capacity:
    """Check Claim 2 of Wang et al., that normalising can make a problem linearly separable.

    There are five 0/1 features, of which x1 and x1' can be swapped. Write s for "x1 or x1'". The
    label is 1 if x2 and x3 hold, or s and x2, or s and x3 and x4. A linear program looks for a
    linear model that classifies all 32 samples correctly, before and after normalising.

    Returns
    -------
    Capacity
        A named tuple (before, after). Each holds the five weights and the bias of such a model, or
        None if there is none.

    Examples
    --------
    >>> from unswayed.theory import claim_2
    >>> models = claim_2()
    >>> models.before is None, models.after.shape
    (True, (6,))
    """
    graph = RelationGraph({"swap": [["x1", "x1'"]]}, names=["x1", "x1'", "x2", "x3", "x4"])
    X = graph.features(graph.nodes)
    x1, x1_alias, x2, x3, x4 = X.T > 0
    either = x1 | x1_alias
    signs = np.where((x2 & x3) | (either & x2) | (either & x3 & x4), 1.0, -1.0)
    normalized = graph.features(list(map(graph.normal_form, graph.nodes)))
    return Capacity(before=_linear_separator(X, signs), after=_linear_separator(normalized, signs))


def _linear_separator(X: FloatArray, signs: FloatArray) -> FloatArray | None:
    """Return weights and a bias whose scores have the given signs, or None if there are none.

    The program asks for a margin of at least 1. On finitely many samples that is no stricter than
    any positive margin, because the weights can be scaled up.
    """
    signed_inputs = signs[:, None] * np.column_stack([X, np.ones(len(X))])
    result = linprog(
        c=np.zeros(signed_inputs.shape[1]),
        A_ub=-signed_inputs,
        b_ub=-np.ones(len(X)),
        bounds=(None, None),
    )
    if result.status not in (_SOLVED, _INFEASIBLE):
        raise UnswayedError(f"The solver could not decide the linear program: {result.message}")
    return np.asarray(result.x) if result.status == _SOLVED else None
