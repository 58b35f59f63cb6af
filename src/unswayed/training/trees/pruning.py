"""Reduce fitted trees to the features that they test.

A table can have a million columns, of which the trees test few. The detector keeps only those
columns, so the trees and the OR-features must be renumbered.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from unswayed.errors import warn
from unswayed.models.detector_model import Submodel
from unswayed.models.flat_trees import LEAF
from unswayed.models.or_features import OrFeatures
from unswayed.models.tree_ensemble import Tree, TreeEnsemble

_DESCRIPTIONS = {
    "core": "certified submodel (the core)",
    "free": "uncertified submodel (the free part)",
}


def prune_unused_features(
    trees_by_submodel: Mapping[str, Sequence[Tree]],
    n_features: int,
    or_features: Sequence[Sequence[int]],
) -> tuple[dict[str, Submodel], list[int]]:
    """Build submodels that read only the features which some tree needs.

    In the given trees, column `n_features + i` is the OR of the columns `or_features[i]`. Only the
    core tests such columns.

    Returns the submodels, whose thresholds are yet to be set, and the original column numbers of
    the features that they share.
    """
    tested = {
        column for trees in trees_by_submodel.values() for tree in trees for column in tree.nodes
    } - {LEAF}
    or_columns = sorted(column for column in tested if column >= n_features)
    or_members = [or_features[column - n_features] for column in or_columns]
    columns = sorted(tested.difference(or_columns).union(*or_members))

    submodels = {}
    for name, trees in trees_by_submodel.items():
        if name == "core" and or_columns:
            ensemble = _renumber(trees, columns + or_columns)
            new_members = [np.searchsorted(columns, members).tolist() for members in or_members]
            encoder = OrFeatures(new_members, len(columns))
        else:
            ensemble = _renumber(trees, columns)
            encoder = None
        submodels[name] = Submodel(model=ensemble, threshold=0.0, or_features=encoder)
    return submodels, columns


def warn_of_constant_submodels(submodels: Mapping[str, Submodel]) -> None:
    """Warn of each named submodel whose trees test no feature."""
    for name, submodel in submodels.items():
        if isinstance(submodel.model, TreeEnsemble) and not submodel.model.conditions.nnz:
            warn(
                f"The {_DESCRIPTIONS[name]} found no feature that it may use, so it flags nothing."
            )


def _renumber(trees: Sequence[Tree], columns: list[int]) -> TreeEnsemble:
    """Return an ensemble whose feature i is the trees' feature `columns[i]`."""
    new_number = {old: new for new, old in enumerate(columns)} | {LEAF: LEAF}
    renumbered = [Tree([new_number[node] for node in tree.nodes], tree.leaves) for tree in trees]
    return TreeEnsemble(renumbered, len(columns))
