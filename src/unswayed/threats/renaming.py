"""The names in an Android app that its author can exchange for any others, at no cost.

A threat can only say that they may be removed. Under a budget, the new name would then count as an
addition. So training keeps these names out of the certified submodel altogether, and its
certificates hold under any number of renamings.
"""

from collections.abc import Sequence
from itertools import compress, count
from math import inf
from operator import and_

from unswayed.threats.budgets import with_budgets, without_budgeted_rules
from unswayed.threats.loading import FREE_TO_HIDE_IN_APPS
from unswayed.threats.many_names import can_add_each, can_remove_each
from unswayed.threats.threat import Threat

_PREFIXES = tuple(pattern.removesuffix("*") for pattern in FREE_TO_HIDE_IN_APPS)


def renamable_columns(threat: Threat, features: Sequence[str]) -> list[int]:
    """Return the positions of such names, if the threat has the rules of the preset `android`."""
    if not (threat.remove and set(threat.remove.features) >= set(FREE_TO_HIDE_IN_APPS)):
        return []
    can_add = can_add_each(with_budgets(threat, inf, inf), features)
    can_remove = can_remove_each(without_budgeted_rules(threat), features)
    columns = compress(count(), map(and_, can_add, can_remove))
    return [column for column in columns if features[column].startswith(_PREFIXES)]
