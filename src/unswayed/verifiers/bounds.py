"""Cheap lower bounds for tree ensembles, linear models and monotone networks, many samples at once.

The bound is exact for a linear model. For trees, each tree is minimised on its own, which is
conservative because one input may not reach all of those leaves together.
"""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from unswayed.models.detector_model import Submodel
from unswayed.models.relu_network import ReLUNetwork
from unswayed.models.tree_ensemble import TreeEnsemble
from unswayed.perturbations.discrete import DiscreteSet
from unswayed.problems.base import Deadline, Stage
from unswayed.problems.discrete import DiscreteProblem
from unswayed.util.arrays import BoolArray, FloatArray, IndexArray, to_sparse
from unswayed.verifiers.base import VERIFIERS, LowerBounds, Verifier
from unswayed.verifiers.monotone import non_monotone_inputs

# Far more than a sum in float64 can lose, relative to the size of its terms.
RELATIVE_ROUNDING_ERROR = 1e-9
# Fractions of a budget are added up in float32, so a comparison with the budget allows for this.
_BUDGET_ROUNDING_ERROR = 0.01


class QuickBounds(Verifier[DiscreteProblem]):
    """Bounds each submodel with `lower_bound`. The score is their maximum, so the best counts."""

    name = "quick bounds"
    problem_type = DiscreteProblem
    stage = Stage.BOUNDS
    priority = 10

    def applies(self, problem: DiscreteProblem) -> bool:
        return bool(problem.model.submodels)

    def bound(self, problem: DiscreteProblem, rows: IndexArray, deadline: Deadline) -> LowerBounds:
        reachable = problem.over_approximation(rows)
        bounds = np.full(len(rows), -np.inf)
        for submodel in problem.model.submodels:
            # A bound that is already high enough is not worth improving.
            is_low = bounds <= problem.margin
            if is_low.any():
                inputs = with_or_features(submodel, reachable[is_low])
                own_bounds = lower_bound(submodel.model, inputs) - submodel.threshold
                bounds[is_low] = np.maximum(bounds[is_low], own_bounds)
        return LowerBounds(bounds)


def with_or_features(submodel: Submodel, reachable: DiscreteSet) -> DiscreteSet:
    """Extend perturbation sets by the OR-features that a submodel reads besides the features.

    Each OR-feature gets a group of its own, which changes for free if it can change at all. That
    ignores how it depends on its members, and so over-approximates.
    """
    or_features = submodel.or_features
    if not or_features:
        return reachable
    groups = reachable.groups
    n_or_features = len(or_features.members)
    always_set, _ = reachable.box()
    is_set = or_features.counts(reachable.original) > 0
    stays_set = or_features.counts(always_set) > 0
    can_change = or_features.counts(reachable.changeable) > 0
    never = np.zeros(n_or_features, bool)
    return DiscreteSet(
        groups=replace(
            groups,
            group=np.append(groups.group, len(groups.addable) + np.arange(n_or_features)),
            addable=np.append(groups.addable, never),
            removable=np.append(groups.removable, never),
        ),
        original=np.hstack([reachable.original, is_set]),
        has_group=np.hstack([reachable.has_group, is_set | can_change]),
        needs_removal=np.hstack([reachable.needs_removal, stays_set]),
    )


def lower_bound(model: TreeEnsemble | ReLUNetwork, reachable: DiscreteSet) -> FloatArray:
    """Return a lower bound on the model's raw score over each sample's set, or minus infinity."""
    if isinstance(model, TreeEnsemble):
        return _tree_bound(model, reachable)
    return _network_bound(model, reachable)


def reachable_leaves(trees: TreeEnsemble, reachable: DiscreteSet) -> BoolArray:
    """Return an array of shape (n_leaves, n_samples) that marks the leaves an attacker may reach.

    It can mark a leaf that is out of reach, but never misses one.
    """
    needs_set, needs_clear = trees.leaf_requirements
    groups = reachable.groups
    always_set, can_be_set = reachable.box()
    n_conflicts = needs_set @ _transposed(~can_be_set) + needs_clear @ _transposed(always_set)
    is_reachable: BoolArray = n_conflicts == 0

    # The features of a group share the one addition that makes it appear. A swap clears any of
    # them for free, so only a group with a single feature is charged for a removal.
    cost_to_set = ~reachable.has_group / groups.sizes
    cost_to_clear = reachable.needs_removal & (groups.sizes == 1)
    for needs, cost, budget in (
        (needs_set, cost_to_set, groups.add_budget),
        (needs_clear, cost_to_clear, groups.remove_budget),
    ):
        if budget < np.inf:
            leaf_costs = needs @ _transposed(cost[:, groups.group])
            is_reachable &= leaf_costs < budget + _BUDGET_ROUNDING_ERROR
    return is_reachable


def _tree_bound(trees: TreeEnsemble, reachable: DiscreteSet) -> FloatArray:
    """Add up the lowest reachable leaf of every tree."""
    bounds = np.empty(len(reachable))
    for samples in trees.batches(len(reachable)):
        is_reachable = reachable_leaves(trees, reachable[samples])
        values = np.where(is_reachable, trees.values[:, None], np.inf)
        bounds[samples] = np.minimum.reduceat(values, trees.first_leaf).sum(axis=0)
    if min(reachable.groups.add_budget, reachable.groups.remove_budget) < np.inf:
        bounds = np.maximum(bounds, _sensitivity_bound(trees, reachable))
    return bounds


def _sensitivity_bound(trees: TreeEnsemble, reachable: DiscreteSet) -> FloatArray:
    """Charge each flip the largest decrease that it can cause on any input.

    The lowest leaves let every tree use the whole budget. This bound shares it among the trees.
    """
    decrease_if_set, decrease_if_cleared = trees.max_decrease
    original = reachable.original
    weights = np.where(original, decrease_if_cleared, -decrease_if_set)
    change = reachable.min_linear(weights) - (original * weights).sum(axis=1)
    rounding = RELATIVE_ROUNDING_ERROR * np.abs(weights).sum(axis=1)
    bounds: FloatArray = trees.estimate(original) + change - rounding
    return bounds


def _network_bound(network: ReLUNetwork, reachable: DiscreteSet) -> FloatArray:
    """Bound a linear model exactly, and any network where no allowed change can lower it."""
    original = reachable.original
    bounds = np.full(len(reachable), -np.inf)
    if len(network.layers) == 1:
        [(weight, bias)] = network.layers
        bounds = reachable.min_linear(np.broadcast_to(weight.T, original.shape)) + bias
        bounds -= RELATIVE_ROUNDING_ERROR * np.abs(weight).sum()
    # Where no change can lower the score, the score itself is the bound, rounding included.
    lowers_if_set, lowers_if_cleared = non_monotone_inputs(network)
    may_lower = reachable.changeable & np.where(original, lowers_if_cleared, lowers_if_set)
    is_monotone = ~may_lower.any(axis=1)
    bounds[is_monotone] = network.score(to_sparse(original[is_monotone]))
    return bounds


def _transposed(rows: BoolArray | FloatArray) -> NDArray[np.float32]:
    """Return the transpose in the layout and type that a sparse product is fastest with."""
    return np.ascontiguousarray(rows.T, np.float32)


VERIFIERS.register(QuickBounds())
