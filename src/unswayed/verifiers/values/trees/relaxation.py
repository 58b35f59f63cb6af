"""A lower bound on the pruned trees, by Lagrangian relaxation.

If each tree may choose its own lowest leaf, their sum is a bound, but a weak one. So a tree pays a
price (a Lagrange multiplier) for each branch that it takes, and the variables are paid that price
for choosing a cell on that branch's side. For a real input, the variables earn at least what the
trees pay. The least total, with trees and variables choosing separately, is therefore a lower bound
for **any** prices that are not negative. Subgradient ascent looks for good ones, and the best bound
is that of the linear relaxation of the MILP of Kantchelian et al. (2016).
"""

from typing import NamedTuple

import numpy as np

from unswayed.perturbations.values import ADDED, FREE, KEPT, REMOVED
from unswayed.util.arrays import BoolArray, FloatArray, IndexArray
from unswayed.util.compiling import jitable
from unswayed.verifiers.values.trees.pruning import LEAF, NO_CELL, Pruned

UNPAID = 1 << KEPT | 1 << FREE
"""The bits of the ways that use no budget."""


class Subproblem(NamedTuple):
    """The pruned trees where only some cells are allowed, again with parents before children."""

    is_allowed: BoolArray
    is_feasible: bool
    constant: float
    """The sum of the trees that have only one leaf left."""
    roots: IndexArray
    nodes: IndexArray
    """Each node's number in the pruned trees."""
    left: IndexArray
    splits: IndexArray
    """The nodes that are not leaves."""
    variables: IndexArray
    """The variables that some split tests."""
    default_cells: IndexArray
    """An allowed cell of each variable, which is its own or else uses no budget if there is one."""
    must_pay: BoolArray
    """Marks the variables that have no allowed cell without a budget."""
    budgets: FloatArray
    """The additions and the removals that are left for the other variables."""


@jitable
def restrict(trees: Pruned, is_allowed: BoolArray, budgets: FloatArray) -> Subproblem:
    """Return the subproblem for some cells. Those that the budgets rule out are disallowed too."""
    default_cells, must_pay, left_over, is_feasible = _charge_budgets(trees, is_allowed, budgets)
    n_before = np.zeros(len(is_allowed) + 1, np.intp)
    for cell in range(len(is_allowed)):
        n_before[cell + 1] = n_before[cell] + is_allowed[cell]

    n_nodes = len(trees.variable)
    nodes, left = np.empty(n_nodes, np.intp), np.zeros(n_nodes, np.intp)
    splits, roots = np.empty(n_nodes, np.intp), np.empty(len(trees.roots), np.intp)
    is_tested = np.zeros(len(must_pay), np.bool_)
    variables = np.empty(len(must_pay), np.intp)
    n_kept = n_splits = n_roots = n_variables = 0
    constant = 0.0
    for root in trees.roots:
        node = _next_open_node(trees, n_before, root)
        if trees.variable[node] == LEAF:
            constant += trees.value[node]
            continue
        roots[n_roots] = place = n_kept
        nodes[n_kept] = node
        n_roots += 1
        n_kept += 1
        while place < n_kept:
            node = nodes[place]
            variable = trees.variable[node]
            if variable != LEAF:
                splits[n_splits] = place
                left[place] = n_kept
                nodes[n_kept] = _next_open_node(trees, n_before, trees.left[node])
                nodes[n_kept + 1] = _next_open_node(trees, n_before, trees.left[node] + 1)
                n_splits += 1
                n_kept += 2
            if variable >= 0 and not is_tested[variable]:
                is_tested[variable] = True
                variables[n_variables] = variable
                n_variables += 1
            place += 1
    return Subproblem(
        is_allowed, is_feasible, constant, roots[:n_roots], nodes[:n_kept], left, splits[:n_splits],
        variables[:n_variables], default_cells, must_pay, left_over,
    )  # fmt: skip


@jitable
def cheapest_paths(
    trees: Pruned, problem: Subproblem, prices: FloatArray, is_taken: BoolArray
) -> float:
    """Return the least that the trees cost, and mark the nodes on their paths in `is_taken`.

    `prices` has the price of entering each node of the subproblem.
    """
    nodes, left, splits, values = problem.nodes, problem.left, problem.splits, trees.value
    costs = np.empty(len(nodes))
    for place in range(len(nodes)):
        costs[place] = values[nodes[place]] + prices[place]
        is_taken[place] = False
    for i in range(len(splits) - 1, -1, -1):
        child = left[splits[i]]
        costs[splits[i]] += min(costs[child], costs[child + 1])
    total = problem.constant
    for place in problem.roots:
        total += costs[place]
        while left[place]:
            child = left[place]
            place = child + (costs[child + 1] < costs[child])
            is_taken[place] = True
    return total


@jitable
def best_paid_cells(
    trees: Pruned, problem: Subproblem, prices: FloatArray, cells: IndexArray
) -> float:
    """Return an upper bound on what the variables earn, and write their choice to `cells`."""
    nodes, left, runs, run_starts = problem.nodes, problem.left, trees.runs, trees.run_starts
    ways, is_allowed = trees.ways, problem.is_allowed
    # Every cell earns the price of each right branch, and a cell that goes left the difference too.
    total = 0.0
    steps = np.zeros(len(ways))
    for place in problem.splits:
        total += prices[left[place] + 1]
        difference = prices[left[place]] - prices[left[place] + 1]
        for i in range(run_starts[nodes[place]], run_starts[nodes[place] + 1], 2):
            steps[runs[i]] += difference
            steps[runs[i + 1]] -= difference

    gains = np.zeros((2, len(problem.variables)))
    paid_cells = np.empty((2, len(problem.variables)), np.intp)
    for i in range(len(problem.variables)):
        variable = problem.variables[i]
        must_pay = problem.must_pay[variable]
        earned = 0.0
        unpaid = added = removed = -np.inf
        for cell in range(trees.cell_starts[variable], trees.cell_starts[variable + 1] - 1):
            earned += steps[cell]
            if not is_allowed[cell]:
                continue
            if ways[cell] & UNPAID or must_pay:
                if earned > unpaid or (earned == unpaid and cell == trees.own_cell[variable]):
                    unpaid, cells[variable] = earned, cell
                continue
            if ways[cell] & 1 << ADDED and earned > added:
                added, paid_cells[0, i] = earned, cell
            if ways[cell] & 1 << REMOVED and earned > removed:
                removed, paid_cells[1, i] = earned, cell
        total += unpaid
        gains[0, i], gains[1, i] = added - unpaid, removed - unpaid

    # A variable that gains from both budgets counts twice, which can only weaken the bound.
    for kind in range(2):
        for _ in range(int(min(problem.budgets[kind], len(problem.variables)))):
            best = 0
            for i in range(len(problem.variables)):
                if gains[kind, i] > gains[kind, best]:
                    best = i
            if gains[kind, best] <= 0:
                break
            total += gains[kind, best]
            gains[kind, best] = 0
            cells[problem.variables[best]] = paid_cells[kind, best]
    return total


@jitable
def is_within_budgets(trees: Pruned, cells: IndexArray, budgets: FloatArray) -> bool:
    """Return whether the budgets can pay for a cell of each variable."""
    n_paid = n_added = n_removed = 0
    for cell in cells:
        if not trees.ways[cell] & UNPAID:
            n_paid += 1
            n_added += not trees.ways[cell] & 1 << REMOVED
            n_removed += not trees.ways[cell] & 1 << ADDED
    return bool(
        n_added <= budgets[0] and n_removed <= budgets[1] and n_paid <= budgets[0] + budgets[1]
    )


@jitable
def _charge_budgets(
    trees: Pruned, is_allowed: BoolArray, budgets: FloatArray
) -> tuple[IndexArray, BoolArray, FloatArray, bool]:
    """Return a `Subproblem`'s `default_cells`, `must_pay`, `budgets` and `is_feasible`."""
    n_variables = len(trees.own_cell)
    default_cells = np.full(n_variables, NO_CELL, np.intp)
    must_pay = np.zeros(n_variables, np.bool_)
    additions, removals = budgets[0], budgets[1]
    n_either = 0
    is_feasible = True
    for variable in range(n_variables):
        all_ways = 0
        best_rank = 0
        for cell in range(trees.cell_starts[variable], trees.cell_starts[variable + 1]):
            if is_allowed[cell]:
                ways = trees.ways[cell]
                all_ways |= ways
                rank = 3 if ways & 1 << KEPT else 2 if ways & 1 << FREE else 1
                if rank > best_rank:
                    best_rank, default_cells[variable] = rank, cell
        must_pay[variable] = not all_ways & UNPAID
        is_feasible &= all_ways != 0
        additions -= all_ways == 1 << ADDED
        removals -= all_ways == 1 << REMOVED
        n_either += all_ways == 1 << ADDED | 1 << REMOVED
    is_feasible &= additions >= 0 and removals >= 0 and n_either <= additions + removals

    usable = UNPAID | (1 << ADDED if additions > 0 else 0) | (1 << REMOVED if removals > 0 else 0)
    for variable in range(n_variables):
        if not must_pay[variable]:
            for cell in range(trees.cell_starts[variable], trees.cell_starts[variable + 1]):
                is_allowed[cell] &= trees.ways[cell] & usable != 0
    left_over = np.empty(2)
    left_over[0], left_over[1] = additions, removals
    return default_cells, must_pay, left_over, is_feasible


@jitable
def _next_open_node(trees: Pruned, n_before: IndexArray, node: int) -> int:
    """Follow the splits that send every allowed cell one way. `n_before` counts allowed cells."""
    while trees.variable[node] >= 0:
        variable = trees.variable[node]
        n_left = 0
        for i in range(trees.run_starts[node], trees.run_starts[node + 1], 2):
            n_left += n_before[trees.runs[i + 1]] - n_before[trees.runs[i]]
        n_all = n_before[trees.cell_starts[variable + 1]] - n_before[trees.cell_starts[variable]]
        if 0 < n_left < n_all:
            break
        node = trees.left[node] + (n_left == 0)
    return node
