"""Theorem 2's condition at full width, rule by rule: can each step be undone?"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cache
from itertools import chain

from msgspec.structs import replace
from scipy.cluster.hierarchy import DisjointSet

from unswayed.theory.graph import RelationGraph
from unswayed.threats import Threat
from unswayed.threats.rules import Rule
from unswayed.threats.successors import Stepwise

MAX_LINKED_NAMES = 10

_Row = frozenset[str]


class Reversibility:
    """Answers None where rewrites link too many names to enumerate, and nothing else decides.

    Steps under a budget do not chain, so they neither can be undone for free nor undo others.
    """

    def __init__(self, threat: Threat) -> None:
        self._threat = replace(threat, add=_endless(threat.add), remove=_endless(threat.remove))
        rules = threat.rewritten_groups
        self._linked = DisjointSet(threat.touched_groups)
        for source, target in rules:
            for group in source | target:
                self._linked.merge(min(source), group)
        self._numbers = defaultdict(list)
        for number, (source, _) in enumerate(rules):
            self._numbers[self._linked[min(source)]].append(number)
        self._set = set(chain(*(target - source for source, target in rules)))
        self._cleared = set(chain(*(source - target for source, target in rules)))
        self._graph = cache(self._build_graph)

    def of_addition(self, group: str) -> bool | None:
        return self._threat.can_add(group) and self._undoes(
            (), [group], lambda row, own, _: [row | {min(own)}]
        )

    def of_removal(self, group: str) -> bool | None:
        return self._threat.can_remove(group) and self._undoes(
            [group], (), lambda row, own, _: [row - own]
        )

    def of_rewrite(self, number: int) -> bool | None:
        source, target = self._threat.rewritten_groups[number]
        return self._undoes(
            source - target, target - source, lambda row, _, steps: steps.rewritten(row, number)
        )

    def _undoes(
        self,
        lost: Iterable[str],
        gained: Iterable[str],
        step: Callable[[_Row, _Row, Stepwise], Iterable[_Row]],
    ) -> bool | None:
        """`step` gets a row, and the names of one group that it changes."""
        to_set = {group for group in lost if not self._threat.can_add(group)}
        to_clear = {group for group in gained if not self._threat.can_remove(group)}
        if not (to_set <= self._set and to_clear <= self._cleared):
            return False
        if not (to_set or to_clear):
            return True
        group = min(to_set | to_clear)
        if not (found := self._graph(self._linked[group])):
            return None
        graph, steps = found
        own = frozenset(n for n in graph.nodes[-1] if self._threat.normal_form(n) == group)
        component = dict(zip(graph.nodes, graph.strong_components, strict=True))
        return all(component[x] == component[z] for x in graph.nodes for z in step(x, own, steps))

    def _build_graph(self, root: str) -> tuple[RelationGraph, Stepwise] | None:
        rewrites = [self._threat.rewrite[number] for number in self._numbers[root]]
        names = sorted(set(chain(*(rewrite.source + rewrite.target for rewrite in rewrites))))
        if len(names) > MAX_LINKED_NAMES:
            return None
        steps = Stepwise(self._threat, names, self._numbers[root])
        return RelationGraph(steps, names=names), steps


def _endless(rule: Rule | None) -> Rule | None:
    return rule if rule and rule.budget is None else None
