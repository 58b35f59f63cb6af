"""The lowest score of a linear text model under a budget, by dynamic programming over its columns.

The score depends on two sums, the total and the mass (see `LinearTextModel`). A lower total always
helps the attacker. If the bias alone is benign, more mass helps too, because it dilutes the
evidence. Otherwise less mass helps. So it is enough to keep the Pareto front of steps spent, total
and mass, as in Nemhauser and Ullmann's algorithm for the knapsack problem.

This is exact for a model on single words. For hashed n-grams it is a bound, since it lets every
n-gram that is created land in the bucket that suits the attacker best.
"""

import heapq
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from unswayed.models.text.linear import LinearTextModel
from unswayed.perturbations.words import ColumnMoves
from unswayed.problems.base import Candidates, Deadline, Stage
from unswayed.problems.text import TextProblem, word_candidates
from unswayed.util.arrays import FloatArray, IndexArray
from unswayed.verifiers.base import VERIFIERS, LowerBounds, Verifier

MAX_STEPS = 128
_MAX_CELLS = 1 << 24
_MAX_COUNTEREXAMPLES = 8


class _Front(NamedTuple):
    """Ways to spend steps on some columns, of which none is at least as good as another."""

    spent: IndexArray
    totals: FloatArray
    masses: FloatArray

    def take(self, points: IndexArray) -> "_Front":
        return _Front(self.spent[points], self.totals[points], self.masses[points])

    def plus(self, other: "_Front") -> "_Front":
        return _Front(
            self.spent + other.spent, self.totals + other.totals, self.masses + other.masses
        )


class _Choice(NamedTuple):
    """For each point of a front, the point that it extends and the change to one more column."""

    column: int
    parents: IndexArray
    changes: IndexArray


class _Solver:
    """Holds what the texts of one problem share. `mass_sign` is 1 if more mass helps, else -1."""

    def __init__(self, model: LinearTextModel, moves: ColumnMoves, mass_sign: int) -> None:
        self._model = model
        self._moves = moves
        self._budget = int(moves.max_steps)
        self._mass_sign = mass_sign
        # From a count of 0, each column has a best direction, whatever the number of steps.
        first_steps = [
            np.where(is_open, model.weights * model.frequencies(step), np.inf)
            for step, is_open in zip((1, -1), moves.directions, strict=True)
        ]
        totals = np.minimum(*first_steps)
        self._merits = self._mass_sign * model.scales * (model.norm is not None)
        order = np.lexsort((-self._merits, totals))
        self._by_total = order[np.isfinite(totals[order])]
        self._shortlists: dict[int, list[int]] = {}

    def solve(self, row: int, counts: Counter[int], bias: float, deadline: Deadline) -> LowerBounds:
        """Bound the score of one text, and spell out the cheapest ways to bring it down to 0."""
        model = replace(self._model, bias=bias)
        front = _Front(np.zeros(1, np.intp), np.zeros(1), np.zeros(1))
        choices = []
        for column in [*self._empty_columns_to_try(counts), *counts]:
            changes, options = self._options(column, counts[column])
            if deadline.timed_out() or len(front.spent) * len(changes) * self._budget > _MAX_CELLS:
                return LowerBounds(np.array([-np.inf]))
            parents, picks = np.nonzero(front.spent[:, None] + options.spent <= self._budget)
            joined = front.take(parents).plus(options.take(picks))
            kept = self._undominated(joined)
            front = joined.take(kept)
            choices.append(_Choice(column, parents[kept], changes[picks[kept]]))

        scores = model.score_of_sums(front.totals, front.masses)
        lowest = scores.min()
        # The front holds the true minimum only on the side of the bias for which it was built.
        if model.norm and self._mass_sign < 0:
            lowest = min(lowest, model.bias)
        elif model.norm and lowest < model.bias:
            lowest = -np.inf
        # The shortest attacks that evade are tried first, and then the one with the lowest score.
        order = np.lexsort((scores, np.where(scores <= 0, front.spent, self._budget + 1)))
        n_promising = min(np.sum(scores <= 0), _MAX_COUNTEREXAMPLES)
        points = dict.fromkeys([*order[:n_promising].tolist(), int(scores.argmin())])
        found = self._counterexamples(row, choices, points)
        return LowerBounds(np.array([lowest]), counterexamples=found, is_final=True)

    def _options(self, column: int, count: int) -> tuple[IndexArray, _Front]:
        """Return the changes to one column's count that are worth trying, and their terms."""
        can_rise, can_fall = self._moves.directions
        changes = np.arange(-self._budget * can_fall[column], self._budget * can_rise[column] + 1)
        options = _Front(np.abs(changes), *self._model.terms(column, count + changes))
        kept = self._undominated(options)
        return changes[kept], options.take(kept)

    def _undominated(self, points: _Front) -> IndexArray:
        """Return the points that no other matches or beats in all of steps, total and mass."""
        merits = self._mass_sign * points.masses
        order = np.lexsort((points.spent, -merits, points.totals))
        spent, merits = points.spent[order], merits[order]
        is_affordable = spent <= np.arange(self._budget + 1)[:, None]
        best_so_far = np.maximum.accumulate(np.where(is_affordable, merits, -np.inf), axis=1)
        is_kept = np.ones(len(order), bool)
        is_kept[1:] = merits[1:] > best_so_far[spent[1:], np.arange(len(order) - 1)]
        return order[is_kept]

    def _empty_columns_to_try(self, counts: Counter[int]) -> list[int]:
        """Return the columns without a count that a best attack may need.

        An attack uses at most `budget` columns. If that many empty ones are as good as some column
        in both weight and scale, then one of them is free to take its place.
        """
        depth = 1 << (self._budget + len(counts)).bit_length()
        if depth not in self._shortlists:
            self._shortlists[depth] = self._beaten_by_fewer_than(depth, self._by_total.tolist())
        empty = [column for column in self._shortlists[depth] if column not in counts]
        return self._beaten_by_fewer_than(self._budget, empty)

    def _beaten_by_fewer_than(self, limit: int, columns: list[int]) -> list[int]:
        """Keep the columns that fewer than `limit` earlier ones match or beat in merit."""
        best_merits = [-np.inf] * limit
        kept = []
        for column, merit in zip(columns, self._merits[columns].tolist(), strict=True):
            if merit > best_merits[0]:
                heapq.heapreplace(best_merits, merit)
                kept.append(column)
        return kept

    def _counterexamples(
        self, row: int, choices: list[_Choice], points: Iterable[int]
    ) -> Iterator[Candidates]:
        """Yield the words for each of some points of the last front, where words can be found."""
        if not self._moves.is_exact:
            return
        for last_point in points:
            point = last_point
            words: list[str] = []
            for column, parents, changes in reversed(choices):
                change, point = int(changes[point]), parents[point]
                if change and (word := self._moves.word_for(column, int(np.sign(change)))):
                    words += [word] * abs(change)
            yield word_candidates({row: tuple(words)})


class Knapsack:
    """Bounds a linear model on one text after another, each of which is given by its counts."""

    def __init__(self, model: LinearTextModel, moves: ColumnMoves) -> None:
        self._model = model
        self._solver = cache(partial(_Solver, model, moves))

    def bound(
        self, row: int, counts: Counter[int], bias: float, level: float, deadline: Deadline
    ) -> LowerBounds:
        """Return a bound that is above `level` if the lowest score, under this bias, is."""
        return self._solver(1 if bias <= level else -1).solve(row, counts, bias, deadline)

    def minimum(self, row: int, counts: Counter[int], deadline: Deadline) -> LowerBounds:
        """Return the lowest score itself, whichever side of the bias it is on."""
        bias = self._model.bias
        above = self._solver(1).solve(row, counts, bias, deadline)
        if above.values[0] > -np.inf:
            return above
        return self._solver(-1).solve(row, counts, bias, deadline)


class WordKnapsack(Verifier[TextProblem]):
    """Finds the best way to spend a budget on the columns of a linear text model."""

    name = "search over word counts"
    problem_type = TextProblem
    stage = Stage.WIDE_SEARCH

    def __init__(self) -> None:
        self._knapsacks: WeakKeyDictionary[TextProblem, Knapsack] = WeakKeyDictionary()

    def applies(self, problem: TextProblem) -> bool:
        moves = problem.moves
        if moves is None or problem.model.linear is None or not 0 < moves.max_steps <= MAX_STEPS:
            return False
        return moves.is_exact or moves.counter.vocabulary is None

    def batch_size(self, problem: TextProblem) -> int:
        return 1

    def bound(self, problem: TextProblem, rows: IndexArray, deadline: Deadline) -> LowerBounds:
        sets = problem.over_approximation(rows)
        assert sets.moves
        model = problem.model.linear_for(sets.samples[0])
        if problem not in self._knapsacks:
            self._knapsacks[problem] = Knapsack(model, sets.moves)
        [counts] = sets.counts()
        knapsack = self._knapsacks[problem]
        return knapsack.bound(int(rows[0]), counts, model.bias, problem.margin, deadline)


VERIFIERS.register(WordKnapsack())
