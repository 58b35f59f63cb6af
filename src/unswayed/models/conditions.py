"""Conditions: the 0/1 inputs through which a detector's trees read numbers and categories.

A tree only asks questions such as "is x at least t". Each distinct question becomes a 0/1 column,
so a detector on values is still a `TreeEnsemble`, with the same exact sums and fast traversal.
"""

from __future__ import annotations

from collections.abc import Sequence
from math import isfinite
from typing import TYPE_CHECKING, Literal

import numpy as np
from msgspec import Struct

from unswayed.errors import UnswayedError
from unswayed.threats.domains import Domains
from unswayed.threats.ranges import Range
from unswayed.util.arrays import BoolArray, FloatArray, index_map, to_sparse

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix

_MAX_CELLS_PER_BATCH = 1 << 22


class Condition(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """A question about the value of one feature, as a model file stores it."""

    feature: str
    test: Literal["at least", "category", "missing"]
    value: float = 0.0
    """The least number that passes "at least", or the code of the category."""
    if_missing: bool = False
    """The answer for a missing value. It is the only way to pass the test "missing"."""


class ValueInputs:
    """The features of a detector that are not plain 0/1 features, and its conditions on them.

    They are the last columns of an encoded sample, in the order of `domains`. The submodels read
    the plain features, followed by one column for each condition.

    Attributes
    ----------
    domains : dict
        The domain of each such feature in the training data, whether or not a tree reads it.
    conditions : list of Condition
    read_features : list of str
        The features that some condition asks about.
    sources : ndarray of shape (n_conditions,)
        The position in `read_features` of each condition's feature.
    """

    def __init__(self, domains: Domains, conditions: Sequence[Condition] = ()) -> None:
        _check(domains, conditions)
        self.domains = dict(domains)
        self.conditions = list(conditions)
        self.read_features = list(dict.fromkeys(condition.feature for condition in conditions))
        positions, columns = index_map(self.read_features), index_map(domains)
        self.sources = np.array([positions[each.feature] for each in conditions], np.intp)
        # Counted from the end, so that they do not depend on the number of plain features.
        self._read_columns = np.array(
            [columns[name] - len(columns) for name in self.read_features], np.intp
        )
        self._values = np.array([condition.value for condition in conditions], np.float64)
        self._if_missing = np.array([condition.if_missing for condition in conditions], bool)
        self._is_bound = np.array([each.test == "at least" for each in conditions], bool)
        self._is_category = np.array([each.test == "category" for each in conditions], bool)

    def to_bits(self, X: csr_matrix) -> csr_matrix:
        """Convert encoded samples to the submodels' input. A plain feature is set if above 0."""
        from scipy.sparse import hstack, vstack

        batch_size = max(1, _MAX_CELLS_PER_BATCH // max(1, len(self.conditions)))
        answers = [
            to_sparse(self.answers(self.read_values(X[start : start + batch_size])))
            for start in range(0, max(1, X.shape[0]), batch_size)
        ]
        plain = (X[:, : X.shape[1] - len(self.domains)] > 0).astype(np.float32)
        return hstack([plain, vstack(answers)], format="csr")

    def read_values(self, X: csr_matrix) -> FloatArray:
        """Return the columns of `read_features` from encoded samples, as a dense array."""
        return np.asarray(X[:, self._read_columns + X.shape[1]].toarray(), np.float64)

    def answers(self, read_values: FloatArray) -> BoolArray:
        """Return whether each sample meets each condition."""
        values = read_values[:, self.sources]
        is_met: BoolArray = (
            (self._is_bound & (values >= self._values))
            | (self._is_category & (values == self._values))
            | (self._if_missing & np.isnan(values))
        )
        return is_met

    def can_flip(self, answers: BoolArray, ranges: Range) -> BoolArray:
        """Mark the answers that differ for some number in a range of `read_features`.

        The result means nothing for a categorical feature, which has no ranges.
        """
        low, high = ranges.low[:, self.sources], ranges.high[:, self.sources]
        can_pass = self._is_bound & (high >= self._values)
        can_fail = ~self._is_bound | (low < self._values)
        differs: BoolArray = (low <= high) & np.where(answers, can_fail, can_pass)
        return differs


def _check(domains: Domains, conditions: Sequence[Condition]) -> None:
    """Refuse categories that a file cannot hold, and conditions that do not suit their domains."""
    for domain in domains.values():
        categories = domain.categories
        is_plain = all(isinstance(category, str | int | float) for category in categories)
        is_expected = domain.kind == "categorical" or not categories
        if not (is_plain and is_expected and len({0, *categories}) > len(categories)):
            raise UnswayedError("a feature's categories are not distinct strings and numbers")
    for condition in conditions:
        if condition.feature not in domains or not isfinite(condition.value):
            raise UnswayedError("a condition does not fit the model's features")
        domain = domains[condition.feature]
        if domain.kind != "categorical":
            fits = condition.test != "category"
        elif condition.test == "category":
            fits = condition.value % 1 == 0 and 0 <= condition.value <= len(domain.categories)
        else:
            fits = condition.test == "missing"
        if not fits or (condition.test == "category" and condition.if_missing):
            raise UnswayedError("a condition does not fit the domain of its feature")
