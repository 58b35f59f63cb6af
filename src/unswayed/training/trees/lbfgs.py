"""Minimise a smooth, convex function within bounds, by projected L-BFGS.

With tens of thousands of bounded parameters, SciPy's L-BFGS-B spends several times as long on its
own bookkeeping as our loss takes to evaluate. This method takes about as many steps, and each costs
only a few vector operations.
"""

from collections import deque
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from unswayed.util.arrays import FloatArray

_MEMORY = 8
_MAX_HALVINGS = 20
# A step must achieve this share of the decrease that the gradient promises (Armijo's rule).
_SUFFICIENT_DECREASE = 1e-4
# The search ends when a step lowers the value by less than this share of it.
_TOLERANCE = 1e-9


class Minimum(NamedTuple):
    """The last point of a search, and the gradient there."""

    point: FloatArray
    gradient: FloatArray


class _Update(NamedTuple):
    """A step, and how the gradient changed along it."""

    step: FloatArray
    change: FloatArray


def minimize(
    function: Callable[[FloatArray], tuple[float, FloatArray]],
    start: FloatArray,
    bounds: tuple[FloatArray, FloatArray],
    curvatures: FloatArray,
    max_steps: int,
) -> Minimum:
    """Minimise a function that returns its value and its gradient.

    `curvatures` is a guess at the diagonal of its Hessian, which greatly speeds up the search.

    Examples
    --------
    >>> target = np.array([-1.0, 0.5, 3.0])
    >>> def distance(x):
    ...     return ((x - target) ** 2).sum(), 2 * (x - target)
    >>> minimize(distance, np.zeros(3), (np.zeros(3), np.ones(3)), np.ones(3), 9).point.round(6)
    array([0. , 0.5, 1. ])
    """
    lower, upper = bounds
    point = np.clip(start, lower, upper)
    value, gradient = function(point)
    updates: deque[_Update] = deque(maxlen=_MEMORY)
    for _ in range(max_steps):
        # A parameter that the gradient presses against its bound stays there for this step.
        is_free = np.where(gradient > 0, point > lower, point < upper)
        direction = is_free * _newton_direction(is_free * gradient, updates, curvatures)
        for _ in range(_MAX_HALVINGS):
            new_point = np.clip(point + direction, lower, upper)
            new_value, new_gradient = function(new_point)
            promised = float(gradient @ (point - new_point))
            if value - new_value >= _SUFFICIENT_DECREASE * max(promised, 0):
                break
            direction /= 2
        else:
            break
        update = _Update(new_point - point, is_free * (new_gradient - gradient))
        if update.step @ update.change > 0:
            updates.append(update)
        has_converged = value - new_value <= _TOLERANCE * abs(value)
        point, value, gradient = new_point, new_value, new_gradient
        if has_converged:
            break
    return Minimum(point, gradient)


def _newton_direction(
    gradient: FloatArray, updates: Sequence[_Update], curvatures: FloatArray
) -> FloatArray:
    """Multiply the negative gradient by an estimate of the inverse Hessian (the two loops)."""
    direction = -gradient
    if not updates:
        direction /= curvatures
        # Nothing is known of the scale yet, so no parameter moves by more than 1.
        return direction / max(np.abs(direction).max(), 1)
    products = [step @ change for step, change in updates]
    factors = []
    for (step, change), product in zip(reversed(updates), reversed(products), strict=True):
        factors.append(step @ direction / product)
        direction -= factors[-1] * change
    last_change = updates[-1].change
    direction *= products[-1] / (last_change @ (last_change / curvatures)) / curvatures
    for (step, change), product, factor in zip(updates, products, reversed(factors), strict=True):
        direction += (factor - change @ direction / product) * step
    return direction
