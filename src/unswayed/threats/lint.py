"""Warnings for parts of a threat that do nothing on the user's data, as a typing slip would."""

from collections.abc import Iterable

from unswayed.errors import warn
from unswayed.threats.naming import naming_rule
from unswayed.threats.rules import Entries
from unswayed.threats.threat import Threat
from unswayed.util.text import format_list


def warn_of_unmatched_entries(threat: Threat, names: Iterable[str]) -> None:
    naming = naming_rule(threat.naming)
    groups = set(map(threat.normal_form, names))
    stems = [stem for group in groups for stem in threat.stems(group)]

    def unmatched(entries: Iterable[str]) -> list[str]:
        idle = dict.fromkeys(entries)
        index = Entries(idle, naming)
        for stem in stems:
            if not idle:
                break
            for entry in index.near(stem):
                if entry in idle and naming.names_any(entry, stem):
                    del idle[entry]
        return list(idle)

    rules = ("add", threat.add, threat.can_add), ("remove", threat.remove, threat.can_remove)
    for title, rule, can_move in rules:
        if rule is None:
            continue
        if idle := unmatched((*rule.features, *rule.exceptions)):
            warn(f"In the threat's [{title}], {format_list(idle)} matches no feature of the data.")
        exceptions = Entries(rule.exceptions, naming)
        exposed = [
            stem
            for stem in stems
            if any(naming.names_any(e, stem) for e in exceptions.near(stem)) and can_move(stem)
        ]
        if exposed:
            warn(
                f"In the threat's [{title}], `except` does not protect "
                f"{format_list(sorted(exposed))}: "
                "another spelling can still move. Name functions without their DLL, and every "
                "member of a swap list."
            )
    if idle := [n[0] for n in threat.swap if n and threat.normal_form(n[0]) not in groups]:
        warn(f"The threat's swap list with {format_list(idle)} matches no feature of the data.")
    within_reach = groups.union(*(target for _, target in threat.rewritten_groups))
    sources = dict.fromkeys(name for rewrite in threat.rewrite for name in rewrite.source)
    if idle := [name for name in sources if threat.normal_form(name) not in within_reach]:
        warn(f"In the threat's [[rewrite]], {format_list(idle)} matches no feature of the data.")
    if threat == Threat():
        warn("The threat is empty: it lets an attacker change nothing.")
