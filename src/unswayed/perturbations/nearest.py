"""Choosing the values of a witness: near the sample's own, and easy to read."""

import numpy as np

from unswayed.perturbations.values import KEPT, N_WAYS, ValueSet
from unswayed.util.arrays import BoolArray, FloatArray

# A value may go this much further than it has to, as a share of its move, to have fewer digits.
_SLACK = 0.01
_MAX_DECIMALS = 15


def nearest_points(reachable: ValueSet, low: FloatArray, high: FloatArray) -> FloatArray:
    """Return points that lie between `low` and `high`, each entry by the cheapest way there is.

    An entry that has no such value, or whose bounds are NaN, keeps the sample's own.
    """
    points = reachable.start.copy()
    is_pending = ~np.isnan(low) & ~((low <= points) & (points <= high) & reachable.is_open[:, KEPT])
    variables = reachable.variables
    for way in range(KEPT + 1, N_WAYS):
        rows, columns = np.nonzero(is_pending & reachable.is_open[:, way])
        first = np.maximum(low[rows, columns], reachable.low[rows, way, columns])
        last = np.minimum(high[rows, columns], reachable.high[rows, way, columns])
        has_integer = np.ceil(first) <= last
        must_be_integer = variables.is_integer[way, columns]
        is_integer = has_integer & (must_be_integer | variables.prefers_integers[columns])
        is_found = np.where(must_be_integer, has_integer, first <= last)
        values = short_numbers(np.nan_to_num(points[rows, columns]), first, last, is_integer)
        points[rows[is_found], columns[is_found]] = values[is_found]
        is_pending[rows[is_found], columns[is_found]] = False
    return points


def short_numbers(
    start: FloatArray, low: FloatArray, high: FloatArray, is_integer: BoolArray
) -> FloatArray:
    """Return numbers from `low` to `high` that are nearly as close to `start` as any can be."""
    nearest = np.minimum(np.maximum(start, low), high)
    sign = np.where(nearest < start, -1.0, 1.0)
    values = np.where(is_integer, sign * np.ceil(sign * nearest), nearest)
    values = np.where(values > high, np.floor(high), values)
    is_pending = ~is_integer
    with np.errstate(over="ignore", invalid="ignore"):
        slack = _SLACK * np.maximum(np.abs(nearest - start), np.minimum(high - low, 1))
        for decimals in range(_MAX_DECIMALS):
            rounded = sign * np.ceil(sign * nearest * 10.0**decimals) / 10.0**decimals
            fits = is_pending & (low <= rounded) & (rounded <= high)
            fits &= np.abs(rounded - nearest) <= slack
            values[fits] = rounded[fits]
            is_pending &= ~fits
    return values + 0.0  # This turns -0.0 into 0.0.
