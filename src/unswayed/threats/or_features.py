"""Sets of groups of which "any is set" moves one way only, although its members move both ways.

Under CopyFile → ReadFile + WriteFile, "any of CopyFile, ReadFile" cannot be hidden. Read backwards,
the same rule finds what cannot be forged.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import islice

from unswayed.threats.threat import Threat

_MOST_FOR_A_GROUP = 8
_MOST_MEMBERS = 64

Successors = Mapping[str, list[frozenset[str]]]
"""For a group, and each rewrite that may undo it, the groups that this rewrite leaves behind."""


def monotone_or_features(threat: Threat, groups: Iterable[str]) -> list[list[str]]:
    """For each of `groups`, the smallest sets around it that cannot be hidden, or not be forged."""
    found: set[frozenset[str]] = set()
    groups = list(groups)
    backwards = [(target, source) for source, target in threat.rewritten_groups]
    for rules, is_loose in (
        (threat.rewritten_groups, threat.can_remove),
        (backwards, threat.can_add),
    ):
        successors = _lasting(rules, is_loose)
        for group in filter(successors.get, groups):
            closed = set(islice(_closures(group, successors), _MOST_FOR_A_GROUP))
            found |= {union for union in closed if not any(other < union for other in closed)}
    return sorted(sorted(union) for union in found if len(union) <= _MOST_MEMBERS)


def _lasting(
    rules: Iterable[tuple[frozenset[str], frozenset[str]]], is_loose: Callable[[str], bool]
) -> Successors:
    """Only groups whose trace never ends: each rewrite that undoes one leaves another behind."""
    successors: dict[str, list[set[str]]] = {}
    mentions = defaultdict(list)
    for undone, left in rules:
        for group in undone | left:
            successors.setdefault(group, [])
        for group in undone - left:
            successors[group].append(heirs := set(left))
            for heir in left:
                mentions[heir].append((group, heirs))
    doomed = [g for g, ways in successors.items() if is_loose(g) or not all(ways)]
    while doomed:
        if successors.pop(group := doomed.pop(), None) is not None:
            for owner, heirs in mentions[group]:
                heirs.discard(group)
                doomed += [owner] * (not heirs)
    return {group: list(map(frozenset, ways)) for group, ways in successors.items()}


def _closures(group: str, successors: Successors) -> Iterator[frozenset[str]]:
    pending = [frozenset([group])]
    while pending:
        union = pending.pop()
        ways = (heirs for member in sorted(union) for heirs in successors[member])
        heirs = next(filter(union.isdisjoint, ways), None)
        if heirs is None or len(union) > _MOST_MEMBERS:
            yield union
        else:
            pending += [union | {heir} for heir in sorted(heirs, reverse=True)]
