"""Parsing a LightGBM booster's text form, and converting its trees to the IR.

LightGBM's JSON dump is not used, because it does not escape the names of features.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unswayed.adapters.tree_nodes import is_binary_threshold, output_signs
from unswayed.errors import UnsupportedModelError, UnswayedError
from unswayed.models.values.trees import (
    MALFORMED_TREE,
    NumericTrees,
    first_above,
    interval_boundaries,
)
from unswayed.util.arrays import BoolArray

# The two lowest bits of a split's `decision_type`.
_IS_CATEGORICAL = 1
_DEFAULT_LEFT = 2
# The bits above them say which values count as missing.
_MISSING_TYPE_SHIFT = 2
_ZERO_IS_MISSING = 1
_NAN_IS_MISSING = 2
# LightGBM counts every number up to this size as zero.
_ZERO = float(np.float32(1e-35))
# It writes this threshold, or infinity, for a split between all numbers and a missing value.
_ABOVE_ALL_NUMBERS = 1e300

# The `key=value` lines of the header or of one tree.
_Fields = dict[str, str]


class LightGBMDump:
    """The content of a booster. Like its `predict`, it ends at the best iteration.

    Attributes
    ----------
    objective : str
        The name of the training objective.
    steepness : float
        The probability is the sigmoid of this times the sum of the trees.
    categorical_columns : list of int
        The columns that training treated as categorical.
    """

    def __init__(self, booster: Any) -> None:
        text, _, parameters = booster.model_to_string().partition("\nend of trees\n")
        self._header, *self._trees = map(_parse_fields, text.split("\nTree="))
        self._n_features: int = booster.num_feature()
        self._n_outputs = int(self._header["num_tree_per_iteration"])
        objective = self._header.get("objective", "custom")
        self.objective = objective.split()[0]
        sigmoid = re.search(r"sigmoid:(\S+)", objective)
        self.steepness = float(sigmoid[1]) if sigmoid else 1.0
        if "average_output" in self._header:  # a random forest
            self.steepness /= max(1, len(self._trees) // self._n_outputs)
        declared = re.search(r"^\[categorical_feature: ([0-9,]*)\]$", parameters, re.M)
        listed = declared[1] if declared else ""
        self.categorical_columns = [int(column) for column in re.findall("[0-9]+", listed)]

        # These have an entry for each split of every tree.
        self._columns = self._joined("split_feature", int)
        self._thresholds = self._joined("threshold", float)
        self._decision_types = self._joined("decision_type", int)
        self._split_counts = np.array([int(tree["num_leaves"]) - 1 for tree in self._trees], int)
        self._tree_of_split = np.repeat(np.arange(len(self._trees)), self._split_counts)
        if np.any((self._columns < 0) | (self._columns >= self._n_features)):
            raise UnswayedError(MALFORMED_TREE)

    def to_trees(self, sign: int, is_sparse: bool) -> NumericTrees:
        """Return `sign` times the raw score. With two outputs, that is the second minus the first.

        The rules are those of `Tree::Decision` in LightGBM's tree.h. In dense input, it first
        replaces the tiniest numbers with 0.
        """
        if any(tree.get("leaf_features", "").strip() for tree in self._trees):
            raise UnsupportedModelError("its leaves are linear models")
        signs = np.resize(output_signs(self._n_outputs, sign), len(self._trees))
        leaf_values = self._joined("leaf_value", float) * np.repeat(signs, self._split_counts + 1)
        n_splits = len(self._columns)
        first_split = self._split_counts.cumsum() - self._split_counts
        first_leaf = n_splits + first_split + np.arange(len(self._trees))

        def children(key: str) -> Any:
            indices = self._joined(key, int)  # LightGBM writes leaf i as ~i
            tree = self._tree_of_split
            if np.any(
                (indices >= self._split_counts[tree]) | (~indices > self._split_counts[tree])
            ):
                raise UnswayedError(MALFORMED_TREE)
            return np.where(indices < 0, first_leaf[tree] + ~indices, first_split[tree] + indices)

        thresholds = self._thresholds
        boundaries = first_above(thresholds, np.float64)
        if not is_sparse:
            boundaries[(thresholds >= -_ZERO) & (thresholds < 0)] = -_ZERO
            boundaries[(thresholds >= 0) & (thresholds < _ZERO)] = np.nextafter(_ZERO, 1)
        missing_types = self._decision_types >> _MISSING_TYPE_SHIFT
        # A split that has no rule for missing values treats them as 0.
        by_default = (self._decision_types & _DEFAULT_LEFT) > 0
        missing_goes_left = np.where(missing_types > 0, by_default, thresholds >= 0)
        is_numeric = ~self._is_categorical
        padding = 0, len(leaf_values)
        trees = NumericTrees.from_nodes(
            n_features=self._n_features,
            roots=np.where(self._split_counts > 0, first_split, first_leaf),
            is_leaf=np.arange(n_splits + len(leaf_values)) >= n_splits,
            feature=np.pad(self._columns, padding),
            left=np.pad(children("left_child"), padding),
            right=np.pad(children("right_child"), padding),
            boundary=np.pad(boundaries, padding),
            missing_goes_left=np.pad(missing_goes_left & is_numeric, padding),
            value=np.pad(leaf_values, (n_splits, 0)),
            set_splits={
                split: interval_boundaries(map(_truncating_to, categories), go_left=True)
                for split, categories in self._left_categories.items()
            },
        )
        zero_is_missing = np.flatnonzero(is_numeric & (missing_types == _ZERO_IS_MISSING))
        return trees.with_missing_interval(-_ZERO, np.nextafter(_ZERO, 1), zero_is_missing)

    def split_columns(self) -> set[int]:
        """Return the columns on which any tree splits."""
        return set(self._columns.tolist())

    def category_codes(self) -> dict[int, list[int]]:
        """Return the codes that the model knows in each column that has only categorical splits."""
        codes = defaultdict(set)
        for split, categories in self._left_categories.items():
            codes[int(self._columns[split])].update(categories)
        compared = set(self._columns[~self._is_categorical].tolist())
        return {
            column: sorted(found.union(map(int, self._training_values[column])) - {-1})
            for column, found in codes.items()
            if column not in compared
        }

    def columns_with_numbers(self) -> set[int]:
        """Return the columns that splits compare with numbers, and that held more than 0 and 1."""
        is_numeric = ~self._is_categorical
        is_unusual = ~is_binary_threshold(self._thresholds) & (
            self._thresholds < _ABOVE_ALL_NUMBERS
        )
        compared = set(self._columns[is_numeric].tolist())
        wide = {column for column in compared if self._training_values[column] - {"0", "1", "none"}}
        return wide.union(self._columns[is_numeric & is_unusual].tolist())

    def numeric_columns(self) -> Iterator[int]:
        """Yield the columns in which the model tells apart values other than 0 and 1."""
        is_unusual = ~is_binary_threshold(self._thresholds)
        has_seen_nan = (self._decision_types >> _MISSING_TYPE_SHIFT) == _NAN_IS_MISSING
        yield from self._columns[(is_unusual | has_seen_nan) & ~self._is_categorical].tolist()
        # Categories and linear leaves have no threshold, but the training range is recorded.
        for column in [*self._columns[self._is_categorical], *self._joined("leaf_features", int)]:
            if not self._training_values[column] <= {"-1", "0", "1"}:
                yield int(column)

    @property
    def _is_categorical(self) -> BoolArray:
        return np.asarray(self._decision_types & _IS_CATEGORICAL, bool)

    @cached_property
    def _training_values(self) -> list[set[str]]:
        """For each column, its categories in training, or else its least and greatest value."""
        return [set(info.strip("[]").split(":")) for info in self._header["feature_infos"].split()]

    @cached_property
    def _left_categories(self) -> dict[int, list[int]]:
        """The categories that go left at each categorical split.

        The threshold of such a split is the index of one of its tree's bit sets.
        """
        categories = {}
        for split in np.flatnonzero(self._is_categorical).tolist():
            tree = self._trees[self._tree_of_split[split]]
            index = int(self._thresholds[split])
            start, end = map(int, tree["cat_boundaries"].split()[index : index + 2])
            words = np.array(tree["cat_threshold"].split()[start:end], "<u4")
            bits = np.unpackbits(words.view(np.uint8), bitorder="little")
            categories[split] = np.flatnonzero(bits).tolist()
        return categories

    def _joined(self, key: str, dtype: type) -> NDArray[Any]:
        """Return the numbers that all the trees have under one key."""
        words = " ".join(tree.get(key, "") for tree in self._trees).split()
        return np.array(list(map(dtype, words)), dtype)


def _parse_fields(block: str) -> _Fields:
    return {key: value for key, _, value in (line.partition("=") for line in block.split("\n"))}


def _truncating_to(code: int) -> tuple[float, float]:
    """Return the numbers that become this code when they are rounded towards 0."""
    return code or float(np.nextafter(-1, 0)), code + 1
