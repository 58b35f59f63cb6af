"""The columns in which LightGBM is given numbers and categories, and how a threat moves them.

A *view* is one such column: a numeric feature, one sign of it, or the test for one category.
Nothing here is trusted. A wrong direction can only make a detector's floors lower.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import isnan, nan
from typing import NamedTuple

import numpy as np
from scipy.sparse import csc_matrix

from unswayed.models.conditions import Condition
from unswayed.threats import Threat
from unswayed.threats.domains import Domains
from unswayed.threats.ranges import Range, numeric_ranges
from unswayed.training.trees.screening import MIN_SAMPLES_PER_LEAF
from unswayed.util.arrays import FloatArray

# Of each categorical feature, only this many of the most frequent categories get a view.
_MAX_CATEGORIES = 255
# LightGBM's dump cuts thresholds off at 1e300, which would make distinct splits equal.
_LIMIT = 1e299


class Movement(NamedTuple):
    """How far a threat moves a view, compared with its values in the training data."""

    can_rise: bool = False
    can_fall: bool = False
    reaches_highest: bool = False
    """Whether every value can rise to the highest one."""
    reaches_lowest: bool = False

    @property
    def is_arbitrary(self) -> bool:
        """Whether any value can become any other, which makes the view useless."""
        return self.reaches_highest and self.reaches_lowest

    @property
    def is_bounded(self) -> bool:
        """Whether values move, but only part of the way."""
        moves = self.can_rise or self.can_fall
        return moves and not (self.reaches_highest or self.reaches_lowest)


@dataclass(frozen=True)
class View:
    """One column that is derived from a feature's values."""

    feature: str
    column: int
    """The feature's position among the domains."""
    category: float | None = None
    """The code that the view tests for, which is NaN for a missing value. None for a number."""
    limits: tuple[float, float] = (-_LIMIT, _LIMIT)
    """The numbers are clipped to these."""
    sign: int = 0
    """1 if the score must not fall as the view rises, -1 if it must not rise, and else 0."""
    fill: float = nan
    """The number that stands in for a missing value."""

    def apply(self, values: FloatArray) -> FloatArray:
        """Return the view of some values of its feature."""
        if self.category is None:
            return np.where(np.isnan(values), self.fill, values.clip(*self.limits))
        is_match = np.isnan(values) if isnan(self.category) else values == self.category
        return is_match.astype(np.float64)

    def condition(self, boundary: float, missing_passes: bool) -> Condition:
        """Return the condition that holds where the view is at least `boundary`."""
        if self.category is None:
            if_missing = missing_passes if isnan(self.fill) else self.fill >= boundary
            return Condition(self.feature, "at least", boundary, if_missing)
        if isnan(self.category):
            return Condition(self.feature, "missing", if_missing=True)
        return Condition(self.feature, "category", self.category)

    def reach(self, threat: Threat, values: FloatArray) -> Range:
        """Return the lowest and the highest values that changes without a budget lead to.

        A missing value stays missing.
        """
        free = numeric_ranges(threat, [self.feature], values[:, None]).free
        return Range(np.minimum(free.low[:, 0], values), np.maximum(free.high[:, 0], values))

    def movement(self, threat: Threat, values: FloatArray) -> Movement:
        """Describe what the changes without a budget can do to the view of these values."""
        if self.category is not None:
            is_changed = bool(threat.changes_of(self.feature))
            return Movement(is_changed, is_changed, is_changed, is_changed)
        numbers = np.unique(values[~np.isnan(values)])
        own = self.apply(numbers)
        low, high = map(self.apply, self.reach(threat, numbers))
        can_rise, can_fall = bool(np.any(high > own)), bool(np.any(low < own))
        return Movement(
            can_rise=can_rise,
            can_fall=can_fall,
            reaches_highest=can_rise and bool(np.all(high >= own.max())),
            reaches_lowest=can_fall and bool(np.all(low <= own.min())),
        )

    def monotone(self, sign: int, values: FloatArray) -> "View":
        """Return the view with a sign, and with a missing value beyond the most benign number.

        An attacker can give a missing value any number, so it can be no evidence of malware.
        """
        numbers = self.apply(values[~np.isnan(values)])
        most_benign = float(numbers.min() if sign > 0 else numbers.max())
        return replace(self, sign=sign, fill=most_benign - sign * (1 + abs(most_benign)))


def column_values(X: csc_matrix, column: int) -> FloatArray:
    """Return one column of a matrix as a dense array."""
    cells = slice(*X.indptr[column : column + 2])
    values = np.zeros(X.shape[0])
    values[X.indices[cells]] = X.data[cells]
    return values


def usable_views(X: csc_matrix, domains: Domains, threat: Threat, min_count: int) -> Iterator[View]:
    """Yield the views on which a tree could split the training data X.

    X has a column for each of `domains`.
    """
    counts = np.diff(X.indptr)
    for column, (name, domain) in enumerate(domains.items()):
        if counts[column] < max(min_count, MIN_SAMPLES_PER_LEAF):
            continue
        values = column_values(X, column)
        if domain.kind == "categorical":
            listed = values[~(values > len(domain.categories))]
            codes, frequencies = np.unique(listed, return_counts=True)
            frequent = codes[np.argsort(-frequencies, kind="stable")[:_MAX_CATEGORIES]]
            views = [View(name, column, category=code) for code in frequent.tolist()]
        elif threat.can_remove(name) and np.any(values < 0) and np.any(values > 0):
            # A removal raises a negative number and lowers a positive one.
            views = [View(name, column, limits=limits) for limits in ((-_LIMIT, 0), (0, _LIMIT))]
        else:
            views = [View(name, column)]
        for view in views:
            _, frequencies = np.unique(view.apply(values), return_counts=True)
            if len(values) - frequencies.max() >= MIN_SAMPLES_PER_LEAF:
                yield view
