"""The directions in which a threat can flip the plain 0/1 inputs of a detector on values.

The answers are over-approximations: False is a guarantee, and True is not.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from itertools import chain, compress

import numpy as np

from unswayed.threats import Threat
from unswayed.threats.many_names import can_add_each, can_remove_each
from unswayed.threats.naming import is_exempt_name
from unswayed.util.arrays import BoolArray


def possible_flips(threat: Threat, inputs: Sequence[Sequence[str]]) -> BoolArray:
    """Return whether each input can be set, and whether it can be cleared, as two rows.

    An input is the OR of some normal forms. Budgets above 0 are ignored.
    """
    has_changed_alias = _changed_alias_predicate(threat)
    rewrites = threat.rewritten_groups
    groups = list(chain.from_iterable(inputs))
    addable = set(compress(groups, can_add_each(threat, groups)))
    removable = set(compress(groups, can_remove_each(threat, groups)))
    can_be_set = flip_predicate(
        lambda group: group in addable or has_changed_alias(group),
        ((target, source) for source, target in rewrites),
    )
    can_be_cleared = flip_predicate(removable.__contains__, rewrites)
    return np.array([list(map(can_be_set, inputs)), list(map(can_be_cleared, inputs))], bool)


def flip_predicate(
    can_change: Callable[[str], bool], rewrites: Iterable[tuple[frozenset[str], frozenset[str]]]
) -> Callable[[Sequence[str]], bool]:
    """Return a test of whether the OR of some groups might change in one direction.

    Each rewrite is given as the groups that it changes in that direction, and its other side. If
    that side has one of the groups too, the OR is 1 both before and after the rewrite.
    """
    other_sides = defaultdict(list)
    for changed, other in rewrites:
        for group in changed:
            other_sides[group].append(other)
    return lambda groups: any(
        can_change(group) or any(side.isdisjoint(groups) for side in other_sides.get(group, ()))
        for group in groups
    )


def _changed_alias_predicate(threat: Threat) -> Callable[[str], bool]:
    """Return a test of whether a `[[change]]` rule might name some member of a swap group.

    The rule makes that name numeric, but a detector that has never seen it reads it as an alias of
    the group. Under a naming rule, we assume that a pattern matches a spelling of every group
    unless one of the two starts with `@`.
    """
    entries = [entry for change in threat.change for entry in change.features]
    named = {threat.normal_form(entry) for entry in entries if "*" not in entry}
    has_open_pattern = any("*" in entry and not is_exempt_name(entry) for entry in entries)

    def is_named(stem: str) -> bool:
        if threat.naming and not is_exempt_name(stem):
            return has_open_pattern or threat.normal_form(stem) in named
        return bool(threat.changes_of(stem))

    return lambda group: any(map(is_named, threat.stems(group)))
