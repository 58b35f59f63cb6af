"""Exact work with floating-point numbers: where rounding to float32 changes, and bisection."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from unswayed.util.arrays import BoolArray, FloatArray

_SIGN_BIT = np.int64(-(2**63))
# Where float32 would have its next number after the largest one.
_FLOAT32_OVERFLOW = 2.0**128


def lowest_rounding_to(targets: FloatArray) -> FloatArray:
    """Return, for each target, the least float64 x for which `float32(x) >= target`."""
    with np.errstate(over="ignore", invalid="ignore"):
        nearest = targets.astype(np.float32)
        upper = np.where(nearest >= targets, nearest, np.nextafter(nearest, np.float32(np.inf)))
        lower = np.nextafter(upper, np.float32(-np.inf))
        ends = np.array([lower, upper], np.float64).clip(-_FLOAT32_OVERFLOW, _FLOAT32_OVERFLOW)
        middle = ends.mean(axis=0)
        # A tie rounds to the neighbour whose last bit is 0, which may be either.
        lowest = np.where(middle.astype(np.float32) >= upper, middle, np.nextafter(middle, np.inf))
    return np.where(np.isfinite(targets), lowest, targets)


def first_true(
    predicate: Callable[[FloatArray], BoolArray], low: FloatArray, high: FloatArray
) -> FloatArray:
    """Return the least numbers above `low` at which a predicate holds, by 64 steps of bisection.

    The predicate works entry by entry. It must be false at `low` and true at `high`, and must
    change only once between them.
    """
    below, above = _ranks(low), _ranks(high)
    while np.any(below + 1 < above):
        middle = (below >> 1) + (above >> 1) + (below & above & 1)
        holds = predicate(_numbers(middle))
        below, above = np.where(holds, below, middle), np.where(holds, middle, above)
    return _numbers(above)


def _ranks(numbers: FloatArray) -> NDArray[np.int64]:
    """Map numbers to integers in the same order, so that neighbouring numbers differ by 1."""
    bits = np.array(numbers, np.float64).view(np.int64)
    return np.where(bits < 0, -(bits & ~_SIGN_BIT), bits)


def _numbers(ranks: NDArray[np.int64]) -> FloatArray:
    return np.where(ranks < 0, -ranks | _SIGN_BIT, ranks).view(np.float64)
