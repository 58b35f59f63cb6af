"""A LightGBM booster, read from its text form. With two outputs, the score is their difference.

LightGBM's JSON dump is not used, because it does not escape the names of features.
"""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unswayed.adapters.nodes import Nodes, fit_binary_data, output_signs
from unswayed.errors import UnsupportedModelError
from unswayed.models.tree_ensemble import TreeEnsemble
from unswayed.util.arrays import FloatArray

# The bits of a split's `decision_type`. The two above them say which values count as missing.
_IS_CATEGORICAL, _DEFAULT_LEFT = 1, 2
_ZERO_IS_MISSING, _NAN_IS_MISSING = 1, 2
_Fields = dict[str, str]


class LightGBMDump:
    """Like `predict`, the text ends at the best iteration."""

    def __init__(self, booster: Any) -> None:
        text, _, parameters = booster.model_to_string().partition("\nend of trees\n")
        self._header, *self._trees = map(_fields, text.split("\nTree="))
        self._width: int = booster.num_feature()
        self._outputs = int(self._header["num_tree_per_iteration"])
        objective = self._header.get("objective", "custom")
        self.objective = objective.split()[0]
        sigmoid = re.search(r"sigmoid:(\S+)", objective)
        self.steepness = float(sigmoid[1]) if sigmoid else 1.0
        """The probability is the sigmoid of this times the sum of the trees."""
        if "average_output" in self._header:
            self.steepness /= max(1, len(self._trees) // self._outputs)
        declared = re.search(r"^\[categorical_feature: ([0-9,]*)\]$", parameters, re.M)
        self.categorical_columns = list(
            map(int, re.findall("[0-9]+", declared[1] if declared else ""))
        )

    def read(self, sign: int, values: FloatArray) -> TreeEnsemble:
        """`values` has two lines: what each column holds where it is absent, and where present."""
        signs = output_signs(self._outputs, sign)
        if any(tree.get("leaf_features", "").strip() for tree in self._trees):
            raise UnsupportedModelError("its leaves are linear models")
        trees = [
            _nodes(tree, values).tree(self._width, signs[number % len(signs)])
            for number, tree in enumerate(self._trees)
        ]
        return TreeEnsemble(trees, self._width)

    def split_columns(self) -> set[int]:
        return {
            column for tree in self._trees for column in _numbers(tree, "split_feature").tolist()
        }

    def numeric_columns(self) -> Iterator[int]:
        """Yield the columns in which the model tells apart values other than 0 and 1."""
        ranges = self._header["feature_infos"].split()
        for tree in self._trees:
            columns, kinds = _numbers(tree, "split_feature"), _numbers(tree, "decision_type")
            is_categorical = kinds & _IS_CATEGORICAL > 0
            is_odd = ~fit_binary_data(_numbers(tree, "threshold", float)) & ~is_categorical
            yield from columns[is_odd | (kinds >> 2 == _NAN_IS_MISSING) & ~is_categorical].tolist()
            # Categories and linear leaves have no threshold, but the training range is recorded.
            for column in [*columns[is_categorical], *_numbers(tree, "leaf_features")]:
                if not set(ranges[column].strip("[]").split(":")) <= {"-1", "0", "1"}:
                    yield int(column)


def _fields(block: str) -> _Fields:
    return {key: value for key, _, value in (line.partition("=") for line in block.split("\n"))}


def _numbers(tree: _Fields, key: str, kind: type = int) -> NDArray[Any]:
    return np.array(list(map(kind, tree.get(key, "").split())), kind)


def _nodes(tree: _Fields, values: FloatArray) -> Nodes:
    """LightGBM numbers leaves apart from splits, as negative children. Here they follow them."""
    columns, leaves = _numbers(tree, "split_feature"), _numbers(tree, "leaf_value", float)
    left, right = (
        np.where(children < 0, len(columns) + ~children, children)
        for children in (_numbers(tree, "left_child"), _numbers(tree, "right_child"))
    )
    absent, present = (_goes_left(tree, own.take(columns, mode="clip")) for own in values)
    padding = 0, len(leaves)
    return Nodes(
        is_leaf=np.arange(len(columns) + len(leaves)) >= len(columns),
        feature=np.pad(columns, padding),
        left=np.pad(left, padding),
        right=np.pad(right, padding),
        absent_goes_left=np.pad(absent, padding),
        present_goes_left=np.pad(present, padding),
        value=np.pad(leaves, (len(columns), 0)),
    )


def _goes_left(tree: _Fields, cells: FloatArray) -> NDArray[np.bool_]:
    """Follow `Tree::Decision` in LightGBM's tree.h, with one cell for each split."""
    kinds, thresholds = _numbers(tree, "decision_type"), _numbers(tree, "threshold", float)
    missing_type, numbers = kinds >> 2, np.nan_to_num(cells)
    is_missing = (missing_type == _ZERO_IS_MISSING) & (numbers == 0)
    is_missing |= (missing_type == _NAN_IS_MISSING) & np.isnan(cells)
    left = np.where(is_missing, kinds & _DEFAULT_LEFT > 0, numbers <= thresholds)
    # A categorical split's threshold is the number of a bit set, which holds the left categories.
    starts, words = _numbers(tree, "cat_boundaries"), _numbers(tree, "cat_threshold")
    for split in np.flatnonzero(kinds & _IS_CATEGORICAL):
        bit_set = words[starts[int(thresholds[split])] : starts[int(thresholds[split]) + 1]]
        word, bit = divmod(int(numbers[split]), 32)
        is_listed = word < len(bit_set) and bit_set[word] >> bit & 1
        left[split] = is_listed and not np.isnan(cells[split])
    return left
