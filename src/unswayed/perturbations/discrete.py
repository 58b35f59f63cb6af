"""The rows of a model's features that an attacker can reach, as groups and budgets.

Features in one group are siblings: while the group shows at all, any of them may be set. A group
that comes or goes needs its rule, and costs one step of that rule's budget.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unswayed.util.arrays import BoolArray, FloatArray, IndexArray, top_k_mask


@dataclass(frozen=True)
class Origin:
    """Rows as they stand."""

    features: BoolArray
    has_group: BoolArray
    """For each group, whether the row has it, under a name that the model sees or not."""
    must_show: BoolArray
    """For each group, whether clearing all of its features is a removal."""

    def __getitem__(self, rows: IndexArray | BoolArray | slice) -> "Origin":
        return Origin(self.features[rows], self.has_group[rows], self.must_show[rows])

    def __len__(self) -> int:
        return len(self.features)


@dataclass(frozen=True)
class Space:
    group: IndexArray
    """For each feature. Groups are numbered as they first appear."""
    addable: BoolArray
    removable: BoolArray
    """These two have an entry for each group."""
    add_budget: float
    remove_budget: float

    @cached_property
    def sizes(self) -> IndexArray:
        return np.bincount(self.group)

    def members(self, group: int) -> IndexArray:
        order, starts = self._sorted
        return order[starts[group] : starts[group] + self.sizes[group]]

    def shown(self, rows: BoolArray) -> BoolArray:
        return self._by_group(np.logical_or, rows)

    def movable(self, origin: Origin) -> BoolArray:
        """The cells that differ from the origin in some reachable row."""
        rises = origin.has_group | self.addable
        falls = ~origin.must_show | self.removable | (self.sizes > 1)
        cells: BoolArray = origin.features & self._spread(falls) | ~origin.features & self._spread(
            rises
        )
        return cells

    def contains(self, origin: Origin, rows: BoolArray) -> BoolArray:
        shown = self.shown(rows)
        gained, lost = shown & ~origin.has_group, origin.must_show & ~shown
        ruled = ~(gained & ~self.addable | lost & ~self.removable).any(axis=1)
        paid = (gained.sum(axis=1) <= self.add_budget) & (lost.sum(axis=1) <= self.remove_budget)
        inside: BoolArray = ruled & paid
        return inside

    def least(self, origin: Origin, weights: FloatArray) -> FloatArray:
        """For each line of weights, their least sum over a reachable row's features."""
        shown, costs, _ = self._best_groups(origin, weights)
        sums: FloatArray = (costs * shown).sum(axis=1)
        return sums

    def cheapest(self, origin: Origin, weights: FloatArray) -> BoolArray:
        """The rows at which `least` is reached."""
        shown, _, lightest = self._best_groups(origin, weights)
        if not self._has_siblings:
            return shown
        column = np.arange(len(self.group), dtype=np.int32)
        candidates = np.where(weights == self._spread(lightest), column, len(column))
        first = self._spread(self._by_group(np.minimum, candidates))
        rows: BoolArray = self._spread(shown) & ((weights < 0) | (column == first))
        return rows

    def _best_groups(
        self, origin: Origin, weights: FloatArray
    ) -> tuple[BoolArray, FloatArray, FloatArray]:
        """Which groups to show, what showing each costs, and its least weight."""
        costs = lightest = self._by_group(np.minimum, weights)
        if self._has_siblings:
            costs = self._by_group(np.add, np.minimum(weights, 0)) + np.maximum(lightest, 0)
        helps = costs < 0
        gained = top_k_mask(helps & ~origin.has_group & self.addable, -costs, self.add_budget)
        lost = top_k_mask(
            (costs > 0) & origin.must_show & self.removable, costs, self.remove_budget
        )
        return gained | helps & origin.has_group | origin.must_show & ~lost, costs, lightest

    def _by_group(self, reduction: np.ufunc, values: NDArray[Any]) -> NDArray[Any]:
        if not self._has_siblings:
            return values
        order, starts = self._sorted
        return reduction.reduceat(values.take(order, axis=1), starts, axis=1)

    def _spread(self, by_group: NDArray[Any]) -> NDArray[Any]:
        return by_group.take(self.group, axis=1) if self._has_siblings else by_group

    @property
    def _has_siblings(self) -> bool:
        return len(self.addable) < len(self.group)

    @cached_property
    def _sorted(self) -> tuple[IndexArray, IndexArray]:
        return self.group.argsort(kind="stable"), self.sizes.cumsum() - self.sizes
