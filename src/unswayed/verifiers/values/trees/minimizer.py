"""The `Minimizer` of a tree ensemble, which hands each sample to the compiled search."""

import time
from weakref import WeakKeyDictionary

import numpy as np
from scipy.sparse import csr_matrix

from unswayed.models.values.trees import NO_FEATURE, NumericTrees
from unswayed.perturbations.nearest import nearest_points
from unswayed.perturbations.values import ValueSet
from unswayed.problems.members import MemberView
from unswayed.verifiers.values.base import Effort, Minima, Minimizer
from unswayed.verifiers.values.trees.pruning import LEAF, NO_CELL, Forest, Region, prune
from unswayed.verifiers.values.trees.search import Goal, search
from unswayed.verifiers.values.trees.shrinking import shrink

# Every batch of an audit has the same view, and so the same arrays.
_forests: WeakKeyDictionary[MemberView, Forest] = WeakKeyDictionary()
TUNE = np.array([60, 20, 0.7, 1.0, 0.5, 3, 0.1, 0])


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
        goal = Goal(effort.enough + slack, effort.low_enough, effort.max_work, end, TUNE)
        budgets = np.array(reachable.budgets, np.float64)
        outputs = np.ascontiguousarray(member.preprocessor.transform(reachable.samples))
        is_integer = reachable.variables.is_integer

        bounds = np.full(len(reachable), -np.inf)
        scores = np.full(len(reachable), np.inf)
        low, high = reachable.start.copy(), reachable.start.copy()
        for row in range(len(reachable)):
            if effort.deadline.timed_out():
                break
            intervals = reachable.low[row], reachable.high[row], reachable.is_open[row]
            trees = prune(forest, Region(outputs[row], *intervals, is_integer))
            bounds[row], scores[row], cells, _ = search(trees, budgets, goal)
            if scores[row] <= effort.enough and NO_CELL not in cells:
                if effort.enough < np.inf:
                    shrink(trees, budgets, cells, max(scores[row], effort.comfortably_low))
                low[row], high[row] = trees.cell_low[cells], trees.cell_high[cells]
        return Minima(bounds - slack, nearest_points(reachable, low, high), scores)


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
    return Forest(
        roots=trees.roots,
        variable=variable,
        feature=trees.feature,
        left=trees.left,
        right=trees.right,
        value=trees.value,
        boundaries=trees.boundaries,
        boundary_starts=trees.boundary_starts,
        own_boundaries=own.boundaries,
        own_boundary_starts=own.boundary_starts,
        missing_goes_left=own.missing_goes_left,
        edges=sorted_boundaries[is_new],
        edge_starts=np.searchsorted(sorted_owners[is_new], np.arange(len(view.variables) + 1)),
        edge_of_boundary=edge_of_boundary,
    )
