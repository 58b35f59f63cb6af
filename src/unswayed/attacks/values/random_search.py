"""A query attack on numbers, categories and 0/1 features together, which needs only scores.

Each step scores many random neighbours of each sample's current point, and moves to the best. A
neighbour has new values in one variable or in several. They are drawn from the ends of a variable's
intervals, from benign samples, and from every scale of distance in between.
"""

import numpy as np

from unswayed.attacks.interface import ATTACKS, Attack
from unswayed.perturbations.values import ADDED, FREE, KEPT, REMOVED, ValueSet
from unswayed.problems.base import Candidates, Deadline, Stage
from unswayed.problems.values import ValueProblem
from unswayed.util.arrays import FloatArray, IndexArray, top_k_mask

_N_NEIGHBOURS = 96
_MAX_STEPS = 60
_MAX_IDLE_STEPS = 4
_MAX_CELLS_PER_STEP = 1 << 19
# A move is between these multiples of the size of the value, or of 1 if that is larger.
_DISTANCE_RANGE = 1e-3, 1e6


class RandomSearch(Attack[ValueProblem]):
    """Stochastic local search, for every model that the verifiers do not minimise exactly."""

    name = "random search over values"
    problem_type = ValueProblem
    stage = Stage.QUICK_SEARCH

    def applies(self, problem: ValueProblem) -> bool:
        return len(problem.variables) > 0 and not problem.setting.is_one_tree_ensemble

    def batch_size(self, problem: ValueProblem) -> int:
        return max(1, _MAX_CELLS_PER_STEP // (_N_NEIGHBOURS * problem.encoded.shape[1]))

    def propose(self, problem: ValueProblem, rows: IndexArray, deadline: Deadline) -> Candidates:
        reachable = problem.under_approximation(rows)
        benign = problem.setting.benign_points
        points = reachable.start.copy()
        scores = problem.estimate(reachable.samples)
        n_idle = np.zeros(len(rows), np.intp)
        for _ in range(_MAX_STEPS):
            active = np.flatnonzero((scores > -problem.margin) & (n_idle < _MAX_IDLE_STEPS))
            if not len(active) or deadline.timed_out():
                break
            owners = active.repeat(_N_NEIGHBOURS)
            neighbours = _neighbours(reachable[owners], points[owners], benign, problem.random)
            tried = problem.estimate(reachable.inputs(neighbours, owners)).reshape(len(active), -1)
            best = tried.argmin(axis=1) + _N_NEIGHBOURS * np.arange(len(active))
            best_scores = tried.min(axis=1)
            n_idle[active] = np.where(best_scores < scores[active], 0, n_idle[active] + 1)
            moves = best_scores <= scores[active]
            points[active[moves]] = neighbours[best[moves]]
            scores[active[moves]] = best_scores[moves]
        return Candidates(rows, points)[scores <= problem.margin]


def _neighbours(
    reachable: ValueSet, points: FloatArray, benign: FloatArray, random: np.random.Generator
) -> FloatArray:
    """Return a random neighbour of each point, within its set."""
    n_points, n_variables = points.shape
    can_move = reachable.is_open[:, FREE:].any(axis=1)
    keys = np.where(can_move, random.random(points.shape), 2)
    # Half the neighbours differ in one variable, and the others in up to all of them.
    shares = n_variables ** -random.uniform(0, 2, (n_points, 1))
    is_drawn = (keys <= keys.min(axis=1, keepdims=True)) | (keys < shares)
    is_drawn &= can_move
    rows, columns = np.nonzero(is_drawn)
    neighbours = points.copy()
    neighbours[rows, columns] = _draw(reachable, rows, columns, benign, random)

    # Where that exceeds a budget, undo changes at random, the older ones first.
    ways = reachable.ways_to(neighbours)
    is_pending = ~(ways[:, KEPT] | ways[:, FREE])
    ranks = is_drawn + random.random(points.shape)
    for way, budget in zip((ADDED, REMOVED), reachable.budgets, strict=True):
        is_pending = is_pending & ~top_k_mask(is_pending & ways[:, way], ranks, budget)
    return np.where(is_pending, reachable.start, neighbours)


def _draw(
    reachable: ValueSet,
    rows: IndexArray,
    columns: IndexArray,
    benign: FloatArray,
    random: np.random.Generator,
) -> FloatArray:
    """Return a random value for each of the given variables of the given samples."""
    n_values = len(rows)
    is_open = reachable.is_open[rows, :, columns]
    preferences = random.random(is_open.shape) * is_open
    preferences[:, KEPT] /= 3
    ways = preferences.argmax(axis=1)
    start = np.nan_to_num(reachable.start[rows, columns], posinf=0, neginf=0)
    size = np.maximum(np.abs(start), 1)
    nearest, farthest = _DISTANCE_RANGE
    true_low, true_high = reachable.low[rows, ways, columns], reachable.high[rows, ways, columns]
    low = np.minimum(np.maximum(true_low, start - farthest * size), true_high)
    high = np.maximum(np.minimum(true_high, start + farthest * size), true_low)
    distances = size * nearest * (farthest / nearest) ** random.random(n_values)
    variables = reachable.variables
    is_integer = variables.is_integer[ways, columns] | variables.prefers_integers[columns]
    padding = np.where(is_integer, 0.5, 0)
    uniform = low - padding + random.random(n_values) * (high - low + 2 * padding)
    # All the variables of one neighbour copy from the same benign sample.
    copied = benign[rows % len(benign), columns] if len(benign) else uniform
    choices = [low, high, uniform, start + random.choice([-1, 1], n_values) * distances, copied]
    kinds = np.where(rows % 4 == 0, len(choices) - 1, random.integers(len(choices), size=n_values))
    values = np.choose(kinds, choices)
    values = np.where(np.isnan(values), uniform, values)
    values = np.where(is_integer, values.round(), values).clip(low, high)
    return np.where(ways == KEPT, reachable.start[rows, columns], values)


ATTACKS.register(RandomSearch())
