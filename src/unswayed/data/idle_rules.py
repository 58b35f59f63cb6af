"""Warnings about rules that name a number or a category, and yet cannot move it.

Everything is proved about a feature that cannot move, so such a slip makes a model look robust.
"""

from collections.abc import Iterator

import numpy as np

from unswayed.data.table import Table
from unswayed.errors import warn
from unswayed.threats import Threat
from unswayed.threats.domains import Domains
from unswayed.threats.naming.exact import EXACT_NAMES
from unswayed.threats.ranges import numeric_ranges
from unswayed.threats.rules import Rule
from unswayed.util.arrays import index_map
from unswayed.util.text import format_list

_MAX_CELLS_PER_BATCH = 1 << 18


def warn_of_idle_rules(threat: Threat, table: Table, domains: Domains) -> list[str]:
    """Warn of the rules that leave features of the table fixed, and return the warnings."""
    messages = [] if threat.ball else [*_unmoved_categories(threat, domains)]
    if fixed := _unmoved_numbers(threat, table, domains):
        messages.append(
            f"The threat's [[change]] names {format_list(fixed)}, but lets no sample's number move "
            "there. Give `up` or `down`, which are 0 by default, and check `range` and `integer`. "
            "If the numbers are codes of categories, give --categorical (in Python, a pandas "
            "category)."
        )
    for message in messages:
        warn(message)
    return messages


def _unmoved_categories(threat: Threat, domains: Domains) -> Iterator[str]:
    """Yield a message if `[add]` or `[remove]` picks out a category that nothing else moves."""
    categories = [name for name, domain in domains.items() if domain.kind == "categorical"]
    for title, rule in ("[add]", threat.add), ("[remove]", threat.remove):
        if rule is None or "*" in rule.features:
            continue
        is_named = Rule(rule.features, rule.exceptions).stem_predicate(EXACT_NAMES)
        if fixed := [name for name in categories if is_named(name) and not threat.changes_of(name)]:
            yield (
                f"The threat's {title} names {format_list(fixed)}, which holds categories, and "
                "only [[change]] moves those. If it holds numbers, give --numeric."
            )


def _unmoved_numbers(threat: Threat, table: Table, domains: Domains) -> list[str]:
    """Return the numeric features that `[[change]]` names, and that can move in no sample."""
    columns = index_map(table.names)
    names = [
        name
        for name, domain in domains.items()
        if domain.kind == "numeric" and name in columns and threat.changes_of(name)
    ]
    size = max(1, _MAX_CELLS_PER_BATCH // max(1, len(names)))
    for start in range(0, len(table), size):
        if not names:
            break
        values = table.X[start : start + size][:, [columns[name] for name in names]].toarray()
        ranges = numeric_ranges(threat, names, values.astype(np.float64))
        moves = np.zeros(len(names), bool)
        for low, high in ranges.free, ranges.by_addition, ranges.by_removal:
            moves |= ((low <= high) & ((low < values) | (high > values))).any(axis=0)
        names = [name for name, can_move in zip(names, moves, strict=True) if not can_move]
    return names
