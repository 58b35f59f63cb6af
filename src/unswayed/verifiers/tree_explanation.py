"""The greedy search of `explanation.py` for a tree ensemble, compiled by Numba.

It finds exactly the same features, but does not score the trees again at each step. Every node
holds the value of the leaf that the chosen features lead to from there. Flipping a feature turns
the splits that test it, and updates only the nodes above them and the paths below. All the sums are
exact, so their order does not matter.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from unswayed.models.flat_trees import LEAF
from unswayed.models.sensitivity import BudgetSensitivity
from unswayed.models.tree_ensemble import TreeEnsemble
from unswayed.util.arrays import BoolArray, FloatArray, IndexArray
from unswayed.util.binary_rows import BinaryMatrix
from unswayed.util.compiling import compiled, jitable

# Numba need not allow for a negative index if its type is unsigned.
_Numbers = NDArray[np.uint32]


class _Structure(NamedTuple):
    """The nodes of the trees that are not stumps, in preorder. A root is its own parent."""

    is_split: BoolArray
    feature: _Numbers
    parent: _Numbers
    absent_child: _Numbers
    present_child: _Numbers
    tests: _Numbers
    """The splits, ordered by their features. Feature f has those from `first_test[f]`."""
    first_test: IndexArray


class _State(NamedTuple):
    """What the trees do with the chosen features."""

    next_node: _Numbers
    value: FloatArray
    """The value of the leaf at which each node's chain of `next_node` ends."""
    is_reached: BoolArray
    gain: FloatArray
    """For each feature, the score with it less the score without it."""


class _Attacker(NamedTuple):
    """A `BudgetSensitivity`, whose harmful `additions` are listed with the worst first."""

    additions: IndexArray
    on_add: FloatArray
    max_additions: float
    on_remove: FloatArray
    max_removals: float


def sufficient_entries(
    trees: TreeEnsemble, threshold: float, sensitivity: BudgetSensitivity | None, X: BinaryMatrix
) -> BoolArray:
    """Mark the entries of each certified row that explain it. X must have sorted indices."""
    structure, empty, empty_score = _without_features(trees)
    no_decrease = np.zeros(trees.n_features)
    sensitivity = sensitivity or BudgetSensitivity(no_decrease, no_decrease, budgets=(0, 0))
    harmful = np.flatnonzero(sensitivity.on_add)
    attacker = _Attacker(
        additions=harmful[np.argsort(-sensitivity.on_add[harmful])],
        on_add=sensitivity.on_add,
        max_additions=float(sensitivity.budgets[0]),
        on_remove=sensitivity.on_remove,
        max_removals=float(sensitivity.budgets[1] if sensitivity.on_remove.any() else 0),
    )
    columns, starts = X.indices.astype(np.uint32), X.indptr.astype(np.intp)
    return _search(structure, empty, empty_score, attacker, float(threshold), columns, starts)


def _without_features(trees: TreeEnsemble) -> tuple[_Structure, _State, float]:
    """Return the trees' structure, and their state and score on a sample without features."""
    flat = trees.flat
    is_deep = (flat.n_leaves > 2).repeat(2 * flat.n_leaves - 1)
    number = (is_deep.cumsum() - 1).astype(np.uint32)
    features = flat.nodes[is_deep]
    splits = np.flatnonzero(features != LEAF)
    absent_child = np.arange(len(features), dtype=np.uint32) + 1
    present_child = number[flat.present_child[is_deep]]
    parent = np.arange(len(features), dtype=np.uint32)
    parent[absent_child[splits]] = parent[present_child[splits]] = splits
    tests = splits[features[splits].argsort()]
    structure = _Structure(
        is_split=features != LEAF,
        feature=features.astype(np.uint32),
        parent=parent,
        absent_child=absent_child,
        present_child=present_child,
        tests=tests.astype(np.uint32),
        first_test=features[tests].searchsorted(np.arange(trees.n_features + 1)),
    )

    # Without features, each node leads to the first leaf that follows it.
    is_leaf = flat.nodes == LEAF
    leaf_of_node = is_leaf.cumsum() - is_leaf
    value = trees.values[leaf_of_node[is_deep]]
    is_reached = np.isin(leaf_of_node[is_deep], flat.first_leaf[trees.deep_trees], kind="table")
    weights, _ = trees.stumps_as_linear_model
    reached = splits[is_reached[splits]]
    gain = weights.copy()
    np.add.at(gain, features[reached], value[present_child[reached]] - value[reached])
    state = _State(next_node=absent_child, value=value, is_reached=is_reached, gain=gain)
    return structure, state, float(trees.values[flat.first_leaf].sum())


@compiled
def _search(
    trees: _Structure,
    empty: _State,
    empty_score: float,
    attacker: _Attacker,
    threshold: float,
    columns: _Numbers,
    starts: IndexArray,
) -> BoolArray:
    state = _State(
        empty.next_node.copy(), empty.value.copy(), empty.is_reached.copy(), empty.gain.copy()
    )
    gain = state.gain
    is_chosen = np.zeros(len(columns), np.bool_)
    has = np.zeros(len(gain), np.bool_)
    for sample in range(len(starts) - 1):
        features = columns[starts[sample] : starts[sample + 1]]
        _copy(empty.next_node, state.next_node)
        _copy(empty.value, state.value)
        _copy(empty.is_reached, state.is_reached)
        for feature in features:  # The gains of all other features are never read.
            gain[feature] = empty.gain[feature]
        score = empty_score

        # Add the strongest feature until the result is certified.
        for _ in range(len(features)):
            if _is_certified(score, threshold, attacker, features, has):
                break
            strongest, highest = features[0], -np.inf
            for feature in features:
                if gain[feature] > highest and not has[feature]:
                    strongest, highest = feature, gain[feature]
            score += highest
            has[strongest] = True
            _flip(trees, state, strongest)

        # Drop the weakest feature that is not needed, until all are.
        while True:
            weakest, lowest = np.uint32(0), np.inf
            for feature in features:
                if has[feature] and gain[feature] < lowest:
                    has[feature] = False
                    if _is_certified(score - gain[feature], threshold, attacker, features, has):
                        weakest, lowest = feature, gain[feature]
                    has[feature] = True
            if lowest == np.inf:
                break
            score -= lowest
            has[weakest] = False
            _flip(trees, state, weakest)

        for position, feature in enumerate(features):
            is_chosen[starts[sample] + position] = has[feature]
            has[feature] = False
    return is_chosen


@jitable
def _copy(source: NDArray[np.generic], target: NDArray[np.generic]) -> None:
    """Copy an array. Numba's assignment to a slice is several times slower than this loop."""
    for index in range(len(source)):
        target[index] = source[index]


@jitable
def _flip(trees: _Structure, state: _State, feature: np.uint32) -> None:
    """Turn every split on a feature to its other child."""
    is_split, feature_of, parent_of, absent_child, present_child, tests, first_test = trees
    next_node, value, is_reached, gain = state
    for test in range(first_test[feature], first_test[feature + 1]):
        node = tests[test]
        old = next_node[node]
        new = present_child[node] if old == absent_child[node] else absent_child[node]
        next_node[node] = new
        if is_reached[node]:
            for below, sign in (old, -1.0), (new, 1.0):
                while is_split[below]:
                    is_reached[below] = sign > 0
                    difference = value[present_child[below]] - value[absent_child[below]]
                    gain[feature_of[below]] += sign * difference
                    below = next_node[below]

        change = value[new] - value[old]
        value[node] += change
        while parent_of[node] != node:
            parent = parent_of[node]
            if is_reached[parent]:
                gain[feature_of[parent]] += change if node == present_child[parent] else -change
            if next_node[parent] != node:
                break
            node = parent
            value[node] += change


@jitable
def _is_certified(
    score: float, threshold: float, attacker: _Attacker, features: _Numbers, has: BoolArray
) -> bool:
    """Return whether the floor is above 0 for a sample with this score and the features `has`."""
    if score <= threshold:
        return False
    decrease = 0.0
    n_added = 0
    for feature in attacker.additions:
        if n_added >= attacker.max_additions:
            break
        if not has[feature]:
            n_added += 1
            decrease += attacker.on_add[feature]
    if attacker.max_removals > 0:
        removals = np.sort(attacker.on_remove[features[has[features]]])[::-1]
        decrease += removals[: int(min(attacker.max_removals, len(removals)))].sum()
    return score - decrease - threshold > 0
