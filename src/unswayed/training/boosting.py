"""Fitting trees with LightGBM, and reading them into our own form."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import lightgbm
import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_matrix

from unswayed.data.table import Rows
from unswayed.models.bitset_traversal import LEAF
from unswayed.models.tree_ensemble import Tree
from unswayed.perturbations.directions import AllowedDirections
from unswayed.training.lightgbm_runs import Weighted, boost_here, boost_on
from unswayed.util.arrays import BoolArray, FloatArray
from unswayed.util.cluster import Cluster
from unswayed.util.progress import progress

MAX_TREES = 1000
_LEAST_ROWS = 3
SETTINGS = {
    "objective": "binary",
    "min_data_in_leaf": _LEAST_ROWS,
    "min_data_in_bin": 1,
    "deterministic": True,
    "force_row_wise": True,
    "verbose": -1,
}
# Below this many set cells, threads cost more than they save.
_CELLS_FOR_THREADS = 1_000_000


def fit_free(train: Rows, validation: Rows, cluster: Cluster | None = None) -> list[Tree]:
    columns = np.flatnonzero(is_common(train[0]))
    return _boost("Fitting trees", [train, validation], columns, {}, cluster)


def fit_core(
    train: Rows,
    validation: Rows,
    freedom: AllowedDirections,
    cluster: Cluster | None = None,
    *,
    benign_weight: float = 1,
    offsets: Sequence[FloatArray | None] = (None, None),
    **changes: float,
) -> list[Tree]:
    """Trees that rise with what can be added, fall with what can be removed, and ignore both.

    They are fitted on top of `offsets`, the scores of both sets of rows so far.
    """
    rises, falls = np.array(freedom.can_increase, bool), np.array(freedom.can_decrease, bool)
    columns = np.flatnonzero(~(rises & falls) & is_common(train[0]))
    directions = (rises.astype(int) - falls)[columns].tolist()
    settings = {
        "monotone_constraints": directions,
        "monotone_constraints_method": "intermediate",
        "path_smooth": 10,
        **changes,
    }
    rows = [train, validation]
    trees = _boost("Fitting the core", rows, columns, settings, cluster, benign_weight, offsets)
    return [enforce_monotonicity(tree, rises, falls) for tree in trees]


def enforce_monotonicity(tree: Tree, rises: BoolArray, falls: BoolArray) -> Tree:
    """LightGBM lets small breaches of its constraints by. Lower each leaf to those within reach."""
    before, after, feature = tree.neighbours()
    source = np.concatenate([before[rises[feature]], after[falls[feature]]])
    target = np.concatenate([after[rises[feature]], before[falls[feature]]])
    values = np.array(tree.leaves)
    while (values[source] > values[target]).any():
        np.minimum.at(values, source, values[target])
    return Tree(tree.nodes, values.tolist())


def is_common(X: csr_matrix) -> BoolArray:
    """The features that enough rows have, and enough lack, to learn from."""
    count = X.getnnz(axis=0)
    common: BoolArray = np.minimum(count, X.shape[0] - count) >= _LEAST_ROWS
    return common


def _boost(
    title: str,
    rows: Sequence[Rows],
    columns: NDArray[np.intp],
    changes: Mapping[str, object],
    cluster: Cluster | None,
    benign_weight: float = 1,
    offsets: Sequence[FloatArray | None] = (None, None),
) -> list[Tree]:
    if not len(columns):
        return []
    threads = 1 if rows[0][0].nnz < _CELLS_FOR_THREADS else 0
    settings = {**SETTINGS, "num_iterations": MAX_TREES, "num_threads": threads, **changes}
    train, validation = (
        Weighted(X[:, columns], y, np.where(y, 1.0, benign_weight), offset)
        for (X, y), offset in zip(rows, offsets, strict=True)
    )
    boost = boost_here if cluster is None else partial(boost_on, cluster)
    with progress(title, "trees") as advance:
        booster = boost(settings, train, validation, advance)
    return read_booster(booster, columns)


def read_booster(booster: lightgbm.Booster, columns: NDArray[np.intp]) -> list[Tree]:
    """`columns` are our numbers for the booster's features, all of which are 0 or 1."""
    trees = []
    for entry in booster.dump_model()["tree_info"]:
        nodes = list(_preorder(entry["tree_structure"]))
        trees.append(
            Tree(
                [int(columns[n["split_feature"]]) if "split_feature" in n else LEAF for n in nodes],
                [float(n["leaf_value"]) for n in nodes if "split_feature" not in n],
            )
        )
    return trees


def _preorder(node: dict[str, Any]) -> Iterator[dict[str, Any]]:
    yield node
    if "split_feature" in node:
        yield from _preorder(node["left_child"])
        yield from _preorder(node["right_child"])
