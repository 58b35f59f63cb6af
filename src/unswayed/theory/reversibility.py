"""The test of whether an attacker can undo each kind of step that a threat allows.

Normalising over reversible steps costs no robust accuracy (Wang et al., Theorem 2), so `unswayed
rules` reports this for each rule. `RelationGraph.is_reversible` needs the graph of the whole input
space. This module handles any number of features, because it looks only at the few that rewrites
connect to the step in question.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cache
from itertools import chain
from typing import NamedTuple

from scipy.cluster.hierarchy import DisjointSet

from unswayed.theory.graph import RelationGraph
from unswayed.theory.threat_successors import Sample, ThreatSuccessors
from unswayed.threats import Threat
from unswayed.threats.budgets import without_budgeted_rules

# The graph of n linked names has 2**n nodes.
MAX_LINKED_NAMES = 10

_Step = Callable[[Sample, frozenset[str], ThreatSuccessors], Iterable[Sample]]
"""Takes a sample, the names of one group that the step changes, and the threat's successor
function. Returns the samples that the step can lead to."""


class _LinkedGraph(NamedTuple):
    """The relation graph over names that rewrites link together, and its successor function."""

    graph: RelationGraph
    successors: ThreatSuccessors


class Reversibility:
    """Decides whether the steps of one threat can always be undone.

    Each method returns None if the answer needs a graph of more than `MAX_LINKED_NAMES` names.

    Rules with a budget are ignored. Their steps cannot be repeated freely, so they count neither as
    reversible nor as a way to undo other steps.
    """

    def __init__(self, threat: Threat) -> None:
        self._threat = without_budgeted_rules(threat)
        rewrites = threat.rewritten_groups

        # Two swap groups are linked if a chain of rewrites connects them.
        self._linked_groups = DisjointSet(threat.touched_groups)
        for source, target in rewrites:
            for group in source | target:
                self._linked_groups.merge(min(source), group)
        self._rewrites_by_root = defaultdict(list)
        for index, (source, _) in enumerate(rewrites):
            self._rewrites_by_root[self._linked_groups[min(source)]].append(index)

        self._set_by_rewrites = set(chain(*(target - source for source, target in rewrites)))
        self._cleared_by_rewrites = set(chain(*(source - target for source, target in rewrites)))
        self._linked_graph = cache(self._build_linked_graph)

    def can_undo_addition(self, group: str) -> bool | None:
        """Return whether a swap group can be added without a budget, and that can be undone."""
        return self._threat.can_add(group) and self._can_undo(
            lost=(), gained=[group], step=lambda sample, names, _: [sample | {min(names)}]
        )

    def can_undo_removal(self, group: str) -> bool | None:
        """Return whether a swap group can be removed without a budget, and that can be undone."""
        return self._threat.can_remove(group) and self._can_undo(
            lost=[group], gained=(), step=lambda sample, names, _: [sample - names]
        )

    def can_undo_rewrite(self, index: int) -> bool | None:
        """Return whether the rewrite at this index of `threat.rewrite` can always be undone."""
        source, target = self._threat.rewritten_groups[index]
        return self._can_undo(
            lost=source - target,
            gained=target - source,
            step=lambda sample, _, successors: successors.apply_rewrite(sample, index),
        )

    def _can_undo(self, *, lost: Iterable[str], gained: Iterable[str], step: _Step) -> bool | None:
        """Return whether a step that clears `lost` and sets `gained` can always be undone."""
        # Only a rewrite can undo what a free addition or removal cannot.
        to_set = {group for group in lost if not self._threat.can_add(group)}
        to_clear = {group for group in gained if not self._threat.can_remove(group)}
        if not (to_set <= self._set_by_rewrites and to_clear <= self._cleared_by_rewrites):
            return False
        if not (to_set or to_clear):
            return True

        group = min(to_set | to_clear)
        linked = self._linked_graph(self._linked_groups[group])
        if linked is None:
            return None
        graph = linked.graph
        all_names = graph.nodes[-1]  # Nodes are sorted by size.
        names = frozenset(name for name in all_names if self._threat.normal_form(name) == group)
        # A step can be undone exactly if it stays within one strongly connected component.
        components = dict(zip(graph.nodes, graph.strong_components, strict=True))
        return all(
            components[before] == components[after]
            for before in graph.nodes
            for after in step(before, names, linked.successors)
        )

    def _build_linked_graph(self, root: str) -> _LinkedGraph | None:
        """Return the graph of the groups linked to `root`, or None if they have too many names."""
        indices = self._rewrites_by_root[root]
        rewrites = [self._threat.rewrite[index] for index in indices]
        names = sorted(set(chain(*(rewrite.source + rewrite.target for rewrite in rewrites))))
        if len(names) > MAX_LINKED_NAMES:
            return None
        successors = ThreatSuccessors(self._threat, names, indices)
        return _LinkedGraph(graph=RelationGraph(successors, names=names), successors=successors)
