"""Cheap floors for many rows at once. Linear models get their exact least score."""

from dataclasses import replace

import numpy as np

from unswayed.models.detector_model import Submodel
from unswayed.models.relu_network import ReLUNetwork
from unswayed.models.tree_ensemble import TreeEnsemble
from unswayed.perturbations.discrete import Origin, Space
from unswayed.util.arrays import BoolArray, FloatArray, to_sparse
from unswayed.verifiers.monotone import non_monotone_inputs

# Far more than sums in float64 can lose, as a share of their size.
ROUNDING = 1e-9


def as_read_by(part: Submodel, space: Space, origin: Origin) -> tuple[Space, Origin]:
    """With a group of its own for each of the part's unions, which moves freely if at all."""
    if not (unions := part.or_features):
        return space, origin
    movable, count = space.movable(origin), len(unions.members)
    is_set, stays = (
        unions.counts(cells) > 0 for cells in (origin.features, origin.features & ~movable)
    )
    none = np.zeros(count, bool)
    wider = replace(
        space,
        group=np.append(space.group, len(space.addable) + np.arange(count)),
        addable=np.append(space.addable, none),
        removable=np.append(space.removable, none),
    )
    return wider, Origin(
        np.hstack([origin.features, is_set]),
        np.hstack([origin.has_group, is_set | (unions.counts(movable) > 0)]),
        np.hstack([origin.must_show, stays]),
    )


def least_score(model: TreeEnsemble | ReLUNetwork, space: Space, origin: Origin) -> FloatArray:
    """Trees are taken one by one, each at the lowest leaf within reach."""
    least = np.full(len(origin), -np.inf)
    if isinstance(model, TreeEnsemble):
        for rows in model.chunks(len(origin)):
            reachable = reachable_leaves(model, space, origin[rows])
            values = np.where(reachable, model.values[:, None], np.inf)
            least[rows] = np.minimum.reduceat(values, model.first_leaf).sum(axis=0)
        if min(space.add_budget, space.remove_budget) < np.inf:
            least = np.maximum(least, _least_by_drops(model, space, origin))
    elif len(model.layers) == 1:
        [(weight, bias)] = model.layers
        least = space.least(origin, np.broadcast_to(weight.T, origin.features.shape)) + bias
        least -= ROUNDING * np.abs(weight).sum()
    if isinstance(model, ReLUNetwork):
        # Where no move can lower the score, it is its own floor, rounding and all.
        rise_harms, fall_harms = non_monotone_inputs(model)
        harms = space.movable(origin) & np.where(origin.features, fall_harms, rise_harms)
        safe = ~harms.any(axis=1)
        least[safe] = model.score(to_sparse(origin.features[safe]))
    return least


def _least_by_drops(trees: TreeEnsemble, space: Space, origin: Origin) -> FloatArray:
    """Each flip at its worst. Unlike the lowest leaves, this shares a budget among the trees."""
    (on_rise, on_fall), rows = trees.max_decrease, origin.features
    weights = np.where(rows, on_fall, -on_rise)
    change = space.least(origin, weights) - (rows * weights).sum(axis=1)
    least: FloatArray = trees.estimate(rows) + change - ROUNDING * np.abs(weights).sum(axis=1)
    return least


def reachable_leaves(trees: TreeEnsemble, space: Space, origin: Origin) -> BoolArray:
    """A line for each leaf and a column for each row. Errs towards yes."""
    needs_set, needs_clear = trees.needs
    rows, fixed, sizes = origin.features, ~space.movable(origin), space.sizes
    reachable: BoolArray = (
        needs_set @ _columns(fixed & ~rows) + needs_clear @ _columns(fixed & rows) == 0
    )
    # Siblings share the step that adds their group, and a swap clears any of them for free.
    for needs, steps, budget in (
        (needs_set, ~origin.has_group / sizes, space.add_budget),
        (needs_clear, origin.must_show * (sizes == 1), space.remove_budget),
    ):
        if budget < np.inf:
            reachable &= needs @ _columns(steps[:, space.group]) < budget + 0.01  # for rounding
    return reachable


def _columns(rows: BoolArray | FloatArray) -> np.ndarray:
    return np.ascontiguousarray(rows.T, np.float32)
