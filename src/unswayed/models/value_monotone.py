"""The check that no allowed change lowers any tree of a detector on values.

If it holds, every sample's floor is its score. That makes a scan faster, and lets an exported graph
compute floors. If it does not hold, the floors come from `ValueFloor`.

Each leaf is a box: an interval for every feature on its path, with or without the missing value. We
widen each box by all that the threat allows, ignoring budgets and distances, and look for a lower
leaf of the same tree that it meets.
"""

from math import inf, nextafter
from typing import NamedTuple

import numpy as np

from unswayed.models.conditions import Condition
from unswayed.models.value_floor import ValueFloor
from unswayed.threats import Threat
from unswayed.util.arrays import BoolArray

# A 0/1 input is treated as a number with this condition, which is never missing.
_IS_SET = Condition("", "at least", 1.0)


class _Moves(NamedTuple):
    """The ways in which one feature may change."""

    rises: bool
    falls: bool
    nears_zero: bool = False
    fills_gaps: bool = False


class _Side(NamedTuple):
    """The values of one feature that reach a leaf: `low <= x < high`, and perhaps a gap."""

    low: float = -inf
    high: float = inf
    has_missing: bool = True

    def narrowed(self, condition: Condition, is_met: bool) -> "_Side":
        """Return the part in which a condition has the given answer."""
        boundary = condition.value if condition.test == "at least" else inf
        has_missing = self.has_missing and condition.if_missing == is_met
        if is_met:
            return _Side(max(self.low, boundary), self.high, has_missing)
        return _Side(self.low, min(self.high, boundary), has_missing)

    def widened(self, moves: _Moves) -> "_Side":
        """Return a side that holds every value to which those of this side can change."""
        if self.has_missing and moves.fills_gaps:
            return _Side()
        low, high = self.low, self.high
        if low >= high:
            return self
        if moves.nears_zero:
            low, high = min(low, 0), max(high, nextafter(0, 1))
        return _Side(-inf if moves.falls else low, inf if moves.rises else high, self.has_missing)


def is_monotone(floor: ValueFloor) -> bool:
    """Return whether no change that the floor's threat allows can lower one of its trees."""
    trees = floor.trees
    # A number is one axis of the boxes, and so is each input that is not a condition on a number.
    axes: list[str | int] = list(range(trees.n_features))
    conditions = [_IS_SET] * trees.n_features
    can_set, can_clear = (floor.free_directions | floor.all_directions).tolist()
    moves: dict[str | int, _Moves] = dict(enumerate(map(_Moves, can_set, can_clear)))
    for column, condition in floor.conditions_on_numbers().items():
        axes[column], conditions[column] = condition.feature, condition
        if condition.feature not in moves:
            moves[condition.feature] = _moves_of_number(condition.feature, floor.threat)

    for tree, first_leaf in zip(trees.trees, trees.first_leaf.tolist(), strict=True):
        n_leaves = len(tree.leaves)
        # A linear model has thousands of these, which need no boxes.
        if n_leaves == 2 and conditions[tree.nodes[0]] is _IS_SET:
            if_clear, if_set = trees.values[first_leaf : first_leaf + 2].tolist()
            flips = moves[tree.nodes[0]]
            if (flips.rises and if_set < if_clear) or (flips.falls and if_clear < if_set):
                return False
            continue
        sides: dict[str | int, list[_Side]] = {}
        for leaf, path in enumerate(tree.paths()):
            for column, is_met in path.items():
                axis = axes[column]
                if axis not in sides:
                    sides[axis] = [_Side(has_missing=isinstance(axis, str))] * n_leaves
                sides[axis][leaf] = sides[axis][leaf].narrowed(conditions[column], is_met)
        values = trees.values[first_leaf : first_leaf + n_leaves]
        can_drop = values[:, None] > values
        for axis, own in sides.items():
            can_drop &= _overlap([side.widened(moves[axis]) for side in own], own)
        if can_drop.any():
            return False
    return True


def _moves_of_number(name: str, threat: Threat) -> _Moves:
    changes = threat.changes_of(name)
    can_add, can_remove = threat.can_add(name), threat.can_remove(name)
    return _Moves(
        rises=can_add or any(change.max_rise > 0 for change in changes),
        falls=any(change.max_fall > 0 for change in changes),
        nears_zero=can_remove,
        fills_gaps=can_add or can_remove or bool(changes),
    )


def _overlap(first: list[_Side], second: list[_Side]) -> BoolArray:
    """Return a matrix that marks the pairs of sides which have a value in common."""
    (low, high, missing), (other_low, other_high, other_missing) = np.array([first, second]).mT
    share_number = np.maximum.outer(low, other_low) < np.minimum.outer(high, other_high)
    overlaps: BoolArray = share_number | np.logical_and.outer(missing, other_missing)
    return overlaps
