"""A bound for trees on counts, from the leaves that the range of the counts allows.

No tree falls below its lowest such leaf. Also, a tree reaches another leaf only if the attacker
moves the column at which its path first turns away from the text's own. So each tree's loss can be
charged to that column, and a budget pays for only a few columns.
"""

import numpy as np

from unswayed.models.values.trees import NO_FEATURE, NumericTrees
from unswayed.problems.base import Deadline, Stage
from unswayed.problems.text import TextProblem
from unswayed.util.arrays import FloatArray, IndexArray
from unswayed.verifiers.base import VERIFIERS, LowerBounds, Verifier


class LowestLeaves(Verifier[TextProblem]):
    """Subtracts from a text's score the lesser of the two bounds on what the trees can lose."""

    name = "lowest leaves on counts"
    problem_type = TextProblem
    stage = Stage.BOUNDS

    def applies(self, problem: TextProblem) -> bool:
        return problem.model.trees is not None

    def batch_size(self, problem: TextProblem) -> int:
        return 1

    def bound(self, problem: TextProblem, rows: IndexArray, deadline: Deadline) -> LowerBounds:
        model, sets = problem.model.trees, problem.over_approximation(rows)
        assert model
        assert sets.moves
        own = model.inputs(model.counter.dense(sets.counts()[0]))
        [lower], [upper] = map(model.inputs, sets.box())
        leaves, owners, causes = _reachable_leaves(model.trees, own, lower, upper)
        values = model.trees.value[leaves]
        is_own = causes == NO_FEATURE
        own_values = np.bincount(owners[is_own], values[is_own])
        losses = own_values[owners] - values

        by_tree = _largest_in_groups(owners, losses)[1].sum()
        pairs, largest = _largest_in_groups(
            (causes * len(own_values) + owners)[~is_own], losses[~is_own]
        )
        by_column = np.sort(np.bincount(pairs // len(own_values), largest))[::-1]
        n_columns = int(min(sets.moves.max_steps, len(by_column)))
        loss = min(by_tree, by_column[:n_columns].sum())
        return LowerBounds(np.array([own_values.sum() - loss - model.threshold]))


def _reachable_leaves(
    trees: NumericTrees, own: FloatArray, lower: FloatArray, upper: FloatArray
) -> IndexArray:
    """Return three rows: the leaves, their trees, and where their paths leave those of `own`."""
    n_trees = len(trees.roots)
    level = np.array([trees.roots, np.arange(n_trees), np.full(n_trees, NO_FEATURE)])
    found = []
    while level.size:
        is_leaf = trees.feature[level[0]] == NO_FEATURE
        found.append(level[:, is_leaf])
        nodes, owners, causes = level[:, ~is_leaf]
        columns = trees.feature[nodes]
        own_goes_left = trees.goes_left(nodes, own[columns])
        after_turn = np.where(causes == NO_FEATURE, columns, causes)
        left = np.array([trees.left[nodes], owners, np.where(own_goes_left, causes, after_turn)])
        right = np.array([trees.right[nodes], owners, np.where(own_goes_left, after_turn, causes)])
        can_go_left = trees.goes_left(nodes, lower[columns])
        can_go_right = ~trees.goes_left(nodes, upper[columns])
        level = np.hstack([left[:, can_go_left], right[:, can_go_right]])
    return np.hstack(found)


def _largest_in_groups(groups: IndexArray, losses: FloatArray) -> tuple[IndexArray, FloatArray]:
    """Return the distinct groups, and the largest loss in each, or 0 if that is larger."""
    distinct, places = np.unique(groups, return_inverse=True)
    largest = np.zeros(len(distinct))
    np.maximum.at(largest, places, losses)
    return distinct, largest


VERIFIERS.register(LowestLeaves())
