"""Greedy local search over binary features, and the attack that runs it from a starting point.

The search flips the features that lower the score most, several at a time, and always stays within
the perturbation set. It can also run in reverse, to take unneeded changes back.
"""

from abc import abstractmethod
from dataclasses import dataclass

import numpy as np

from unswayed.attacks.interface import Attack
from unswayed.attacks.search.oracles import ScoreOracle, oracle_for
from unswayed.perturbations.discrete import DiscreteSet
from unswayed.problems.base import Candidates, Deadline
from unswayed.problems.discrete import DiscreteProblem
from unswayed.util.arrays import BoolArray, FloatArray, IndexArray, flip_deltas, top_k_mask

_MAX_STEPS = 60
_MAX_FAILURES = 3
# This breaks ties in favour of leaving a feature as it is.
_TIE_BREAKER = 1e-12


@dataclass(frozen=True)
class LocalSearch:
    """The operations of the search, on a batch of samples at once.

    Attributes
    ----------
    oracle : ScoreOracle
    margin : float
        Within this distance of 0, the oracle's score does not tell the model's verdict.
    deadline : Deadline
    """

    oracle: ScoreOracle
    margin: float
    deadline: Deadline

    @classmethod
    def for_problem(cls, problem: DiscreteProblem, deadline: Deadline) -> "LocalSearch":
        return cls(oracle_for(problem), problem.margin, deadline)

    def project(self, allowed: DiscreteSet, wanted: BoolArray) -> BoolArray:
        """Return reachable rows that are close to those wanted.

        Where a budget does not cover all wanted changes, those that lower the score most are kept.
        """
        rows: BoolArray = wanted & allowed.changeable | allowed.original & ~allowed.changeable
        is_outside = ~allowed.contains(rows)
        if is_outside.any():
            outside = rows[is_outside]
            weights = self._linearize(outside, outside != allowed.original[is_outside])
            rows[is_outside] = allowed[is_outside].argmin_linear(_weights_to_keep(outside, weights))
        return rows

    def descend(
        self, allowed: DiscreteSet, start: BoolArray, first_step_size: int
    ) -> tuple[BoolArray, FloatArray]:
        """Lower the scores of reachable rows until they are benign or no step helps.

        Each step linearises the score, finds the reachable row that minimises the linear model,
        and makes the best few flips towards it. A step can therefore also take an addition back,
        or trade it for another. The number of flips doubles after a success and falls to a quarter
        after a failure. A single flip that failed is not tried again until the row has changed.

        Returns the final rows and their scores.
        """
        rows = start.copy()
        scores = self.oracle.scores(start)
        weights = np.zeros(rows.shape)
        has_stale_weights = np.ones(len(rows), bool)
        is_tabu = np.zeros_like(rows)
        step_sizes = np.full(len(rows), first_step_size)
        n_failures = np.zeros(len(rows), int)
        for _ in range(_MAX_STEPS):
            active = np.flatnonzero((scores > -self.margin) & (n_failures < _MAX_FAILURES))
            if not len(active) or self.deadline.timed_out():
                break
            stale = active[has_stale_weights[active]]
            if len(stale):
                weights[stale] = self._linearize(rows[stale], allowed.changeable[stale])
            proposals, flips = _propose_step(
                allowed[active], rows[active], weights[active], is_tabu[active], step_sizes[active]
            )
            new_scores = self.oracle.scores(proposals)
            n_flips = flips.sum(axis=1)

            is_better = new_scores < scores[active]
            improved = active[is_better]
            rows[improved] = proposals[is_better]
            scores[improved] = new_scores[is_better]
            is_tabu[improved] = False
            n_failures[improved] = 0
            has_stale_weights[active] = is_better

            single_flip_failed = ~is_better & (n_flips == 1)
            is_tabu[active[single_flip_failed]] |= flips[single_flip_failed]
            n_failures[active[single_flip_failed]] += 1
            n_failures[active[n_flips == 0]] += _MAX_FAILURES  # Nothing is left to try.
            step_sizes[active] = np.where(is_better, 2 * n_flips, np.maximum(n_flips // 4, 1))
        return rows, scores

    def shrink(self, allowed: DiscreteSet, start: BoolArray) -> BoolArray:
        """Undo the changes that matter least, several at a time, while each row stays benign."""
        rows = start.copy()
        scores = self.oracle.scores(start)
        untried = rows != allowed.original
        step_sizes = (untried.sum(axis=1) + 1) // 2
        active = np.flatnonzero(step_sizes > 0)
        while len(active):
            effects = self.oracle.flip_effects(rows[active], untried[active])
            is_unneeded = untried[active] & (effects + scores[active, None] <= -self.margin)
            undone = top_k_mask(is_unneeded, -effects, step_sizes[active])
            has_step = undone.any(axis=1)
            active, undone = active[has_step], undone[has_step]
            if not len(active):
                break
            proposals = rows[active] ^ undone
            n_undone = undone.sum(axis=1)
            new_scores = self.oracle.scores(proposals)
            is_kept = (new_scores <= -self.margin) & allowed[active].contains(proposals)
            rows[active[is_kept]] = proposals[is_kept]
            scores[active[is_kept]] = new_scores[is_kept]
            untried[active] &= ~(undone & (is_kept | (n_undone == 1))[:, None])
            step_sizes[active] = np.where(is_kept, n_undone + 1, np.maximum(n_undone // 2, 1))
        return rows

    def _linearize(self, rows: BoolArray, wanted: BoolArray) -> FloatArray:
        """Return the weights of a linear model of the score around each row."""
        return (self.oracle.flip_effects(rows, wanted) + _TIE_BREAKER) * flip_deltas(rows)


class LocalSearchAttack(Attack[DiscreteProblem]):
    """An attack that runs the local search. A subclass only chooses where it starts."""

    problem_type = DiscreteProblem
    first_step_size = 4

    @abstractmethod
    def start(
        self, problem: DiscreteProblem, allowed: DiscreteSet, search: LocalSearch
    ) -> BoolArray:
        """Return a starting point for each sample. It need not be reachable."""

    def propose(self, problem: DiscreteProblem, rows: IndexArray, deadline: Deadline) -> Candidates:
        search = LocalSearch.for_problem(problem, deadline)
        allowed = problem.under_approximation(rows)
        start = search.project(allowed, self.start(problem, allowed, search))
        found, scores = search.descend(allowed, start, self.first_step_size)
        return Candidates(rows, found)[scores <= problem.margin]


def _propose_step(
    allowed: DiscreteSet,
    rows: BoolArray,
    weights: FloatArray,
    is_tabu: BoolArray,
    step_sizes: IndexArray,
) -> tuple[BoolArray, BoolArray]:
    """Return the reachable rows that the best flips lead to, and those flips."""
    keeping = _weights_to_keep(rows, weights)
    target = allowed.argmin_linear(np.where(is_tabu, keeping, weights))
    gains = weights * -flip_deltas(rows)
    flips = top_k_mask((target != rows) & (gains > 0) & ~is_tabu, gains, step_sizes)
    return allowed.argmin_linear(np.where(flips, weights, keeping)), flips


def _weights_to_keep(rows: BoolArray, weights: FloatArray) -> FloatArray:
    """Return weights whose minimiser is `rows`, unless a budget or an empty group forbids that."""
    signs = flip_deltas(rows)
    keeping: FloatArray = np.maximum(weights * signs, _TIE_BREAKER) * signs
    return keeping
