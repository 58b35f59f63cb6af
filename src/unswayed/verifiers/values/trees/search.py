"""Depth-first branch and bound over the cells of one sample's pruned trees."""

import time
from typing import NamedTuple

import numpy as np
from numba import objmode

from unswayed.util.arrays import BoolArray, FloatArray, IndexArray
from unswayed.util.compiling import compiled, jitable
from unswayed.verifiers.values.trees.pruning import Pruned, cell_goes_left, evaluate
from unswayed.verifiers.values.trees.relaxation import (
    Subproblem,
    best_paid_cells,
    cheapest_paths,
    is_within_budgets,
    restrict,
)

# Far more than a sum in float64 can lose, relative to the size of its terms.
_ROUNDING_ERROR = 1e-11
# A subproblem is dropped once its bound is this close to the best score, relative to that score.
_OPTIMALITY_GAP = 1e-9
_WORK_BETWEEN_CLOCK_READINGS = 2_000_000
_NO_SPLIT = -1
# The settings of the ascent affect only its speed, and that little.
_STEPS_AT_ROOT = 60
_STEPS_PER_BRANCH = 20
_MOMENTUM = 0.7
_OVERSHOOT = 0.1
_AVERAGING_RATE = 0.1
# After this many steps without a better bound, the step size shrinks by this factor.
_PATIENCE = 3
_STEP_DECAY = 0.7


class Goal(NamedTuple):
    """When the search may stop."""

    enough: float
    """No bound needs to be higher than this."""
    low_enough: float
    """No counterexample needs to score less than this."""
    max_work: float
    """A limit on the number of nodes, summed over all evaluations of the bound."""
    end: float
    """The deadline, on the monotonic clock."""


class Outcome(NamedTuple):
    """A lower bound on the score, and the lowest score that was found, with its cells."""

    bound: float
    score: float
    cells: IndexArray


class _Ascent(NamedTuple):
    """What the ascent has found about one subproblem."""

    bound: float
    score: float
    split: int
    """The node of the pruned trees to branch on, or `_NO_SPLIT`."""
    prefers_left: bool
    work: int


@compiled
def search(trees: Pruned, budgets: FloatArray, goal: Goal) -> Outcome:
    """Minimise the trees until the goal is met."""
    is_allowed = np.empty(len(trees.ways), np.bool_)
    for cell in range(len(is_allowed)):
        is_allowed[cell] = trees.ways[cell] != 0
    best_cells = trees.own_cell.copy()
    best_score = np.inf
    lowest_bound = np.inf
    work = last_reading = 0
    # Each entry has the allowed cells, the prices to start from and the bound of its parent.
    stack = [(is_allowed, np.zeros(len(trees.variable)), -np.inf)]
    while stack and best_score > goal.low_enough and work < goal.max_work:
        if work - last_reading > _WORK_BETWEEN_CLOCK_READINGS:
            last_reading = work
            if _now() > goal.end:
                break
        is_allowed, prices, parent_bound = stack.pop()
        problem = restrict(trees, is_allowed, budgets)
        if not problem.is_feasible:
            continue
        n_steps = _STEPS_PER_BRANCH if work else _STEPS_AT_ROOT
        ascent = _ascend(trees, problem, budgets, prices, n_steps, goal, best_score, best_cells)
        work += ascent.work + len(trees.variable)
        best_score = ascent.score
        bound = max(ascent.bound, parent_bound)
        if bound > _cutoff(goal, best_score) or ascent.split == _NO_SPLIT:
            lowest_bound = min(lowest_bound, bound)
            if bound <= goal.low_enough and best_score > goal.enough:
                break  # Only the attacker's control of unknown splits goes so low.
            continue
        for side in (not ascent.prefers_left, ascent.prefers_left):
            stack.append((_one_side(trees, is_allowed, ascent.split, side), prices.copy(), bound))
    for _, _, parent_bound in stack:
        lowest_bound = min(lowest_bound, parent_bound)
    return Outcome(lowest_bound, best_score, best_cells)


@jitable
def _ascend(
    trees: Pruned,
    problem: Subproblem,
    budgets: FloatArray,
    all_prices: FloatArray,
    n_steps: int,
    goal: Goal,
    best_score: float,
    best_cells: IndexArray,
) -> _Ascent:
    """Improve the prices by deflected subgradient steps, and try the variables' choices as inputs.

    `all_prices`, with an entry for each node of the pruned trees, and `best_cells` are updated.
    """
    nodes, left, splits = problem.nodes, problem.left, problem.splits
    variables, runs, run_starts = trees.variable, trees.runs, trees.run_starts
    prices = np.zeros(len(nodes))
    for place in splits:
        for side in range(2):
            prices[left[place] + side] = all_prices[trees.left[nodes[place]] + side]
    direction = np.zeros(len(nodes))
    is_taken = np.empty(len(nodes), np.bool_)
    share_left = np.zeros(len(nodes))
    cells = problem.default_cells.copy()
    best_bound = -np.inf
    step_size = 1.0
    n_idle = step = 0
    while True:
        step += 1
        cost = cheapest_paths(trees, problem, prices, is_taken)
        earned = best_paid_cells(trees, problem, prices, cells)
        bound = cost - earned - _ROUNDING_ERROR * (1 + abs(cost) + abs(earned))
        n_idle = 0 if bound > best_bound else n_idle + 1
        best_bound = max(best_bound, bound)
        if best_bound > _cutoff(goal, best_score):
            break
        score = evaluate(trees, cells)
        if score < best_score and is_within_budgets(trees, cells, budgets):
            best_score = score
            for variable in range(len(cells)):
                best_cells[variable] = cells[variable]
        if best_score <= goal.low_enough or step > n_steps or not len(problem.variables):
            break

        norm = 0.0
        for place in splits:
            node = nodes[place]
            if variables[node] < 0:
                continue
            is_left = cell_goes_left(runs, run_starts, node, cells[variables[node]])
            share_left[place] += (is_left - share_left[place]) * max(1 / step, _AVERAGING_RATE)
            for side in range(2):
                child = left[place] + side
                slope = np.float64(is_taken[child]) - np.float64(is_left == (side == 0))
                move = slope + _MOMENTUM * direction[child]
                direction[child] = move = move if prices[child] > 0 else max(move, 0.0)
                norm += move * move
        if norm == 0:
            break
        if n_idle >= _PATIENCE:
            step_size, n_idle = step_size * _STEP_DECAY, 0
        # Polyak's step, towards a bound that is a little higher than is needed.
        cutoff = _cutoff(goal, best_score)
        target = min(best_score, cutoff + (cutoff - best_bound) / 2 + _OVERSHOOT)
        length = step_size * (target - bound) / norm
        for place in range(len(nodes)):
            prices[place] = max(prices[place] + length * direction[place], 0.0)

    for place in splits:
        for side in range(2):
            all_prices[trees.left[nodes[place]] + side] = prices[left[place] + side]
    split, prefers_left = _choose_split(trees, problem, prices, share_left)
    return _Ascent(best_bound, best_score, split, prefers_left, step * len(nodes))


@jitable
def _choose_split(
    trees: Pruned, problem: Subproblem, prices: FloatArray, share_left: FloatArray
) -> tuple[int, bool]:
    """Return the split whose boundary has the highest prices and the least settled direction."""
    weights = np.zeros(len(trees.ways))
    best, best_weight, prefers_left = _NO_SPLIT, -1.0, False
    for place in problem.splits:
        node = problem.nodes[place]
        if trees.variable[node] >= 0:
            boundary = trees.runs[trees.run_starts[node + 1] - 1]
            share = share_left[place]
            price = prices[problem.left[place]] + prices[problem.left[place] + 1]
            weights[boundary] += (price + 1e-9) * (share * (1 - share) + 0.01)
            if weights[boundary] > best_weight:
                best, best_weight, prefers_left = node, weights[boundary], share > 0.5
    return best, prefers_left


@jitable
def _one_side(trees: Pruned, is_allowed: BoolArray, split: int, is_left: bool) -> BoolArray:
    """Return the allowed cells that are left if a split must go one way."""
    result = is_allowed.copy()
    variable = trees.variable[split]
    for cell in range(trees.cell_starts[variable], trees.cell_starts[variable + 1]):
        result[cell] &= cell_goes_left(trees.runs, trees.run_starts, split, cell) == is_left
    return result


@jitable
def _cutoff(goal: Goal, best_score: float) -> float:
    """Return the bound above which a subproblem needs no more work."""
    if best_score == np.inf:
        return goal.enough
    return min(goal.enough, best_score - _OPTIMALITY_GAP * (1 + abs(best_score)))


@jitable
def _now() -> float:
    """Read the clock. Calling into Python also lets Ctrl-C through."""
    with objmode(now="float64"):
        now = time.monotonic()
    return now  # noqa: RET504 (Numba allows no return inside the block)
