"""Parsing an XGBoost booster's JSON form into arrays, and converting those to the IR."""

import json
from dataclasses import replace
from itertools import chain, pairwise
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import msgspec
import numpy as np
from numpy.typing import NDArray

from unswayed.adapters.tree_nodes import output_signs
from unswayed.errors import UnsupportedModelError
from unswayed.models.values.additive import AdditiveModel
from unswayed.models.values.trees import NumericTrees, first_not_below, interval_boundaries
from unswayed.util.arrays import BoolArray, FloatArray, IndexArray

_NO_CHILD = -1
# The feature types that XGBoost derives from the dtypes of a DataFrame.
_FRAME_TYPES = {"int", "float", "i", "c"}


class NumericSplits(NamedTuple):
    """Every split on a number in a booster, as parallel arrays."""

    columns: IndexArray
    thresholds: FloatArray
    missing_goes_left: BoolArray


class XGBoostDump:
    """The content of a booster: trees, DART's weighted trees, or a linear model.

    Attributes
    ----------
    objective : str
        The name of the training objective.
    is_linear : bool
        Whether the booster is a linear model, which has no trees.
    was_fitted_on_frame : bool
        Whether the booster has the names and the feature types that a DataFrame gives it.
    encodings : dict
        For each column of pandas categories, those in the order of their codes. Text is in bytes.
        XGBoost records them from version 3.1 on.
    split_codes : dict
        For each column with categorical splits, the codes that those name, in ascending order.
    numeric_splits : NumericSplits
        The other splits.
    """

    def __init__(self, content: bytes) -> None:
        learner = _parse(content)["learner"]
        parameters = learner["learner_model_param"]
        booster = learner["gradient_booster"]
        model = booster.get("gbtree", booster)["model"]
        types = set(learner.get("feature_types", ()))
        self.objective: str = learner["objective"]["name"]
        self.n_features = int(parameters["num_feature"])
        self.is_linear = "weights" in model
        self.was_fitted_on_frame = bool(
            learner.get("feature_names") and types and types <= _FRAME_TYPES
        )
        self.encodings = {
            column: _decode_categories(encoding)
            for column, encoding in enumerate(model.get("cats", {}).get("enc", ()))
            if encoding.get("values")
        }
        self._n_outputs = max(1, int(parameters["num_class"]))
        self._weights = np.array(model.get("weights", ()))
        self._tree_outputs = model.get("tree_info", [])
        self._round_starts = model.get("iteration_indptr")
        # DART weighs each tree. XGBoost 3.4 moved those weights into the model.
        self._tree_weights = booster.get("weight_drop") or model.get("weight_drop") or 1
        self._read_trees(model.get("trees", []))

    def split_columns(self) -> set[int]:
        """Return the columns on which any tree splits."""
        return set(np.unique(self._trees.feature[self._trees.splits]).tolist())

    def tells_zero_from_missing(self) -> bool:
        """Return whether some split sends 0 one way and a missing value the other."""
        splits = self._trees.splits
        zero_goes_left = self._trees.goes_left(splits, np.zeros(len(splits)))
        return bool(np.any(zero_goes_left != self._trees.missing_goes_left[splits]))

    def to_linear(self, sign: int) -> AdditiveModel:
        """Return `sign` times the raw score of a linear booster, up to a constant."""
        # The last row of the weights is the bias.
        weights = self._weights.reshape(-1, self._n_outputs)[:-1]
        return AdditiveModel(weights @ output_signs(self._n_outputs, sign))

    def to_trees(self, sign: int, n_rounds: int | None) -> NumericTrees:
        """Return `sign` times the raw score, up to a constant.

        With two outputs, that is the second minus the first. Only the first `n_rounds` boosting
        rounds are used, or all if it is None.
        """
        signs = output_signs(self._n_outputs, sign)
        if self._has_vector_leaves:
            raise UnsupportedModelError("it has several values in a leaf")
        scales = np.take(signs, self._tree_outputs) * self._tree_weights
        n_trees = None if n_rounds is None else self._round_starts[n_rounds]
        trees = self._trees
        values = trees.value * np.repeat(scales, self._tree_sizes)
        return replace(trees, roots=trees.roots[:n_trees], value=values)

    def _read_trees(self, trees: list[dict[str, Any]]) -> None:
        """Join the nodes of all the trees. Raises UnswayedError if a tree is malformed."""

        def gather(key: str, dtype: type) -> NDArray[Any]:
            return np.fromiter(chain.from_iterable(tree[key] for tree in trees), dtype)

        sizes = np.array([len(tree["left_children"]) for tree in trees], np.intp)
        roots = np.cumsum(sizes) - sizes
        offsets = np.repeat(roots, sizes)
        self._tree_sizes = sizes
        self._has_vector_leaves = any(
            int(tree["tree_param"]["size_leaf_vector"]) > 1 for tree in trees
        )
        left = gather("left_children", np.intp)
        columns = gather("split_indices", np.intp)
        # This array holds the threshold of each split, and the value of each leaf.
        conditions = gather("split_conditions", np.float32).astype(np.float64)
        missing_goes_left = gather("default_left", bool)
        code_sets = _code_sets(trees, roots)
        self._trees = NumericTrees.from_nodes(
            n_features=self.n_features,
            roots=roots,
            is_leaf=left == _NO_CHILD,
            feature=columns,
            left=left + offsets,
            right=gather("right_children", np.intp) + offsets,
            boundary=first_not_below(conditions, np.float32),
            missing_goes_left=missing_goes_left,
            value=conditions,
            set_splits=_set_boundaries(code_sets),
        )
        splits = self._trees.splits
        is_categorical = np.isin(splits, list(code_sets))
        numeric = splits[~is_categorical]
        self.numeric_splits = NumericSplits(
            columns[numeric], conditions[numeric], missing_goes_left[numeric]
        )
        codes: dict[int, set[int]] = {}
        for node in splits[is_categorical].tolist():
            codes.setdefault(int(columns[node]), set()).update(code_sets[node])
        self.split_codes = {column: sorted(codes[column]) for column in sorted(codes)}


# Each booster's dump, with the content that it was made from. A booster may be trained further.
_DUMPS: WeakKeyDictionary[Any, tuple[bytearray, XGBoostDump]] = WeakKeyDictionary()


def read_booster(booster: Any) -> XGBoostDump:
    """Return the dump of a booster, which is parsed again only if the booster has changed."""
    content = booster.save_raw("ubj")
    if booster not in _DUMPS or _DUMPS[booster][0] != content:
        _DUMPS[booster] = content, XGBoostDump(booster.save_raw("json"))
    return _DUMPS[booster][1]


def _parse(content: bytes) -> Any:
    try:
        return msgspec.json.decode(content)
    except msgspec.DecodeError:  # The slower parser also reads NaN and Infinity.
        return json.loads(content)


def _decode_categories(encoding: dict[str, Any]) -> list[int] | list[bytes]:
    """Return one column's categories. Text is stored as one run of signed bytes, with offsets."""
    if not encoding.get("offsets"):
        return list(encoding["values"])
    text = bytes(value % 256 for value in encoding["values"])
    return [text[start:end] for start, end in pairwise(encoding["offsets"])]


def _code_sets(trees: list[dict[str, Any]], roots: IndexArray) -> dict[int, list[int]]:
    """Return the codes that each categorical split sends right, by the index of its node."""
    code_sets = {}
    for tree, root in zip(trees, roots.tolist(), strict=True):
        segments = tree["categories_nodes"], tree["categories_segments"], tree["categories_sizes"]
        for node, start, size in zip(*segments, strict=True):
            code_sets[root + node] = sorted(tree["categories"][start : start + size])
    return code_sets


def _set_boundaries(code_sets: dict[int, list[int]]) -> dict[int, list[float]]:
    """Return the boundaries of the categorical splits.

    XGBoost rounds a number to float32 and drops its fraction. A negative number is no category, and
    goes left with all the codes that a split does not name.
    """
    codes = set(chain.from_iterable(code_sets.values()))
    ends = list(codes | {code + 1 for code in codes})
    starts = dict(zip(ends, first_not_below(ends, np.float32).tolist(), strict=True))
    return {
        node: interval_boundaries([(starts[c], starts[c + 1]) for c in codes], go_left=False)
        for node, codes in code_sets.items()
    }
