"""Reducing a tree ensemble to the splits that the attacker can affect for one sample.

The boundaries of those splits cut each variable's values into *cells*, within which no split
changes its direction. What is left to decide is one cell for each variable.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from unswayed.perturbations.values import KEPT, N_WAYS
from unswayed.problems.members import CONSTANT, UNKNOWN
from unswayed.util.arrays import BoolArray, FloatArray, IndexArray
from unswayed.util.compiling import compiled, jitable

LEAF = -3
"""The variable of a leaf."""
NO_CELL = -1


class Forest(NamedTuple):
    """The arrays of `MemberView.trees_on_variables`, and each variable's distinct boundaries."""

    roots: IndexArray
    variable: IndexArray
    """For each node, the variable that it tests, or `CONSTANT`, `UNKNOWN` or `LEAF`."""
    feature: IndexArray
    left: IndexArray
    right: IndexArray
    value: FloatArray
    boundaries: FloatArray
    boundary_starts: IndexArray
    own_boundaries: FloatArray
    own_boundary_starts: IndexArray
    missing_goes_left: BoolArray
    """These three decide a split for the sample's own output of the preprocessor."""
    edges: FloatArray
    edge_starts: IndexArray
    """Variable v has the sorted boundaries from `edge_starts[v]` up to `edge_starts[v + 1]`."""
    edge_of_boundary: IndexArray


class Region(NamedTuple):
    """One sample of a `ValueSet`, with its outputs of the preprocessor."""

    outputs: FloatArray
    low: FloatArray
    high: FloatArray
    is_open: BoolArray
    is_integer: BoolArray


class Pruned(NamedTuple):
    """The trees of one sample, with each parent before its children, and the variables' cells."""

    roots: IndexArray
    variable: IndexArray
    left: IndexArray
    """The left child of each split. The right child is the next node."""
    value: FloatArray
    own_goes_left: BoolArray
    """The direction of the unperturbed sample at each `UNKNOWN` split."""
    runs: IndexArray
    run_starts: IndexArray
    """A node's entries of `runs` are pairs, each the first and one past the last of some cells that
    go left."""
    cell_starts: IndexArray
    """Variable v has the cells from `cell_starts[v]` up to `cell_starts[v + 1]`. The first is for a
    missing value, and the last is a spare that holds no value."""
    cell_low: FloatArray
    cell_high: FloatArray
    ways: NDArray[np.uint8]
    """Each cell has bit w set if the way w leads to one of its values."""
    own_cell: IndexArray
    """The cell of each variable's own value, or `NO_CELL` if it may not keep that value."""


@compiled
def prune(forest: Forest, region: Region) -> Pruned:
    """Return the trees and the cells of one sample."""
    low, high = _hulls(region)
    n_nodes = len(forest.variable)
    is_used_edge = np.zeros(len(forest.edges), np.bool_)
    # The nodes that are kept form a queue, to which each split adds its two children.
    nodes = np.empty(n_nodes, np.intp)
    left = np.zeros(n_nodes, np.intp)
    roots = np.empty(len(forest.roots), np.intp)
    n_kept = 0
    for tree in range(len(roots)):
        roots[tree] = place = n_kept
        nodes[n_kept] = _next_open_node(forest, region, low, high, forest.roots[tree])
        n_kept += 1
        while place < n_kept:
            node = nodes[place]
            variable = forest.variable[node]
            if variable != LEAF:
                left[place] = n_kept
                nodes[n_kept] = _next_open_node(forest, region, low, high, forest.left[node])
                nodes[n_kept + 1] = _next_open_node(forest, region, low, high, forest.right[node])
                n_kept += 2
            if variable >= 0:
                for i in range(forest.boundary_starts[node], forest.boundary_starts[node + 1]):
                    if low[variable] < forest.boundaries[i] <= high[variable]:
                        is_used_edge[forest.edge_of_boundary[i]] = True
            place += 1

    cell_starts, cell_low, cell_high, cell_of_edge = _cells(forest, low, high, is_used_edge)
    ways, own_cell = _ways(region, cell_starts, cell_low, cell_high)
    variables = np.empty(n_kept, np.intp)
    values = np.empty(n_kept)
    own_goes_left = np.zeros(n_kept, np.bool_)
    runs = np.empty(len(forest.boundaries) + 4 * n_kept, np.intp)
    run_starts = np.zeros(n_kept + 1, np.intp)
    n_runs = 0
    for place in range(n_kept):
        node = nodes[place]
        variables[place] = variable = forest.variable[node]
        values[place] = forest.value[node]
        if variable == UNKNOWN:
            own_goes_left[place] = _own_goes_left(forest, region, node)
        if variable >= 0:
            first = cell_starts[variable]
            if _can_be_missing(region, variable) and _own_goes_left(forest, region, node):
                runs[n_runs], runs[n_runs + 1] = first, first + 1
                n_runs += 2
            if _goes_left(forest.boundaries, forest.boundary_starts, node, low[variable]):
                runs[n_runs] = first + 1
                n_runs += 1
            for i in range(forest.boundary_starts[node], forest.boundary_starts[node + 1]):
                if low[variable] < forest.boundaries[i] <= high[variable]:
                    runs[n_runs] = cell_of_edge[forest.edge_of_boundary[i]]
                    n_runs += 1
            if n_runs % 2:
                runs[n_runs] = cell_starts[variable + 1] - 1
                n_runs += 1
        run_starts[place + 1] = n_runs
    return Pruned(
        roots, variables, left, values, own_goes_left, runs, run_starts,
        cell_starts, cell_low, cell_high, ways, own_cell,
    )  # fmt: skip


@jitable
def cell_goes_left(runs: IndexArray, run_starts: IndexArray, node: int, cell: int) -> bool:
    """Return whether a split of the pruned trees sends a cell of its variable left."""
    is_left = False
    for i in range(run_starts[node], run_starts[node + 1]):
        is_left ^= cell >= runs[i]
    return is_left


@jitable
def evaluate(trees: Pruned, cells: IndexArray) -> float:
    """Return the score where each variable is in the given cell."""
    variables, left, runs, run_starts = trees.variable, trees.left, trees.runs, trees.run_starts
    own_goes_left, values = trees.own_goes_left, trees.value
    score = 0.0
    for node in trees.roots:
        while variables[node] != LEAF:
            if variables[node] == UNKNOWN:
                is_left = own_goes_left[node]
            else:
                is_left = cell_goes_left(runs, run_starts, node, cells[variables[node]])
            node = left[node] + (0 if is_left else 1)
        score += values[node]
    return score


@jitable
def _hulls(region: Region) -> tuple[FloatArray, FloatArray]:
    """Return the least and the greatest number of each variable, or inf and -inf if it has none."""
    n_variables = region.low.shape[1]
    low, high = np.full(n_variables, np.inf), np.full(n_variables, -np.inf)
    for way in range(N_WAYS):
        for variable in range(n_variables):
            if region.is_open[way, variable] and not np.isnan(region.low[way, variable]):
                low[variable] = min(low[variable], region.low[way, variable])
                high[variable] = max(high[variable], region.high[way, variable])
    return low, high


@jitable
def _can_be_missing(region: Region, variable: int) -> bool:
    return bool(region.is_open[KEPT, variable] and np.isnan(region.low[KEPT, variable]))


@jitable
def _goes_left(boundaries: FloatArray, starts: IndexArray, node: int, number: float) -> bool:
    is_left = True
    for i in range(starts[node], starts[node + 1]):
        is_left ^= number >= boundaries[i]
    return is_left


@jitable
def _own_goes_left(forest: Forest, region: Region, node: int) -> bool:
    output = region.outputs[forest.feature[node]]
    if np.isnan(output):
        return bool(forest.missing_goes_left[node])
    return _goes_left(forest.own_boundaries, forest.own_boundary_starts, node, output)


@jitable
def _next_open_node(
    forest: Forest, region: Region, low: FloatArray, high: FloatArray, node: int
) -> int:
    """Follow the splits that can go only one way, to a leaf or to a split that can go both."""
    while True:
        variable = forest.variable[node]
        if variable == LEAF or variable == UNKNOWN:  # noqa: SIM109 (quicker to compile)
            return node
        if variable == CONSTANT or low[variable] > high[variable]:
            is_left = _own_goes_left(forest, region, node)
        else:
            is_left = True
            for i in range(forest.boundary_starts[node], forest.boundary_starts[node + 1]):
                if forest.boundaries[i] <= low[variable]:
                    is_left = not is_left
                elif forest.boundaries[i] <= high[variable]:
                    return node
            if (
                _can_be_missing(region, variable)
                and _own_goes_left(forest, region, node) != is_left
            ):
                return node
        node = forest.left[node] if is_left else forest.right[node]


@jitable
def _cells(
    forest: Forest, low: FloatArray, high: FloatArray, is_used_edge: BoolArray
) -> tuple[IndexArray, FloatArray, FloatArray, IndexArray]:
    """Cut each variable's hull at the edges in use. Also return the cell that each edge starts."""
    capacity = len(is_used_edge) + 3 * len(low)
    cell_low, cell_high = np.full(capacity, np.nan), np.full(capacity, np.nan)
    cell_starts = np.zeros(len(low) + 1, np.intp)
    cell_of_edge = np.empty(len(is_used_edge), np.intp)
    for variable in range(len(low)):
        cell = cell_starts[variable] + 1
        cell_low[cell] = low[variable]
        for edge in range(forest.edge_starts[variable], forest.edge_starts[variable + 1]):
            if is_used_edge[edge]:
                cell_high[cell] = np.nextafter(forest.edges[edge], -np.inf)
                cell += 1
                cell_low[cell] = forest.edges[edge]
                cell_of_edge[edge] = cell
        cell_high[cell] = high[variable]
        cell_starts[variable + 1] = cell + 2
    return cell_starts, cell_low, cell_high, cell_of_edge


@jitable
def _ways(
    region: Region, cell_starts: IndexArray, cell_low: FloatArray, cell_high: FloatArray
) -> tuple[NDArray[np.uint8], IndexArray]:
    """Return `Pruned.ways` and `Pruned.own_cell`."""
    n_variables = len(cell_starts) - 1
    ways = np.zeros(cell_starts[n_variables], np.uint8)
    own_cell = np.full(n_variables, NO_CELL, np.intp)
    for variable in range(n_variables):
        if _can_be_missing(region, variable):
            own_cell[variable] = cell_starts[variable]
            ways[cell_starts[variable]] = 1 << KEPT
        for way in range(N_WAYS):
            if not region.is_open[way, variable] or np.isnan(region.low[way, variable]):
                continue
            for cell in range(cell_starts[variable] + 1, cell_starts[variable + 1] - 1):
                first = max(cell_low[cell], region.low[way, variable])
                if way != KEPT and region.is_integer[way, variable]:
                    first = np.ceil(first)
                if first <= min(cell_high[cell], region.high[way, variable]):
                    ways[cell] |= 1 << way
                    if way == KEPT:
                        own_cell[variable] = cell
    return ways, own_cell
