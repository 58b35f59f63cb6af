"""Fit gradient-boosted trees with LightGBM, and convert them to our own `Tree` form.

After the conversion a model no longer needs LightGBM. Nothing here is trusted for the certificate:
the fit checks the converted trees with `check_certificate`.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy.sparse import vstack

from unswayed.data.table import LabelledMatrix
from unswayed.models.flat_trees import LEAF
from unswayed.models.tree_ensemble import Tree
from unswayed.training.trees.lightgbm_runner import BoostingData, BoostingOptions, LightGBMRunner
from unswayed.training.trees.screening import MIN_SAMPLES_PER_LEAF, RowSample
from unswayed.util.arrays import BoolArray, FloatArray, IndexArray
from unswayed.util.shards import Shards

MAX_TREES = 1000
SETTINGS = {
    "objective": "binary",
    "min_data_in_leaf": MIN_SAMPLES_PER_LEAF,
    "min_data_in_bin": 1,
    "deterministic": True,
    "force_row_wise": True,
    "verbose": -1,
}


class BitBooster:
    """Fits trees on some 0/1 columns, such that no allowed change can lower their score.

    The score rises with features that can be added, and falls with features that can be removed.
    `is_allowed` has a row for additions and one for removals.

    On a cluster, one worker collects these columns and runs LightGBM. So LightGBM opens no port.
    """

    def __init__(
        self, train: RowSample, validation: RowSample, columns: IndexArray, is_allowed: BoolArray
    ) -> None:
        self._columns = columns
        self._is_allowed = is_allowed
        train_parts, validation_parts = (
            sample.shards.derive(partial(_boosting_data, columns, sample.class_weights))
            for sample in (train, validation)
        )
        self._runner = train_parts.join(_runner_from_parts, validation_parts)

    def fit(self, options: BoostingOptions) -> list[Tree]:
        if not len(self._columns):
            return []
        can_increase, can_decrease = self._is_allowed
        signs = (can_increase.astype(int) - can_decrease)[self._columns].tolist()
        roots = fit_booster(self._runner, options, signs if self._is_allowed.any() else None)
        trees = read_trees(roots, self._columns)
        return [enforce_monotonicity(tree, can_increase, can_decrease) for tree in trees]


def fit_booster(
    runner: Shards[LightGBMRunner], options: BoostingOptions, signs: list[int] | None
) -> list[dict[str, Any]]:
    """Run LightGBM with our settings, and return the root of each tree as LightGBM gives it.

    For a core, `signs` has 1, -1 or 0 as the direction of each column. Otherwise it is None.
    """
    parameters = {**SETTINGS, "num_iterations": MAX_TREES}
    if signs is not None:
        parameters |= {
            "monotone_constraints": signs,
            "monotone_constraints_method": "intermediate",
            "path_smooth": 10,
        }
    options = replace(options, parameters={**parameters, **options.parameters})
    title = "Fitting trees" if signs is None else "Fitting certified trees"
    with runner.progress_bar(title, "trees") as advance:
        [roots] = runner.map(partial(LightGBMRunner.fit, options=options, advance=advance))
    return roots


def enforce_monotonicity(tree: Tree, can_increase: BoolArray, can_decrease: BoolArray) -> Tree:
    """Lower each leaf to the smallest value among the leaves that an attacker can reach from it.

    This is needed because LightGBM's trees can violate their monotone constraints slightly.
    """
    leaf_without, leaf_with, feature = tree.adjacent_leaves()
    is_addable = can_increase[feature]
    is_removable = can_decrease[feature]
    # One allowed change leads from leaf source[i] to leaf target[i].
    source = np.concatenate([leaf_without[is_addable], leaf_with[is_removable]])
    target = np.concatenate([leaf_with[is_addable], leaf_without[is_removable]])
    values = np.array(tree.leaves)
    while (values[source] > values[target]).any():
        np.minimum.at(values, source, values[target])
    return Tree(tree.nodes, values.tolist())


def read_trees(roots: Sequence[dict[str, Any]], columns: IndexArray) -> list[Tree]:
    """Convert trees that were fitted on 0/1 features. Their feature i is our `columns[i]`."""
    trees = []
    for root in roots:
        nodes = []
        leaves = []
        for node in _preorder(root):
            if "split_feature" in node:
                nodes.append(int(columns[node["split_feature"]]))
            else:
                nodes.append(LEAF)
                leaves.append(float(node["leaf_value"]))
        trees.append(Tree(nodes, leaves))
    return trees


def _boosting_data(
    columns: IndexArray, class_weights: FloatArray, rows: LabelledMatrix
) -> BoostingData:
    X, y = rows
    return BoostingData(X[:, columns], y, class_weights[y])


def _runner_from_parts(train: list[BoostingData], validation: list[BoostingData]) -> LightGBMRunner:
    def concatenate(parts: list[BoostingData]) -> BoostingData:
        matrices, labels, weights = zip(*parts, strict=True)
        return BoostingData(
            vstack(matrices, "csr"), np.concatenate(labels), np.concatenate(weights)
        )

    return LightGBMRunner(concatenate(train), concatenate(validation))


def _preorder(node: dict[str, Any]) -> Iterator[dict[str, Any]]:
    yield node
    if "split_feature" in node:
        yield from _preorder(node["left_child"])
        yield from _preorder(node["right_child"])
