"""Parsing an XGBoost booster's JSON form, and converting it to the IR."""

import json
from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from unswayed.adapters.tree_nodes import NodeArrays, is_binary_threshold, output_signs
from unswayed.errors import UnsupportedModelError
from unswayed.models.relu_network import ReLUNetwork
from unswayed.models.tree_ensemble import TreeEnsemble
from unswayed.util.arrays import BoolArray, FloatArray

_NO_CHILD = -1
_NUMERIC_SPLIT = 0


class _NumericSplits(NamedTuple):
    """Every split on a number in a booster, as parallel arrays."""

    columns: NDArray[Any]
    thresholds: FloatArray
    missing_goes_left: BoolArray


class XGBoostDump:
    """The content of a booster: trees, DART's weighted trees, or a linear model.

    Attributes
    ----------
    objective : str
        The name of the training objective.
    """

    def __init__(self, booster: Any) -> None:
        learner = json.loads(booster.save_raw("json"))["learner"]
        self.objective: str = learner["objective"]["name"]
        self._n_outputs = max(1, int(learner["learner_model_param"]["num_class"]))
        self._n_features = booster.num_features()
        self._booster = learner["gradient_booster"]
        self._model = self._booster.get("gbtree", self._booster)["model"]
        self._trees = self._model.get("trees", [])

    def to_ir(
        self, sign: int, cell_values: FloatArray, n_rounds: int | None
    ) -> TreeEnsemble | ReLUNetwork:
        """Return `sign` times the raw score. With two outputs, that is the second minus the first.

        `cell_values` says what each column holds for absent (row 0) and present (row 1), with NaN
        for missing. Only the first `n_rounds` boosting rounds are used, or all if it is None.
        """
        signs = output_signs(self._n_outputs, sign)
        if "weights" in self._model:  # a linear model, whose last row is its bias
            weights = np.reshape(self._model["weights"], (-1, self._n_outputs))[:-1] @ signs
            absent, present = np.nan_to_num(cell_values)
            return ReLUNetwork([((weights * (present - absent))[:, None], np.zeros(1))])

        trees = self._trees
        if n_rounds is not None:
            trees = trees[: self._model["iteration_indptr"][n_rounds]]
        for tree in trees:
            if any(tree["split_type"]) or int(tree["tree_param"]["size_leaf_vector"]) > 1:
                raise UnsupportedModelError(
                    "it has categorical splits, or several values in a leaf"
                )
        # DART weighs each tree. XGBoost 3.4 moved those weights into the model.
        tree_weights = self._booster.get("weight_drop") or self._model.get("weight_drop") or 1
        scales = np.take(signs, self._model["tree_info"]) * tree_weights
        converted = [
            _node_arrays(tree, cell_values).to_tree(self._n_features, scale)
            for tree, scale in zip(trees, scales, strict=False)
        ]
        return TreeEnsemble(converted, self._n_features)

    @property
    def seems_fitted_on_sparse_rows(self) -> bool:
        """A guess at the form of the training data. No proof may rest on it.

        A sparse matrix stores no zeros, so its 0/1 columns are split between present and missing,
        whereas a dense one's are split between 0 and 1. The majority of the columns decides.
        """
        columns, thresholds, _ = self._numeric_splits()
        is_between = (thresholds > 0) & (thresholds <= 1)
        fractional_columns = set(columns[is_between & ~is_binary_threshold(thresholds)])
        dense_columns = set(columns[is_between]) - fractional_columns
        sparse_columns = set(columns[_splits_present_from_missing(thresholds)]) - dense_columns
        return len(sparse_columns) > len(dense_columns) or not (dense_columns or is_between.all())

    def numeric_columns(self, absent_is_missing: bool) -> Iterator[int]:
        """Yield the columns in which the model tells apart values other than 0 and 1."""
        columns, thresholds, missing_goes_left = self._numeric_splits()
        is_usual = is_binary_threshold(thresholds)
        if absent_is_missing:
            is_usual |= _splits_present_from_missing(thresholds)
        else:  # the `exact` method sends missing values right only if it has seen some
            is_usual &= (thresholds != 0.5) | missing_goes_left
        yield from columns[~is_usual].tolist()
        if not is_usual.all():
            # The model was trained on data that was not binarised, so it may get counts in any
            # column. A sparse 0/1 column is split just above 2, which tells a 3 from a 1.
            yield from columns[thresholds > 2].tolist()
        for column, categories in self.categories().items():
            if categories is None or len(categories) > 2:
                yield column

    def split_columns(self) -> set[int]:
        """Return the columns on which any tree splits."""
        columns: set[int] = set()
        for tree in self._trees:
            columns.update(np.compress(_is_split(tree), tree["split_indices"]).tolist())
        return columns

    def categories(self) -> dict[int, list[object] | None]:
        """Return the categories of each column with a categorical split, in the order of the codes.

        They are None if the model was fitted on the codes alone, or before XGBoost 3.1.
        """
        encodings = dict(enumerate(self._model.get("cats", {}).get("enc", ())))
        columns: set[int] = set()
        for tree in self._trees:
            columns.update(np.compress(tree["split_type"], tree["split_indices"]).tolist())
        return {column: _decode_categories(encodings.get(column, {})) for column in sorted(columns)}

    def _numeric_splits(self) -> _NumericSplits:
        masks = [
            _is_split(tree) & np.equal(tree["split_type"], _NUMERIC_SPLIT) for tree in self._trees
        ]

        def gather(key: str, dtype: type) -> NDArray[Any]:
            pairs = zip(masks, self._trees, strict=True)
            arrays = (np.compress(mask, tree[key]) for mask, tree in pairs)
            return np.concatenate([[], *arrays]).astype(dtype)

        return _NumericSplits(
            columns=gather("split_indices", int),
            thresholds=gather("split_conditions", float),
            missing_goes_left=gather("default_left", bool),
        )


def _splits_present_from_missing(thresholds: FloatArray) -> BoolArray:
    """Mark the thresholds that XGBoost uses on a column of ones: just above 2, or just below 0."""
    is_above = (thresholds > 2) & (thresholds < 2.0001)
    is_below = (thresholds < 0) & (thresholds > -0.0001)
    is_outside: BoolArray = is_above | is_below
    return is_outside


def _is_split(tree: dict[str, Any]) -> BoolArray:
    """Mark the splits. The dead nodes that pruning leaves behind count as leaves."""
    is_split: BoolArray = np.not_equal(tree["left_children"], _NO_CHILD)
    return is_split


def _decode_categories(encoding: dict[str, Any]) -> list[object] | None:
    """Return one column's categories. Text is stored as one run of signed bytes, with offsets."""
    values = encoding.get("values")
    if not (values and encoding.get("offsets")):
        return values or None
    text = bytes(value % 256 for value in values)
    return [
        text[start:end].decode(errors="replace") for start, end in pairwise(encoding["offsets"])
    ]


def _node_arrays(tree: dict[str, Any], cell_values: FloatArray) -> NodeArrays:
    """Return a tree's nodes. A sample goes left if its value is below the float32 threshold."""
    # This array holds the threshold of each split, and the value of each leaf.
    conditions = np.array(tree["split_conditions"], np.float32)
    left = np.array(tree["left_children"])
    feature = np.array(tree["split_indices"])
    missing_goes_left = np.array(tree["default_left"]) > 0
    # A column out of range is clipped here, and refused when the nodes are checked.
    cells = cell_values.take(feature, axis=1, mode="clip")
    goes_left = np.where(np.isnan(cells), missing_goes_left, cells < conditions)
    return NodeArrays(
        is_leaf=left == _NO_CHILD,
        feature=feature,
        left=left,
        right=np.array(tree["right_children"]),
        absent_goes_left=goes_left[0],
        present_goes_left=goes_left[1],
        value=conditions,
    )
