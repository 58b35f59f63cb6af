"""Where rewrites lead from one row.

A removal enables nothing, so it can wait to the end, and an addition can wait until a rewrite needs
it. So whatever a row reaches, it reaches by rewrites, each after the additions that it needs, and
then by plain moves. The rows at which the rewrites stop are its bases.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from heapq import nsmallest
from itertools import chain, compress, islice, product
from math import inf
from operator import itemgetter
from typing import TYPE_CHECKING, NamedTuple

from unswayed.results.audit import Edit
from unswayed.threats.naming import is_evidence, naming_rule

if TYPE_CHECKING:
    from unswayed.threats.threat import Threat

# Reachability under rewrites is PSPACE-hard (Observation 3), so exact work stops here.
MAX_REWRITE_STATES = 1024
_BEAM, _PATIENCE = 4, 3


class RewriteState(NamedTuple):
    names: frozenset[str]
    """Only those in groups that some rewrite touches."""
    spent: int = 0
    """Of the budget for additions."""
    steps: tuple[Edit, ...] = ()


class RewriteStates(NamedTuple):
    untouched_names: frozenset[str]
    """The row's names that no rewrite touches."""
    found: list[RewriteState]
    """The row itself comes first."""
    is_complete: bool


class Rewriter:
    """`known` are the model's names. `numbers` choose among the threat's rewrites."""

    def __init__(
        self, threat: "Threat", known: Iterable[str] = (), numbers: Iterable[int] | None = None
    ) -> None:
        self._threat, self._group = threat, threat.normal_form
        chosen = range(len(threat.rewrite)) if numbers is None else sorted(numbers)
        self._rules = {number: threat.rewritten_groups[number] for number in chosen}
        self.touched = {group for rule in self._rules.values() for group in chain(*rule)}
        self._known = {self._group(name): name for name in sorted(known, reverse=True)}
        self._budget = threat.add.budget if threat.add else 0
        self._using = defaultdict(list)
        self._unprompted = []  # those that can help even a row with none of their `from`
        for number, (source, target) in self._rules.items():
            for group in source:
                self._using[group].append(number)
            yields = target.union(filter(threat.has_second_spelling, source))
            saves = self._budget is not None and len(yields) > len(source)
            if all(map(threat.can_add, source)) and (saves or not all(map(threat.can_add, target))):
                self._unprompted.append(number)

    def spelling(self, name: str) -> str:
        """A name without a DLL means its whole group, and is spelt as the model knows it."""
        is_bare = self._threat.naming and ":" not in name and not is_evidence(name)
        return self._known.get(self._group(name), name) if is_bare else name

    def states(self, row: Iterable[str], most: int = MAX_REWRITE_STATES) -> RewriteStates:
        """Breadth first, and all of them if there are at most `most`."""
        names = frozenset(row)
        start = RewriteState(frozenset(name for name in names if self._group(name) in self.touched))
        found, seen = [start], {self._key(start): 0}
        for base in found:
            found += islice(self._unseen([base], seen), most + 1 - len(found))
            if len(found) > most:
                break
        return RewriteStates(names - start.names, found[:most], len(found) <= most)

    def beam_search(
        self,
        start: RewriteState,
        rank: Callable[[list[RewriteState]], Iterable[float]],
        is_late: Callable[[], bool],
    ) -> list[RewriteState]:
        """A beam search for the bases that `rank` puts lowest. It ends at 0, or when it stalls."""
        ranked, seen, failures = [(inf, start)], {self._key(start): 0}, 0
        level = [start]
        while ranked[0][0] > 0 and failures < _PATIENCE and not is_late():
            if not (fresh := list(islice(self._unseen(level, seen), MAX_REWRITE_STATES))):
                break
            best = nsmallest(_BEAM, zip(rank(fresh), fresh, strict=True), itemgetter(0))
            failures = 0 if best[0][0] < ranked[0][0] else failures + 1
            ranked = nsmallest(_BEAM, ranked + best, itemgetter(0))
            level = [base for _, base in best]
        return [base for _, base in ranked]

    def _unseen(
        self, level: list[RewriteState], seen: dict[frozenset[str], int]
    ) -> Iterator[RewriteState]:
        """The next bases, but for those that were met before at no greater cost."""
        for base in chain.from_iterable(map(self._next, level)):
            if seen.get(key := self._key(base), inf) > base.spent:
                seen[key] = base.spent
                yield base

    def _key(self, base: RewriteState) -> frozenset[str]:
        """Swaps make the spelling idle, except where they lead only to known names."""
        is_confined = naming_rule(self._threat.naming).confines_swaps
        return base.names if is_confined else frozenset(map(self._group, base.names))

    def _next(self, base: RewriteState) -> Iterator[RewriteState]:
        threat, held = self._threat, set(map(self._group, base.names))
        prompted = (number for group in held for number in self._using.get(group, ()))
        for number in sorted({*prompted, *self._unprompted}):
            rewrite, (source, _) = threat.rewrite[number], self._rules[number]
            lacking = {self._group(n): n for n in rewrite.source if self._group(n) not in held}
            cost = 0 if self._budget is None else len(lacking)
            if base.spent + cost > (self._budget or 0) or not all(map(threat.can_add, lacking)):
                continue
            added = list(map(self.spelling, lacking.values()))
            ready, target = base.names.union(added), set(map(self.spelling, rewrite.target))
            steps = (*base.steps, *(Edit("add", [name], []) for name in added))
            for kept in self._keepable(source):
                names = target.union(n for n in ready if self._group(n) not in source - kept)
                if not self._is_mere_addition(base, held, names, cost):
                    step = Edit("rewrite", sorted(names - ready), sorted(ready - names), number + 1)
                    yield RewriteState(frozenset(names), base.spent + cost, (*steps, step))

    def _keepable(self, source: frozenset[str]) -> Iterator[set[str]]:
        """The sets of `from` groups to leave set. One that can be added again for free need not."""
        threat = self._threat
        groups = [
            group
            for group in sorted(source)
            if threat.has_second_spelling(group)
            and not (self._budget is None and threat.can_add(group))
        ]
        return (set(compress(groups, on)) for on in product((0, 1), repeat=len(groups)))

    def _is_mere_addition(
        self, base: RewriteState, held: set[str], names: set[str], cost: int
    ) -> bool:
        gained = set(map(self._group, names)) - held
        is_no_saving = self._budget is None or len(gained) <= cost
        return names >= base.names and is_no_saving and all(map(self._threat.can_add, gained))


def rewrites_that_matter(threat: "Threat", is_read: Callable[[str], bool]) -> Collection[int]:
    """Those that touch a group which a model reads, or prepare one that does."""
    setting = defaultdict(list)
    for number, (_, target) in enumerate(threat.rewritten_groups):
        for group in target:
            setting[group].append(number)
    pending = [
        n for n, rule in enumerate(threat.rewritten_groups) if any(map(is_read, chain(*rule)))
    ]
    chosen = set(pending)
    while pending:
        source, _ = threat.rewritten_groups[pending.pop()]
        fresh = {number for group in source for number in setting.pop(group, ())} - chosen
        chosen |= fresh
        pending += fresh
    return chosen
