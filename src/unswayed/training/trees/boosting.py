"""Fit gradient-boosted trees with LightGBM, and convert them to our own `Tree` form.

After the conversion a model no longer needs LightGBM. Nothing here is trusted for the certificate:
the fit checks the converted trees with `check_certificate`.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import lightgbm
import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_matrix

from unswayed.data.table import LabelledMatrix
from unswayed.models.bitset_traversal import LEAF
from unswayed.models.tree_ensemble import Tree
from unswayed.perturbations.directions import AllowedDirections
from unswayed.training.trees.lightgbm_runner import BoostingData, run_locally, run_on_cluster
from unswayed.util.arrays import BoolArray, FloatArray
from unswayed.util.cluster import Cluster
from unswayed.util.progress import progress_bar

MAX_TREES = 1000
MIN_SAMPLES_PER_LEAF = 3
SETTINGS = {
    "objective": "binary",
    "min_data_in_leaf": MIN_SAMPLES_PER_LEAF,
    "min_data_in_bin": 1,
    "deterministic": True,
    "force_row_wise": True,
    "verbose": -1,
}
# With fewer non-zero cells than this, threads cost more time than they save.
_MIN_CELLS_FOR_THREADS = 1_000_000
_ALL_THREADS = 0  # LightGBM's code for as many threads as the machine offers


def fit_unconstrained_trees(
    train: LabelledMatrix, validation: LabelledMatrix, cluster: Cluster | None = None
) -> list[Tree]:
    """Fit ordinary trees, for the uncertified submodel."""
    X_train, _ = train
    return _boost(
        "Fitting trees",
        BoostingData.from_rows(train),
        BoostingData.from_rows(validation),
        columns=np.flatnonzero(is_splittable(X_train)),
        overrides={},
        cluster=cluster,
    )


def fit_monotone_trees(
    train: LabelledMatrix,
    validation: LabelledMatrix,
    directions: AllowedDirections,
    cluster: Cluster | None = None,
    *,
    benign_weight: float = 1,
    train_offsets: FloatArray | None = None,
    validation_offsets: FloatArray | None = None,
    overrides: Mapping[str, object] | None = None,
) -> list[Tree]:
    """Fit trees whose score no allowed change can lower.

    The score rises with features that can be added, and falls with features that can be removed.
    Features that can be both added and removed are not used.

    The offsets are the scores of an earlier model, on top of which the trees are fitted.
    `overrides` are further LightGBM parameters.
    """
    X_train, _ = train
    can_increase = np.array(directions.can_increase, bool)
    can_decrease = np.array(directions.can_decrease, bool)
    columns = np.flatnonzero(~(can_increase & can_decrease) & is_splittable(X_train))
    constraints = can_increase.astype(int) - can_decrease.astype(int)
    trees = _boost(
        "Fitting monotone trees",
        BoostingData.from_rows(train, benign_weight, train_offsets),
        BoostingData.from_rows(validation, benign_weight, validation_offsets),
        columns=columns,
        overrides={**monotone_settings(constraints[columns].tolist()), **(overrides or {})},
        cluster=cluster,
    )
    return [enforce_monotonicity(tree, can_increase, can_decrease) for tree in trees]


def monotone_settings(constraints: list[int]) -> dict[str, object]:
    """Return LightGBM's parameters for a core, given 1, -1 or 0 as the direction of each column."""
    return {
        "monotone_constraints": constraints,
        "monotone_constraints_method": "intermediate",
        "path_smooth": 10,
    }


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


def is_splittable(X: csr_matrix) -> BoolArray:
    """Mark the features that enough samples have, and enough lack, to fill two leaves."""
    counts = X.getnnz(axis=0)
    splittable: BoolArray = np.minimum(counts, X.shape[0] - counts) >= MIN_SAMPLES_PER_LEAF
    return splittable


def read_booster(booster: lightgbm.Booster, columns: NDArray[np.intp]) -> list[Tree]:
    """Convert a booster that was fitted on 0/1 features. Its feature i is our `columns[i]`."""
    trees = []
    for entry in booster.dump_model()["tree_info"]:
        nodes = []
        leaves = []
        for node in _preorder(entry["tree_structure"]):
            if "split_feature" in node:
                nodes.append(int(columns[node["split_feature"]]))
            else:
                nodes.append(LEAF)
                leaves.append(float(node["leaf_value"]))
        trees.append(Tree(nodes, leaves))
    return trees


def fit_booster(
    title: str,
    train: BoostingData,
    validation: BoostingData,
    overrides: Mapping[str, object],
    cluster: Cluster | None,
) -> lightgbm.Booster:
    """Run LightGBM with our settings and these overrides, under a progress bar with this title."""
    n_threads = 1 if train.X.nnz < _MIN_CELLS_FOR_THREADS else _ALL_THREADS
    parameters = {**SETTINGS, "num_iterations": MAX_TREES, "num_threads": n_threads, **overrides}
    with progress_bar(title, "trees") as advance:
        if cluster is None:
            return run_locally(parameters, train, validation, advance)
        return run_on_cluster(cluster, parameters, train, validation, advance)


def _boost(
    title: str,
    train: BoostingData,
    validation: BoostingData,
    *,
    columns: NDArray[np.intp],
    overrides: Mapping[str, object],
    cluster: Cluster | None,
) -> list[Tree]:
    """Fit trees on the given 0/1 columns alone."""
    if not len(columns):
        return []
    train = train.select_columns(columns)
    booster = fit_booster(title, train, validation.select_columns(columns), overrides, cluster)
    return read_booster(booster, columns)


def _preorder(node: dict[str, Any]) -> Iterator[dict[str, Any]]:
    yield node
    if "split_feature" in node:
        yield from _preorder(node["left_child"])
        yield from _preorder(node["right_child"])
