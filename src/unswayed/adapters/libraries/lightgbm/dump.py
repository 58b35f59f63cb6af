"""Parsing a LightGBM booster's text form, and converting its trees to the IR.

LightGBM's JSON dump is not used, because it does not escape the names of features.
"""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unswayed.adapters.tree_nodes import NodeArrays, is_binary_threshold, output_signs
from unswayed.errors import UnsupportedModelError
from unswayed.models.tree_ensemble import TreeEnsemble
from unswayed.util.arrays import BoolArray, FloatArray

# The two lowest bits of a split's `decision_type`.
_IS_CATEGORICAL = 1
_DEFAULT_LEFT = 2
# The bits above them say which values count as missing.
_MISSING_TYPE_SHIFT = 2
_ZERO_IS_MISSING = 1
_NAN_IS_MISSING = 2
_BITS_PER_WORD = 32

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

    def to_ir(self, sign: int, cell_values: FloatArray) -> TreeEnsemble:
        """Return `sign` times the raw score. With two outputs, that is the second minus the first.

        `cell_values` says what each column holds for absent (row 0) and present (row 1).
        """
        signs = output_signs(self._n_outputs, sign)
        if any(tree.get("leaf_features", "").strip() for tree in self._trees):
            raise UnsupportedModelError("its leaves are linear models")
        trees = [
            _node_arrays(tree, cell_values).to_tree(self._n_features, signs[index % len(signs)])
            for index, tree in enumerate(self._trees)
        ]
        return TreeEnsemble(trees, self._n_features)

    def split_columns(self) -> set[int]:
        """Return the columns on which any tree splits."""
        return {column for tree in self._trees for column in _array(tree, "split_feature").tolist()}

    def numeric_columns(self) -> Iterator[int]:
        """Yield the columns in which the model tells apart values other than 0 and 1."""
        training_ranges = self._header["feature_infos"].split()
        for tree in self._trees:
            columns = _array(tree, "split_feature")
            decision_types = _array(tree, "decision_type")
            is_categorical = (decision_types & _IS_CATEGORICAL) > 0
            is_unusual = ~is_binary_threshold(_array(tree, "threshold", float))
            has_seen_nan = (decision_types >> _MISSING_TYPE_SHIFT) == _NAN_IS_MISSING
            yield from columns[(is_unusual | has_seen_nan) & ~is_categorical].tolist()
            # Categories and linear leaves have no threshold, but the training range is recorded.
            for column in [*columns[is_categorical], *_array(tree, "leaf_features")]:
                if not set(training_ranges[column].strip("[]").split(":")) <= {"-1", "0", "1"}:
                    yield int(column)


def _parse_fields(block: str) -> _Fields:
    return {key: value for key, _, value in (line.partition("=") for line in block.split("\n"))}


def _array(tree: _Fields, key: str, dtype: type = int) -> NDArray[Any]:
    return np.array(list(map(dtype, tree.get(key, "").split())), dtype)


def _node_arrays(tree: _Fields, cell_values: FloatArray) -> NodeArrays:
    """Return a tree's nodes, with the splits first and the leaves after them."""
    columns = _array(tree, "split_feature")
    leaf_values = _array(tree, "leaf_value", float)
    n_splits = len(columns)

    def children(key: str) -> NDArray[Any]:
        indices = _array(tree, key)  # LightGBM writes leaf i as ~i
        return np.where(indices < 0, n_splits + ~indices, indices)

    # A column out of range is clipped here, and refused when the nodes are checked.
    absent_cells, present_cells = cell_values.take(columns, axis=1, mode="clip")
    return NodeArrays.from_splits_and_leaves(
        feature=columns,
        left=children("left_child"),
        right=children("right_child"),
        absent_goes_left=_goes_left(tree, absent_cells),
        present_goes_left=_goes_left(tree, present_cells),
        leaf_values=leaf_values,
    )


def _goes_left(tree: _Fields, cells: FloatArray) -> BoolArray:
    """Decide each split for its entry of `cells`, as `Tree::Decision` in LightGBM's tree.h does."""
    decision_types = _array(tree, "decision_type")
    thresholds = _array(tree, "threshold", float)
    missing_types = decision_types >> _MISSING_TYPE_SHIFT
    numbers = np.nan_to_num(cells)
    is_missing = (missing_types == _ZERO_IS_MISSING) & (numbers == 0)
    is_missing |= (missing_types == _NAN_IS_MISSING) & np.isnan(cells)
    goes_left = np.where(is_missing, (decision_types & _DEFAULT_LEFT) > 0, numbers <= thresholds)

    # A categorical split's threshold is the index of a bit set, which holds the left categories.
    set_starts = _array(tree, "cat_boundaries")
    words = _array(tree, "cat_threshold")
    for split in np.flatnonzero(decision_types & _IS_CATEGORICAL):
        set_index = int(thresholds[split])
        bit_set = words[set_starts[set_index] : set_starts[set_index + 1]]
        word, bit = divmod(int(numbers[split]), _BITS_PER_WORD)
        is_in_set = word < len(bit_set) and (bit_set[word] >> bit) & 1
        goes_left[split] = is_in_set and not np.isnan(cells[split])
    return goes_left
