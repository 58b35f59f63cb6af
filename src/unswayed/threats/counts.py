"""Respelling a word that a model counts. Every other kind of swap moves only 0/1 features."""

from collections import defaultdict
from collections.abc import Iterable

from unswayed.threats.naming import is_exempt_name, naming_rule
from unswayed.threats.threat import Threat


def respells_words(threat: Threat) -> bool:
    """Return whether a threat's swaps are respellings, which move counts too."""
    return naming_rule(threat.naming).moves_counts


def is_movable_count(threat: Threat, name: str) -> bool:
    """Return whether any part of a number in this feature can be moved to another spelling."""
    return respells_words(threat) and not is_exempt_name(name)


def other_spellings(threat: Threat, names: Iterable[str]) -> dict[str, set[str]]:
    """Map each name to the others among `names` that can take its count, if there are any."""
    groups = defaultdict(set)
    for name in names:
        if is_movable_count(threat, name):
            groups[threat.normal_form(name)].add(name)
    return {name: group - {name} for group in groups.values() if len(group) > 1 for name in group}
