"""The perturbation set of additions, removals and swaps, over one model's binary features.

Features belong to swap groups. While a sample has a group, the attacker may set any non-empty
subset of the group's features for free. Making a group appear or disappear must be allowed by the
threat's add or remove rule, and uses one unit of that rule's budget.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unswayed.util.arrays import BoolArray, FloatArray, IndexArray, top_k_mask


@dataclass(frozen=True)
class FeatureGroups:
    """The swap groups of a model's features and the rules on them, which all samples share.

    Attributes
    ----------
    group : array of shape (n_features,)
        The group of each feature. Groups are numbered in the order in which they first appear.
    addable, removable : arrays of shape (n_groups,)
        Whether the attacker may add, and may remove, each group.
    add_budget, remove_budget : float
        How many groups may be added and removed. Infinity means that there is no limit.
    """

    group: IndexArray
    addable: BoolArray
    removable: BoolArray
    add_budget: float
    remove_budget: float

    @cached_property
    def sizes(self) -> IndexArray:
        """The number of features in each group."""
        return np.bincount(self.group)

    @property
    def has_swaps(self) -> bool:
        """Whether any group has more than one feature."""
        return len(self.addable) < len(self.group)

    def members(self, group: int) -> IndexArray:
        """Return the features of one group."""
        order, starts = self._features_by_group
        return order[starts[group] : starts[group] + self.sizes[group]]

    def present(self, rows: BoolArray) -> BoolArray:
        """Return, for each row and group, whether any feature of the group is set."""
        return self.reduce(np.logical_or, rows)

    def reduce(self, operation: np.ufunc, values: NDArray[Any]) -> NDArray[Any]:
        """Reduce an array with a column for each feature to one with a column for each group."""
        if not self.has_swaps:
            return values
        order, starts = self._features_by_group
        return operation.reduceat(values.take(order, axis=1), starts, axis=1)

    def expand(self, values: NDArray[Any]) -> NDArray[Any]:
        """Expand an array with a column for each group to one with a column for each feature."""
        return values.take(self.group, axis=1) if self.has_swaps else values

    @cached_property
    def _features_by_group(self) -> tuple[IndexArray, IndexArray]:
        """The features sorted by group, and the position at which each group starts."""
        return self.group.argsort(kind="stable"), self.sizes.cumsum() - self.sizes


@dataclass(frozen=True)
class DiscreteSet:
    """The feature vectors that an attacker can reach from each sample of a batch.

    A set for a single sample broadcasts, so it also takes many rows of candidates or weights.

    Attributes
    ----------
    groups : FeatureGroups
        The groups, rules and budgets.
    original : array of shape (n_samples, n_features)
        The unperturbed samples.
    has_group : array of shape (n_samples, n_groups)
        Whether the sample has the group, possibly under a name that the model does not see.
        Setting a feature of such a group is a swap and not an addition.
    needs_removal : array of shape (n_samples, n_groups)
        Whether clearing all features of the group counts as a removal. It does not if the attacker
        can swap to a name that the model does not see.
    """

    groups: FeatureGroups
    original: BoolArray
    has_group: BoolArray
    needs_removal: BoolArray

    def __len__(self) -> int:
        return len(self.original)

    def __getitem__(self, samples: IndexArray | BoolArray | slice) -> "DiscreteSet":
        return DiscreteSet(
            groups=self.groups,
            original=self.original[samples],
            has_group=self.has_group[samples],
            needs_removal=self.needs_removal[samples],
        )

    @cached_property
    def changeable(self) -> BoolArray:
        """For each sample and feature, whether the attacker may be able to flip it."""
        groups = self.groups
        can_set = groups.expand(self.has_group | groups.addable)
        can_clear = groups.expand(~self.needs_removal | groups.removable | (groups.sizes > 1))
        changeable: BoolArray = self.original & can_clear | ~self.original & can_set
        return changeable

    def contains(self, candidates: BoolArray) -> BoolArray:
        """Return, for each sample, whether the attacker can reach its candidate."""
        groups = self.groups
        present = groups.present(candidates)
        added = present & ~self.has_group
        removed = self.needs_removal & ~present
        breaks_a_rule = (added & ~groups.addable | removed & ~groups.removable).any(axis=1)
        is_inside: BoolArray = (
            ~breaks_a_rule
            & (added.sum(axis=1) <= groups.add_budget)
            & (removed.sum(axis=1) <= groups.remove_budget)
        )
        return is_inside

    def box(self) -> tuple[BoolArray, BoolArray]:
        """Return the features that are always set, and those that can be set."""
        return self.original & ~self.changeable, self.original | self.changeable

    def min_linear(self, weights: FloatArray) -> FloatArray:
        """Return the exact minimum of `weights · x` over each sample's reachable vectors x."""
        costs, _ = self._group_costs(weights)
        minimum: FloatArray = (costs * self._cheapest_groups(costs)).sum(axis=1)
        return minimum

    def argmin_linear(self, weights: FloatArray) -> BoolArray:
        """Return the reachable vectors at which `min_linear` is attained."""
        groups = self.groups
        costs, min_weights = self._group_costs(weights)
        present = self._cheapest_groups(costs)
        if not groups.has_swaps:
            return present
        # A present group sets its negative weights, and at least its first smallest one.
        column = np.arange(len(groups.group), dtype=np.int32)
        smallest = np.where(weights == groups.expand(min_weights), column, len(column))
        first_smallest = groups.expand(groups.reduce(np.minimum, smallest))
        rows: BoolArray = groups.expand(present) & ((weights < 0) | (column == first_smallest))
        return rows

    def _group_costs(self, weights: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the least that each group adds to the sum if present, and its smallest weight."""
        groups = self.groups
        min_weights = groups.reduce(np.minimum, weights)
        if not groups.has_swaps:
            return min_weights, min_weights
        costs = groups.reduce(np.add, np.minimum(weights, 0)) + np.maximum(min_weights, 0)
        return costs, min_weights

    def _cheapest_groups(self, costs: FloatArray) -> BoolArray:
        """Choose the present groups that minimise the total cost within the budgets."""
        groups = self.groups
        lowers_sum = costs < 0
        added = top_k_mask(lowers_sum & ~self.has_group & groups.addable, -costs, groups.add_budget)
        removed = top_k_mask(
            (costs > 0) & self.needs_removal & groups.removable, costs, groups.remove_budget
        )
        present: BoolArray = added | lowers_sum & self.has_group | self.needs_removal & ~removed
        return present
