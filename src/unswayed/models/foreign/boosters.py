"""LightGBM's and XGBoost's boosters. With two outputs, the score is the second less the first."""

import json
from typing import Any

import numpy as np

from unswayed.errors import UnswayedError
from unswayed.models.foreign import UnreadError
from unswayed.models.foreign.nodes import Nodes
from unswayed.models.network import Network
from unswayed.models.trees import Trees


def read_lightgbm(booster: Any, sign: int) -> Trees:
    """Like `predict`, the dump ends at the best iteration."""
    document, width = booster.dump_model(), booster.num_feature()
    signs = _signs(document["num_tree_per_iteration"], sign)
    trees = [
        _lightgbm_nodes(entry["tree_structure"]).tree(width, signs[i % len(signs)])
        for i, entry in enumerate(document["tree_info"])
    ]
    return Trees(trees, width)


def _lightgbm_nodes(root: dict[str, Any]) -> Nodes:
    queue, table = [root], []
    for node in queue:
        if node.get("leaf_features"):
            raise UnreadError("its leaves are linear models")
        if "split_feature" not in node:
            table.append((True, 0, 0, 0, False, False, node["leaf_value"]))
            continue
        limit = node["threshold"]
        if node["decision_type"] == "==":
            absent, present = (value in str(limit).split("||") for value in "01")
        else:
            absent = node["default_left"] if node["missing_type"] == "Zero" else limit >= 0
            present = limit >= 1
        table.append((False, node["split_feature"], len(queue), len(queue) + 1, absent, present, 0))
        queue += node["left_child"], node["right_child"]
    return Nodes(*map(np.array, zip(*table, strict=True)))


class XGBoostDump:
    def __init__(self, booster: Any) -> None:
        learner = json.loads(booster.save_raw("json"))["learner"]
        self.objective: str = learner["objective"]["name"]
        self._outputs = max(1, int(learner["learner_model_param"]["num_class"]))
        self._booster, self._width = learner["gradient_booster"], booster.num_features()
        self._model = self._booster.get("gbtree", self._booster)["model"]

    @property
    def was_fitted_on_sparse_rows(self) -> bool:
        """Only where absent meant missing is a split of use that sends 0 and 1 the same way."""
        return any(
            np.any(~n.is_leaf & (n.absent_goes_left == n.present_goes_left))
            for n in (_xgboost_nodes(tree, False) for tree in self._model.get("trees", ()))
        )

    def read(self, sign: int, absent_is_missing: bool, rounds: int | None) -> Trees | Network:
        signs = _signs(self._outputs, sign)
        if "weights" in self._model:
            weights = np.reshape(self._model["weights"], (-1, self._outputs))[:-1]
            return Network([((weights @ signs)[:, None], np.zeros(1))])
        trees = self._model["trees"][: rounds and self._model["iteration_indptr"][rounds]]
        if any(any(t["split_type"]) or int(t["tree_param"]["size_leaf_vector"]) > 1 for t in trees):
            raise UnreadError("it has categorical splits, or several values in a leaf")
        scales = np.take(signs, self._model["tree_info"]) * self._booster.get("weight_drop", 1)
        nodes = (_xgboost_nodes(tree, absent_is_missing) for tree in trees)
        return Trees(
            [n.tree(self._width, s) for n, s in zip(nodes, scales, strict=False)], self._width
        )


def _xgboost_nodes(tree: dict[str, Any], absent_is_missing: bool) -> Nodes:
    """A row goes left if it is under the threshold in float32. A leaf keeps its value there."""
    limit = np.array(tree["split_conditions"], np.float32)
    left, right, feature, default = (
        np.array(tree[key])
        for key in ("left_children", "right_children", "split_indices", "default_left")
    )
    absent = default > 0 if absent_is_missing else limit > 0
    return Nodes(left == -1, feature, left, right, absent, limit > 1, limit)


def _signs(outputs: int, sign: int) -> list[int]:
    if outputs > 2:
        raise UnswayedError(f"Only two classes can be audited, and the model has {outputs}.")
    return [sign] if outputs == 1 else [-sign, sign]
