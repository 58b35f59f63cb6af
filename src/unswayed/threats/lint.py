"""Warnings about parts of a threat that have no effect on the user's data.

Such a part is usually a typing mistake, and the threat is then not the one that the user intended.
"""

from collections.abc import Callable, Iterable, Iterator

from unswayed.errors import warn
from unswayed.threats.naming import NamingRule, naming_rule
from unswayed.threats.naming.exact import EXACT_NAMES
from unswayed.threats.rules import EntryIndex, Rule
from unswayed.threats.threat import Threat
from unswayed.util.text import format_list


def warn_of_unmatched_entries(threat: Threat, names: Iterable[str]) -> None:
    """Warn of entries that match none of the data's `names`, and of ineffective exceptions."""
    for message in _problems(threat, names):
        warn(message)


def _problems(threat: Threat, names: Iterable[str]) -> Iterator[str]:
    """Yield a message for each problem."""
    names = list(names)
    for change in threat.change:
        unmatched = _unmatched_entries((*change.features, *change.exceptions), names, EXACT_NAMES)
        if unmatched:
            yield _unmatched_message("[[change]]", unmatched)

    naming = naming_rule(threat.naming)
    groups = set(map(threat.normal_form, names))
    stems = [stem for group in groups for stem in threat.stems(group)]
    if threat.add:
        yield from _rule_problems("[add]", threat.add, threat.can_add, stems, naming)
    if threat.remove:
        yield from _rule_problems("[remove]", threat.remove, threat.can_remove, stems, naming)

    # All the names of a swap list are in one group, so the first can stand for the list.
    first_names = [swap_list[0] for swap_list in threat.swap if swap_list]
    unmatched = [name for name in first_names if threat.normal_form(name) not in groups]
    if unmatched:
        yield (
            f"The threat's swap list with {format_list(unmatched)} matches no feature of the data. "
            "Check the spelling."
        )

    # A rewrite can also apply to what another rewrite adds.
    available = groups.union(*(target for _, target in threat.rewritten_groups))
    sources = dict.fromkeys(name for rewrite in threat.rewrite for name in rewrite.source)
    unmatched = [name for name in sources if threat.normal_form(name) not in available]
    if unmatched:
        yield _unmatched_message("[[rewrite]]", unmatched)

    if threat == Threat():
        yield "The threat is empty, so it lets an attacker change nothing."


def _rule_problems(
    table: str, rule: Rule, can_change: Callable[[str], bool], stems: list[str], naming: NamingRule
) -> Iterator[str]:
    """Yield a message for each problem of the `[add]` or `[remove]` table."""
    unmatched = _unmatched_entries((*rule.features, *rule.exceptions), stems, naming)
    if unmatched:
        yield _unmatched_message(table, unmatched)
    exceptions = EntryIndex(rule.exceptions, naming)
    unprotected = [
        stem for stem in stems if exceptions.matches_some_spelling(stem) and can_change(stem)
    ]
    if unprotected:
        yield (
            f"In the threat's {table}, `except` does not protect "
            f"{format_list(sorted(unprotected))}, because the attacker can use another name of the "
            "same swap group. List every name of a swap list, and write Windows functions without "
            "their DLL."
        )


def _unmatched_entries(entries: Iterable[str], stems: list[str], naming: NamingRule) -> list[str]:
    """Return the names and patterns that match no spelling of any stem, in their given order."""
    unmatched = dict.fromkeys(entries)
    index = EntryIndex(unmatched, naming)
    for stem in stems:
        if not unmatched:
            break
        for entry in index.candidates(stem):
            if entry in unmatched and naming.matches_some_spelling(entry, stem):
                del unmatched[entry]
    return list(unmatched)


def _unmatched_message(table: str, entries: list[str]) -> str:
    return (
        f"In the threat's {table}, {format_list(entries)} matches no feature of the data. "
        "Check the spelling."
    )
