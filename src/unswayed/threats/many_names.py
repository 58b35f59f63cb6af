"""A threat's answers for many names at once.

These give what the methods of `Threat` give for each name. A model can have hundreds of thousands
of features, and opening it asks about all of them.
"""

from collections.abc import Callable, Collection, Iterable

from unswayed.threats.naming import naming_rule
from unswayed.threats.rules import Rule
from unswayed.threats.threat import Threat


def normal_forms(threat: Threat, names: Iterable[str]) -> list[str]:
    """Return `threat.normal_form` of each name. This is for names that are not repeated."""
    if threat.as_relation().swap:
        return list(map(threat.normal_form, names))
    return list(map(naming_rule(threat.naming).stem, names) if threat.naming else names)


def can_add_each(threat: Threat, names: Collection[str]) -> list[bool]:
    """Return `threat.can_add` of each name."""
    return _ask_rule(threat.as_relation().add, threat.can_add, names)


def can_remove_each(threat: Threat, names: Collection[str]) -> list[bool]:
    """Return `threat.can_remove` of each name."""
    return _ask_rule(threat.as_relation().remove, threat.can_remove, names)


def _ask_rule(
    rule: Rule | None, can_change: Callable[[str], bool], names: Collection[str]
) -> list[bool]:
    if rule is None or rule.budget == 0:
        return [False] * len(names)
    if "*" in rule.features and not rule.exceptions:
        return [True] * len(names)
    return list(map(can_change, names))
