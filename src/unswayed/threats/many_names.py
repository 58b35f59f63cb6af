"""A threat's answers for many names at once.

These give what the methods of `Threat` give for each name. A model can have hundreds of thousands
of features, and opening it asks about all of them.
"""

from collections.abc import Callable, Collection, Iterable
from itertools import repeat
from operator import or_

from unswayed.threats.naming import naming_rule
from unswayed.threats.rules import Rule
from unswayed.threats.signers import SIGNER_PREFIX, is_free_to_remove
from unswayed.threats.threat import Threat


def normal_forms(threat: Threat, names: Iterable[str]) -> list[str]:
    """Return `threat.normal_form` of each name. This is for names that are not repeated."""
    if threat.as_relation().swap:
        return list(map(threat.normal_form, names))
    return list(map(naming_rule(threat.naming).stem, names) if threat.naming else names)


def can_add_each(threat: Threat, names: Collection[str]) -> list[bool]:
    """Return `threat.can_add` of each name."""
    return _ask_rule(threat, threat.as_relation().add, threat.can_add, names)


def can_remove_each(threat: Threat, names: Collection[str]) -> list[bool]:
    """Return `threat.can_remove` of each name."""
    by_rule = _ask_rule(threat, threat.as_relation().remove, threat.can_remove, names)
    return list(map(or_, by_rule, is_free_to_remove_each(threat, names)))


def is_free_to_remove_each(threat: Threat, names: Collection[str]) -> list[bool]:
    """Return `signers.is_free_to_remove` of each name."""
    if threat.swap:
        return [is_free_to_remove(threat, name) for name in names]
    return list(map(str.startswith, names, repeat(SIGNER_PREFIX)))


def _ask_rule(
    threat: Threat, rule: Rule | None, can_change: Callable[[str], bool], names: Collection[str]
) -> list[bool]:
    if rule is None or rule.budget == 0:
        return [False] * len(names)
    if "*" in rule.features and not rule.exceptions:
        return [True] * len(names)
    prefixes = tuple(entry[:-1] for entry in rule.features if entry.find("*") == len(entry) - 1 > 0)
    if len(prefixes) == len(rule.features) and not (
        rule.exceptions or threat.naming or threat.swap
    ):
        return [name.startswith(prefixes) for name in names]
    return list(map(can_change, names))
