"""The search for OR-features that an attacker can change in one direction only.

A certified model cannot use a feature that the attacker can both set and clear, and rewrites create
many of those. However, the OR of several such features may still be usable. Under the rewrite
CopyFile → ReadFile + WriteFile, the attacker can clear CopyFile, but can never clear "CopyFile or
ReadFile". Applying the same reasoning to the reversed rewrites finds OR-features that the attacker
can never set.

The result only suggests features for training. `AllowedDirections` works out independently how
each of them can change, so no proof depends on this module.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import islice

from unswayed.threats.threat import Threat

_MAX_CANDIDATES_PER_GROUP = 8
_MAX_MEMBERS = 64

_Rewrites = Iterable[tuple[frozenset[str], frozenset[str]]]
_Replacements = Mapping[str, list[frozenset[str]]]
"""For each swap group, and each rewrite that can clear it, the groups that this rewrite sets."""


def monotone_or_features(threat: Threat, groups: Iterable[str]) -> list[list[str]]:
    """Return OR-features that the attacker can never clear, or can never set.

    For each of the swap groups in `groups`, these are the smallest such features that were found to
    contain it. Each is a sorted list of normal forms.
    """
    groups = list(groups)
    reversed_rewrites = [(target, source) for source, target in threat.rewritten_groups]
    never_cleared = _never_cleared(groups, threat.rewritten_groups, threat.can_remove)
    never_set = _never_cleared(groups, reversed_rewrites, threat.can_add)
    found = never_cleared | never_set
    return sorted(sorted(members) for members in found if len(members) <= _MAX_MEMBERS)


def _never_cleared(
    groups: list[str], rewrites: _Rewrites, can_remove: Callable[[str], bool]
) -> set[frozenset[str]]:
    """Return minimal sets around each group in which, once a member is set, one always is."""
    replacements = _lasting_replacements(rewrites, can_remove)
    found: set[frozenset[str]] = set()
    for group in groups:
        if replacements.get(group):
            closed = set(islice(_closed_sets(group, replacements), _MAX_CANDIDATES_PER_GROUP))
            found |= {members for members in closed if not any(other < members for other in closed)}
    return found


def _lasting_replacements(rewrites: _Rewrites, can_remove: Callable[[str], bool]) -> _Replacements:
    """Return the replacements among the groups that the attacker cannot erase without a trace.

    A group is erasable if it can be removed directly, or if some rewrite clears it and sets only
    erasable groups. We delete erasable groups until no more are found.
    """
    replacements: dict[str, list[set[str]]] = {}
    # For each group, the sets in `replacements` that contain it, and the group that each replaces.
    occurrences = defaultdict(list)
    for source, target in rewrites:
        for group in source | target:
            replacements.setdefault(group, [])
        for group in source - target:
            replacement = set(target)
            replacements[group].append(replacement)
            for member in target:
                occurrences[member].append((group, replacement))

    erasable = [
        group for group, options in replacements.items() if can_remove(group) or not all(options)
    ]
    while erasable:
        group = erasable.pop()
        if group not in replacements:
            continue
        del replacements[group]
        for replaced_group, replacement in occurrences[group]:
            replacement.discard(group)
            if not replacement:
                erasable.append(replaced_group)
    return {group: list(map(frozenset, options)) for group, options in replacements.items()}


def _closed_sets(group: str, replacements: _Replacements) -> Iterator[frozenset[str]]:
    """Yield sets that contain `group`, and in which each rewrite that clears a member sets one.

    The search is depth first. A set that grows beyond `_MAX_MEMBERS` is yielded although it may not
    be closed, so that it counts towards the caller's limit on candidates, and is dropped later.
    """
    pending = [frozenset([group])]
    while pending:
        members = pending.pop()
        options = (option for member in sorted(members) for option in replacements[member])
        uncovered = next(filter(members.isdisjoint, options), None)
        if uncovered is None or len(members) > _MAX_MEMBERS:
            yield members
        else:
            pending += [members | {extra} for extra in sorted(uncovered, reverse=True)]
