"""The search for the samples that a threat's rewrites can produce from one sample.

An attacker can mix rewrites with additions, removals and swaps in any order, but the steps can
always be reordered. A removal never enables a rewrite, so it can wait until the end. An addition
can wait until a rewrite needs it. So every reachable sample can be reached in two phases:

1. rewrites, each preceded by just the additions that it needs;
2. additions, removals and swaps, without any further rewrite.

We call a possible result of the first phase a rewrite state. The audit makes a case split: it
checks each rewrite state under the threat without rewrites, and proves the sample only if it proves
every state. `Rewriter.states` must therefore omit no state unless it says so.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from heapq import nsmallest
from itertools import chain, compress, islice, product
from math import inf
from operator import itemgetter
from typing import NamedTuple

from unswayed.results.audit import Edit
from unswayed.threats.naming import is_exempt_name, naming_rule
from unswayed.threats.protocol import DiscreteThreat

# Reachability under rewrites is PSPACE-hard (Wang et al., Observation 3), so the exact search stops
# at this many states for each sample.
MAX_REWRITE_STATES = 1024
_BEAM_WIDTH = 4
_MAX_LEVELS_WITHOUT_PROGRESS = 3


class RewriteState(NamedTuple):
    """A sample after some rewrites, and after the additions that those needed."""

    names: frozenset[str]
    """The sample's names, but only those in swap groups that some rewrite mentions."""
    spent: int = 0
    """How much of the budget for additions has been used."""
    steps: tuple[Edit, ...] = ()
    """The steps that lead here from the original sample."""


class RewriteStates(NamedTuple):
    """The rewrite states of one sample."""

    untouched_names: frozenset[str]
    """The sample's names that no rewrite can change. They belong to every state."""
    found: list[RewriteState]
    """The states, starting with the original sample."""
    is_complete: bool
    """False if the search stopped at its limit, in which case `found` is no basis for a proof."""


class Rewriter:
    """Finds the rewrite states of samples under one threat.

    Parameters
    ----------
    threat : Threat
        The threat whose rewrites are applied.
    known : iterable of str
        The model's names, which are preferred as spellings of what a rewrite adds.
    numbers : iterable of int, optional
        The indices in `threat.rewrite` of the rewrites to use. The default is all of them.

    Attributes
    ----------
    touched_groups : set of str
        The swap groups on either side of these rewrites.
    """

    def __init__(
        self,
        threat: DiscreteThreat,
        known: Iterable[str] = (),
        numbers: Iterable[int] | None = None,
    ) -> None:
        self._threat = threat
        self._group_of = threat.normal_form
        self._confines_swaps = naming_rule(threat.naming).confines_swaps
        chosen = range(len(threat.rewrite)) if numbers is None else sorted(numbers)
        self._rewrites = {number: threat.rewritten_groups[number] for number in chosen}
        self.touched_groups = {
            group for sides in self._rewrites.values() for group in chain(*sides)
        }
        # Later entries overwrite earlier ones, so each group keeps its alphabetically first name.
        self._known_names = {self._group_of(name): name for name in sorted(known, reverse=True)}
        self._budget = threat.add.budget if threat.add else 0  # None means no limit.

        # A rewrite is normally tried only on states that have at least one group of its `from`.
        self._rewrites_by_source = defaultdict(list)
        self._always_tried = []
        for number, (source, target) in self._rewrites.items():
            for group in source:
                self._rewrites_by_source[group].append(number)
            if self._is_useful_from_scratch(source, target):
                self._always_tried.append(number)

    def spelling(self, name: str) -> str:
        """Return the name to add to a sample where a rewrite mentions `name`.

        Under a naming rule, a name without a DLL stands for its whole swap group, so it is spelt as
        the model knows it.
        """
        stands_for_group = self._threat.naming and ":" not in name and not is_exempt_name(name)
        return self._known_names.get(self._group_of(name), name) if stands_for_group else name

    def states(self, sample: Iterable[str], max_states: int = MAX_REWRITE_STATES) -> RewriteStates:
        """Return the sample's rewrite states in breadth-first order, up to a limit."""
        names = frozenset(sample)
        start = RewriteState(
            frozenset(name for name in names if self._group_of(name) in self.touched_groups)
        )
        found = [start]
        lowest_costs = {self._key(start): 0}
        # `found` is also the queue, and grows during the loop. One state beyond the limit is enough
        # to show that the result is incomplete.
        for state in found:
            found += islice(
                self._new_successors([state], lowest_costs), max_states + 1 - len(found)
            )
            if len(found) > max_states:
                break
        return RewriteStates(
            untouched_names=names - start.names,
            found=found[:max_states],
            is_complete=len(found) <= max_states,
        )

    def beam_search(
        self,
        start: RewriteState,
        score: Callable[[list[RewriteState]], Iterable[float]],
        timed_out: Callable[[], bool],
    ) -> list[RewriteState]:
        """Return a few states with low scores, for a sample that has too many states to list.

        This is a heuristic, which can lead to a witness but never to a proof. It stops when a score
        is at most 0, when several levels in a row bring no improvement, or when time runs out.
        """
        best = [(inf, start)]
        lowest_costs = {self._key(start): 0}
        n_stalled = 0
        beam = [start]
        while best[0][0] > 0 and n_stalled < _MAX_LEVELS_WITHOUT_PROGRESS and not timed_out():
            level = list(islice(self._new_successors(beam, lowest_costs), MAX_REWRITE_STATES))
            if not level:
                break
            scored = zip(score(level), level, strict=True)
            best_of_level = nsmallest(_BEAM_WIDTH, scored, key=itemgetter(0))
            n_stalled = 0 if best_of_level[0][0] < best[0][0] else n_stalled + 1
            best = nsmallest(_BEAM_WIDTH, best + best_of_level, key=itemgetter(0))
            beam = [state for _, state in best_of_level]
        return [state for _, state in best]

    def _is_useful_from_scratch(self, source: frozenset[str], target: frozenset[str]) -> bool:
        """Return whether a rewrite can help an attacker whose sample has none of its `from`.

        The attacker must add all of `from` first. That pays only if the rewrite then sets a group
        which cannot be added directly, or leaves more groups set than the budget was charged for.
        """
        threat = self._threat
        largest_result = target.union(filter(threat.has_second_spelling, source))
        saves_budget = self._budget is not None and len(largest_result) > len(source)
        return all(map(threat.can_add, source)) and (
            saves_budget or not all(map(threat.can_add, target))
        )

    def _new_successors(
        self, states: list[RewriteState], lowest_costs: dict[frozenset[str], int]
    ) -> Iterator[RewriteState]:
        """Yield the states one rewrite away, unless they were already reached at no greater cost.

        `lowest_costs` holds the least budget spent for each state's key, and is updated.
        """
        for state in chain.from_iterable(map(self._successors, states)):
            key = self._key(state)
            if lowest_costs.get(key, inf) > state.spent:
                lowest_costs[key] = state.spent
                yield state

    def _key(self, state: RewriteState) -> frozenset[str]:
        """Return a value that is the same for states from which the same samples are reachable.

        Swaps are free, so only the groups matter. The exception is a naming rule that confines
        swaps to known names, under which some spellings cannot be reached by swapping.
        """
        if self._confines_swaps:
            return state.names
        return frozenset(map(self._group_of, state.names))

    def _successors(self, state: RewriteState) -> Iterator[RewriteState]:
        """Yield the states that one more rewrite leads to, after the additions that it needs."""
        threat = self._threat
        group_of = self._group_of
        present = set(map(group_of, state.names))
        triggered = (n for group in present for n in self._rewrites_by_source.get(group, ()))
        for number in sorted({*triggered, *self._always_tried}):
            rewrite = threat.rewrite[number]
            source, _ = self._rewrites[number]

            missing = {
                group_of(name): name for name in rewrite.source if group_of(name) not in present
            }
            cost = 0 if self._budget is None else len(missing)
            if state.spent + cost > (self._budget or 0) or not all(map(threat.can_add, missing)):
                continue
            added = list(map(self.spelling, missing.values()))
            before = state.names.union(added)
            steps = (*state.steps, *(Edit(move="add", add=[name], remove=[]) for name in added))

            target_names = set(map(self.spelling, rewrite.target))
            for kept in self._choices_to_keep(source):
                cleared = source - kept
                after = target_names.union(name for name in before if group_of(name) not in cleared)
                if self._is_no_better_than_adding(state, present, after, cost):
                    continue
                step = Edit(
                    move="rewrite",
                    add=sorted(after - before),
                    remove=sorted(before - after),
                    rewrite=number + 1,
                )
                yield RewriteState(
                    names=frozenset(after), spent=state.spent + cost, steps=(*steps, step)
                )

    def _choices_to_keep(self, source: frozenset[str]) -> Iterator[set[str]]:
        """Yield each subset of a rewrite's `from` groups that the attacker may want to leave set.

        A group can stay set if it has a second spelling. There is no need to keep one that can be
        added again without using a budget.
        """
        threat = self._threat
        groups = [
            group
            for group in sorted(source)
            if threat.has_second_spelling(group)
            and not (self._budget is None and threat.can_add(group))
        ]
        return (set(compress(groups, mask)) for mask in product((0, 1), repeat=len(groups)))

    def _is_no_better_than_adding(
        self, state: RewriteState, present: set[str], after: set[str], cost: int
    ) -> bool:
        """Return whether additions alone lead from `state` to the names `after` at no greater cost.

        Such a result needs no state of its own. `present` holds the groups of `state`.
        """
        gained = set(map(self._group_of, after)) - present
        saves_nothing = self._budget is None or len(gained) <= cost
        return after >= state.names and saves_nothing and all(map(self._threat.can_add, gained))


def relevant_rewrites(threat: DiscreteThreat, is_used: Callable[[str], bool]) -> Collection[int]:
    """Return the indices of the rewrites that can affect a model's score.

    `is_used` tells whether the model depends on a swap group. A rewrite matters if it mentions such
    a group, or if it sets a group in the `from` of another rewrite that matters.
    """
    rewrites_by_target = defaultdict(list)
    for number, (_, target) in enumerate(threat.rewritten_groups):
        for group in target:
            rewrites_by_target[group].append(number)
    pending = [
        number
        for number, sides in enumerate(threat.rewritten_groups)
        if any(map(is_used, chain(*sides)))
    ]
    relevant = set(pending)
    while pending:
        source, _ = threat.rewritten_groups[pending.pop()]
        enabling = {number for group in source for number in rewrites_by_target.pop(group, ())}
        newly_relevant = enabling - relevant
        relevant |= newly_relevant
        pending += newly_relevant
    return relevant
