"""A threat's rules as a successor function, over the sets of a few names."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import compress, product

from unswayed.errors import UnswayedError
from unswayed.threats.rewriting import Rewriter
from unswayed.threats.threat import Threat
from unswayed.util.text import format_list


class Stepwise:
    """A swap is made in small steps: a twin comes on, or goes off while another stays.

    `numbers` choose among the threat's rewrites.
    """

    def __init__(
        self, threat: Threat, names: Sequence[str], numbers: Sequence[int] | None = None
    ) -> None:
        if any(rule and rule.budget is not None for rule in (threat.add, threat.remove)):
            raise UnswayedError(
                "A budget is no relation on rows, because steps do not chain past it. "
                "Leave it out, or use `audit`."
            )
        self._threat, self._names = threat, names
        self._members = defaultdict[str, set[str]](set)
        for name in names:
            self._members[threat.normal_form(name)].add(name)
        spelling = Rewriter(threat, names, ()).spelling
        chosen = range(len(threat.rewrite)) if numbers is None else numbers
        self._targets = {n: set(map(spelling, threat.rewrite[n].target)) for n in chosen}
        if lacking := sorted(set().union(*self._targets.values()).difference(names)):
            raise UnswayedError(
                f"A rewrite leads to {format_list(lacking)}. Add that to the names."
            )

    def __call__(self, row: frozenset[str]) -> Iterator[frozenset[str]]:
        threat = self._threat
        for name in self._names:
            can_move = threat.can_remove if name in row else threat.can_add
            if can_move(name) or row & self._members[threat.normal_form(name)] - {name}:
                yield row ^ {name}
        for number in self._targets:
            yield from self.rewritten(row, number)

    def rewritten(self, row: frozenset[str], number: int) -> Iterator[frozenset[str]]:
        source, _ = self._threat.rewritten_groups[number]
        if all(row & self._members[group] for group in source):
            spare = list(filter(self._threat.has_second_spelling, source))
            for kept in product((0, 1), repeat=len(spare)):
                cleared = (self._members[g] for g in source.difference(compress(spare, kept)))
                yield row.difference(*cleared) | self._targets[number]
