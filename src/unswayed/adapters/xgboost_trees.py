"""An XGBoost booster, read from its JSON form. With two outputs, the score is their difference."""

import json
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unswayed.adapters.nodes import Nodes, fit_binary_data, output_signs
from unswayed.errors import UnsupportedModelError
from unswayed.models.relu_network import ReLUNetwork
from unswayed.models.tree_ensemble import TreeEnsemble
from unswayed.util.arrays import FloatArray


class XGBoostDump:
    def __init__(self, booster: Any) -> None:
        learner = json.loads(booster.save_raw("json"))["learner"]
        self.objective: str = learner["objective"]["name"]
        self._outputs = max(1, int(learner["learner_model_param"]["num_class"]))
        self._booster, self._width = learner["gradient_booster"], booster.num_features()
        self._model = self._booster.get("gbtree", self._booster)["model"]
        self._trees = self._model.get("trees", [])

    def read(self, sign: int, values: FloatArray, rounds: int | None) -> TreeEnsemble | ReLUNetwork:
        """`values` has two lines: what each column holds where it is absent, and where present."""
        signs = output_signs(self._outputs, sign)
        if "weights" in self._model:
            weights = np.reshape(self._model["weights"], (-1, self._outputs))[:-1] @ signs
            absent, present = np.nan_to_num(values)
            return ReLUNetwork([((weights * (present - absent))[:, None], np.zeros(1))])
        trees = self._trees[: rounds and self._model["iteration_indptr"][rounds]]
        if any(any(t["split_type"]) or int(t["tree_param"]["size_leaf_vector"]) > 1 for t in trees):
            raise UnsupportedModelError("it has categorical splits, or several values in a leaf")
        # DART weighs each tree. XGBoost 3.4 moved those weights into the model.
        drops = self._booster.get("weight_drop") or self._model.get("weight_drop") or 1
        scales = np.take(signs, self._model["tree_info"]) * drops
        nodes = (_nodes(tree, values) for tree in trees)
        return TreeEnsemble(
            [n.tree(self._width, s) for n, s in zip(nodes, scales, strict=False)], self._width
        )

    @property
    def seems_fitted_on_sparse_rows(self) -> bool:
        """Guess the form of the training rows. No proof may rest on this.

        A sparse matrix stores no zeros, so its 0/1 columns are split between present and missing,
        where a dense one's are split between 0 and 1. The majority of the columns decides.
        """
        columns, thresholds, _ = self._numeric_splits()
        is_between = (thresholds > 0) & (thresholds <= 1)
        as_dense = set(columns[is_between]) - set(
            columns[is_between & ~fit_binary_data(thresholds)]
        )
        as_sparse = set(columns[_part_present_from_missing(thresholds)]) - as_dense
        return len(as_sparse) > len(as_dense) or not (as_dense or is_between.all())

    def numeric_columns(self, absent_is_missing: bool) -> Iterator[int]:
        """Yield the columns in which the model tells apart values other than 0 and 1."""
        columns, thresholds, default_left = self._numeric_splits()
        is_usual = fit_binary_data(thresholds)
        if absent_is_missing:
            is_usual |= _part_present_from_missing(thresholds)
        else:  # the `exact` method sends missing values right only if it has met some
            is_usual &= (thresholds != 0.5) | default_left
        yield from columns[~is_usual].tolist()
        if not is_usual.all():
            # The model was trained on rows that were not binarized, so it may get counts in any
            # column. A sparse 0/1 column is split just above 2, which tells a 3 from a 1.
            yield from columns[thresholds > 2].tolist()
        for column, categories in self.categories().items():
            if categories is None or len(categories) > 2:
                yield column

    def split_columns(self) -> set[int]:
        splits = (np.compress(_is_split(tree), tree["split_indices"]) for tree in self._trees)
        return {column for columns in splits for column in columns.tolist()}

    def categories(self) -> dict[int, list[object] | None]:
        """For each column with a categorical split, its categories in the order of their codes.

        They are None where the model was fitted on the codes alone, or before XGBoost 3.1.
        """
        stored = dict(enumerate(self._model.get("cats", {}).get("enc", ())))
        splits = (np.compress(tree["split_type"], tree["split_indices"]) for tree in self._trees)
        columns = {column for some in splits for column in some.tolist()}
        return {column: _categories(stored.get(column, {})) for column in sorted(columns)}

    def _numeric_splits(self) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
        """Return the column, the threshold and the side for missing values of each such split."""
        chosen = [_is_split(tree) & np.equal(tree["split_type"], 0) for tree in self._trees]

        def gathered(key: str, kind: type) -> NDArray[Any]:
            parts = (np.compress(c, tree[key]) for c, tree in zip(chosen, self._trees, strict=True))
            return np.concatenate([[], *parts]).astype(kind)

        return (
            gathered("split_indices", int),
            gathered("split_conditions", float),
            gathered("default_left", bool),
        )


def _part_present_from_missing(thresholds: FloatArray) -> NDArray[np.bool_]:
    """For that, XGBoost splits a column of ones just above 2, or just under 0."""
    is_outside: NDArray[np.bool_] = (thresholds > 2) & (thresholds < 2.0001)
    return is_outside | (thresholds < 0) & (thresholds > -0.0001)


def _is_split(tree: dict[str, Any]) -> NDArray[np.bool_]:
    """Pruning leaves dead nodes behind, which are leaves."""
    is_split: NDArray[np.bool_] = np.not_equal(tree["left_children"], -1)
    return is_split


def _categories(encoding: dict[str, Any]) -> list[object] | None:
    """Text is stored as one run of bytes, with the offset of each category."""
    values = encoding.get("values")
    if not (values and encoding.get("offsets")):
        return values or None
    text = bytes(value % 256 for value in values)
    return [text[a:b].decode(errors="replace") for a, b in pairwise(encoding["offsets"])]


def _nodes(tree: dict[str, Any], values: FloatArray) -> Nodes:
    """A row goes left if it is under the threshold in float32. A leaf keeps its value there."""
    limit = np.array(tree["split_conditions"], np.float32)
    left, right, feature, default = (
        np.array(tree[key])
        for key in ("left_children", "right_children", "split_indices", "default_left")
    )
    cells = values.take(feature, axis=1, mode="clip")
    absent, present = np.where(np.isnan(cells), default > 0, cells < limit)
    return Nodes(left == -1, feature, left, right, absent, present, limit)
