"""A bound for a calibrated text model, which averages a link function of several linear ones.

Each member is brought to its own lowest score, as if the attacker could append other words for
each. That is exact for one member, and close for the folds of one cross-validation.
"""

from itertools import chain
from weakref import WeakKeyDictionary

import numpy as np

from unswayed.perturbations.words import ColumnMoves
from unswayed.problems.base import Deadline, Stage
from unswayed.problems.text import TextProblem
from unswayed.util.arrays import IndexArray
from unswayed.verifiers.base import VERIFIERS, LowerBounds, Verifier
from unswayed.verifiers.text.knapsack import MAX_STEPS, Knapsack

# A steep link magnifies rounding, so each raw score is first lowered by this share of its scale.
_RAW_ROUNDING = 2e-6


class CalibratedMembers(Verifier[TextProblem]):
    """Adds up the links of the members' lowest scores."""

    name = "bounds on calibrated members"
    problem_type = TextProblem
    stage = Stage.WIDE_SEARCH

    def __init__(self) -> None:
        self._knapsacks: WeakKeyDictionary[TextProblem, list[Knapsack]] = WeakKeyDictionary()

    def applies(self, problem: TextProblem) -> bool:
        steps = [moves.max_steps for moves in _moves(problem)]
        return bool(steps) and all(0 < n_steps <= MAX_STEPS for n_steps in steps)

    def batch_size(self, problem: TextProblem) -> int:
        return 1

    def bound(self, problem: TextProblem, rows: IndexArray, deadline: Deadline) -> LowerBounds:
        members = problem.model.members
        if problem not in self._knapsacks:
            models = (member.linear for member in members)
            self._knapsacks[problem] = list(map(Knapsack, models, _moves(problem)))
        [sample] = problem.over_approximation(rows).samples
        total = np.zeros(1)
        counterexamples = []
        for (linear, link), knapsack in zip(members, self._knapsacks[problem], strict=True):
            counts = linear.counter.count(sample.text)
            lowest = knapsack.minimum(int(rows[0]), counts, deadline)
            total += link(lowest.values - _RAW_ROUNDING * (1 + np.abs(lowest.values)))
            counterexamples.append(lowest.counterexamples)
        return LowerBounds(total, counterexamples=chain.from_iterable(counterexamples))


def _moves(problem: TextProblem) -> list[ColumnMoves]:
    counters = (member.linear.counter for member in problem.model.members)
    return [ColumnMoves(counter, problem.rule, problem.words) for counter in counters]


VERIFIERS.register(CalibratedMembers())
