"""The `Minimizer` of a tree ensemble, which hands each sample to the compiled search."""

import time
from functools import cache
from weakref import WeakKeyDictionary

import numpy as np
from scipy.sparse import csr_matrix

from unswayed.models.values.trees import NO_FEATURE, NumericTrees
from unswayed.perturbations.nearest import nearest_points
from unswayed.perturbations.values import KEPT, N_WAYS, ValueSet
from unswayed.problems.members import MemberView
from unswayed.util.progress import progress_bar
from unswayed.verifiers.values.base import Effort, Minima, Minimizer
from unswayed.verifiers.values.trees.pruning import LEAF, NO_CELL, Forest, Region, prune
from unswayed.verifiers.values.trees.search import Goal, search
from unswayed.verifiers.values.trees.shrinking import shrink

# Every batch of an audit has the same view, and so the same arrays.
_forests: WeakKeyDictionary[MemberView, Forest] = WeakKeyDictionary()


class TreeMinimizer(Minimizer):
    """Finds the exact minimum, given enough effort. Its counterexamples need no more shrinking."""

    def minimize(self, reachable: ValueSet, effort: Effort) -> Minima:
        if self.view not in _forests:
            _forests[self.view] = _to_forest(self.view, reachable.samples[:1])
        forest = _forests[self.view]
        member = self.view.member
        assert isinstance(member.predictor, NumericTrees)
        # The margin covers the rounding of the sum, but not what a steep link makes of it.
        slack = self.relative_error * member.predictor.largest_sum() if member.link else 0.0
        end = time.monotonic() + effort.deadline.seconds_left
        goal = Goal(*map(float, (effort.enough + slack, effort.low_enough, effort.max_work, end)))
        budgets = np.array(reachable.budgets, np.float64)
        outputs = np.ascontiguousarray(member.preprocessor.transform(reachable.samples))
        variables = reachable.variables
        # The trees on variables do not cover a value that nothing can move to, such as the 0 of a
        # row that omits a category. Like a missing value, it goes by the sample's own outputs.
        is_listed = (variables.first_values <= reachable.start) & (
            reachable.start < variables.n_values
        )
        own_values = np.where(is_listed | (variables.n_values == 0), reachable.start, np.nan)
        lows = reachable.low.copy()
        lows[:, KEPT] = own_values

        bounds = np.full(len(reachable), -np.inf)
        scores = np.full(len(reachable), np.inf)
        low, high = reachable.start.copy(), reachable.start.copy()
        for row in range(len(reachable)):
            if effort.deadline.timed_out():
                break
            intervals = lows[row], reachable.high[row], reachable.is_open[row]
            trees = prune(forest, Region(outputs[row], *intervals, variables.is_integer))
            bounds[row], scores[row], cells = search(trees, budgets, goal)
            if scores[row] <= effort.enough and NO_CELL not in cells:
                if effort.enough < np.inf:
                    shrink(trees, budgets, cells, max(scores[row], effort.comfortably_low))
                low[row], high[row] = trees.cell_low[cells], trees.cell_high[cells]
        return Minima(bounds - slack, nearest_points(reachable, low, high), scores)


@cache
def compile_search() -> None:
    """Compile the search, or load it from the cache, by running it on an ensemble without trees."""
    index, number, mask = np.zeros(0, np.intp), np.zeros(0), np.zeros(0, bool)
    starts = np.zeros(1, np.intp)
    forest = Forest(
        index, index, index, index, index, number, number, starts, number, starts, mask, number,
        starts, index,
    )  # fmt: skip
    intervals, masks = np.zeros((N_WAYS, 0)), np.zeros((N_WAYS, 0), bool)
    with progress_bar(
        "Compiling the search of trees, which is slow only once", "steps", 3
    ) as advance:
        trees = prune(forest, Region(number, intervals, intervals, masks, masks))
        advance(1)
        search(trees, np.zeros(2), Goal(0.0, 0.0, 0.0, 0.0))
        advance(1)
        shrink(trees, np.zeros(2), index, 0.0)
        advance(1)


def _to_forest(view: MemberView, sample: csr_matrix) -> Forest:
    own = view.member.predictor
    assert isinstance(own, NumericTrees)
    trees = view.trees_on_variables(sample)
    variable = np.where(trees.feature == NO_FEATURE, LEAF, view.output_variables[trees.feature])
    owners = view.output_variables[trees.boundary_features]
    order = np.lexsort((trees.boundaries, owners))
    order = order[owners[order] >= 0]
    sorted_owners, sorted_boundaries = owners[order], trees.boundaries[order]
    is_new = np.ones(len(order), bool)
    is_new[1:] = (np.diff(sorted_owners) != 0) | (sorted_boundaries[1:] != sorted_boundaries[:-1])
    edge_of_boundary = np.zeros(len(owners), np.intp)
    edge_of_boundary[order] = is_new.cumsum() - 1
    forest = Forest(
        roots=trees.roots,
        variable=variable,
        feature=trees.feature,
        left=trees.left,
        right=trees.right,
        value=np.where(variable == LEAF, trees.value, 0),
        boundaries=trees.boundaries,
        boundary_starts=trees.boundary_starts,
        own_boundaries=own.boundaries,
        own_boundary_starts=own.boundary_starts,
        missing_goes_left=own.missing_goes_left,
        edges=sorted_boundaries[is_new],
        edge_starts=np.searchsorted(sorted_owners[is_new], np.arange(len(view.variables) + 1)),
        edge_of_boundary=edge_of_boundary,
    )
    # Numba compiles anew for each layout of the arrays.
    return Forest._make(map(np.ascontiguousarray, forest))
