"""Fitting trees with LightGBM, and reading them into our own form."""

from collections.abc import Iterator
from typing import Any

import lightgbm
import numpy as np
from numpy.typing import NDArray

from unswayed.data.table import Rows
from unswayed.models.routing import LEAF
from unswayed.models.trees import Tree, Trees
from unswayed.progress import progress
from unswayed.proofs.monotone import lowering_change
from unswayed.threats.moves import Freedom

MOST_TREES = 1000
PATIENCE = 50
SETTINGS = {
    "objective": "binary",
    "min_data_in_leaf": 3,
    "min_data_in_bin": 1,
    "deterministic": True,
    "force_row_wise": True,
    "verbose": -1,
}
# Below this many set cells, threads cost more than they save.
_CELLS_FOR_THREADS = 1_000_000


def fit_free(train: Rows, validation: Rows) -> list[Tree]:
    return _boost("Fitting trees", train, validation, np.ones(train[0].shape[1], bool))


def fit_core(train: Rows, validation: Rows, freedom: Freedom) -> list[Tree]:
    """Trees that rise with what can be added, fall with what can be removed, and ignore both."""
    rises, falls = np.array(freedom.rises, bool), np.array(freedom.falls, bool)
    usable, directions = ~(rises & falls), rises.astype(int) - falls
    # `intermediate` certifies more; `basic` is the one that is monotone by construction.
    for method in "intermediate", "basic":
        trees = _boost("Fitting the core", train, validation, usable, directions, method)
        if lowering_change(Trees(trees, len(usable)), freedom) is None:
            break
    return trees


def _boost(
    title: str,
    train: Rows,
    validation: Rows,
    usable: NDArray[np.bool_],
    directions: NDArray[np.int64] | None = None,
    method: str = "basic",
) -> list[Tree]:
    X, y = train
    count, least = X.getnnz(axis=0), SETTINGS["min_data_in_leaf"]
    columns = np.flatnonzero(usable & (np.minimum(count, len(y) - count) >= least))
    if not len(columns):
        return []
    settings = SETTINGS | {"num_threads": 1 if X.nnz < _CELLS_FOR_THREADS else 0}
    if directions is not None:
        settings["monotone_constraints"] = directions[columns].tolist()
        settings["monotone_constraints_method"] = method
    with progress(title, "trees") as advance:
        booster = lightgbm.train(
            settings,
            lightgbm.Dataset(X[:, columns], y),
            MOST_TREES,
            valid_sets=[lightgbm.Dataset(validation[0][:, columns], validation[1])],
            callbacks=[lightgbm.early_stopping(PATIENCE, verbose=False), lambda _: advance(1)],
        )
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
