"""Tests that `FlatTrees` finds what a walk through each tree finds."""

import random
from itertools import product

import numpy as np
from support.trees import N_FEATURES, random_tree

from unswayed import UnswayedError
from unswayed.models.flat_trees import LEAF, FlatTrees
from unswayed.models.tree_ensemble import Tree


def succeeds(function, argument):
    try:
        function(argument)
    except UnswayedError:
        return False
    return True


def test_exactly_the_lists_that_are_whole_trees_are_accepted():
    def is_tree(nodes):
        return succeeds(list, Tree(list(nodes), []).paths())

    lists = [nodes for size in range(6) for nodes in product([LEAF, 0, 1], repeat=size)]
    assert sum(map(is_tree, lists)) == 7
    # A fault in one tree must not be made up for by its neighbour.
    for trees in [*product(lists), *product(lists[:40], repeat=2)]:
        assert succeeds(FlatTrees, trees) == all(map(is_tree, trees)), trees


def test_paths_and_adjacent_leaves_are_those_of_each_tree(monkeypatch):
    monkeypatch.setattr("unswayed.models.flat_trees._MAX_PAIRS_PER_BATCH", 200)
    rng = random.Random(0)
    trees = [random_tree(rng) for _ in range(200)]
    flat = FlatTrees([tree.nodes for tree in trees], N_FEATURES)
    paths = [path for tree in trees for path in tree.paths()]
    assert np.diff(flat.paths.starts).tolist() == list(map(len, paths))
    assert flat.paths.features.tolist() == [feature for path in paths for feature in path]
    assert flat.paths.is_present.tolist() == [side for path in paths for side in path.values()]

    expected = []
    for first, count in zip(flat.first_leaf, flat.n_leaves, strict=True):
        for i, j in product(range(first, first + count), repeat=2):
            differing = [f for f in paths[i] if paths[i][f] != paths[j].get(f, paths[i][f])]
            if len(differing) == 1 and paths[j][differing[0]]:
                expected.append((i, j, differing[0]))
    batches = flat.adjacent_leaves(np.arange(len(trees)))
    pairs = [pair for batch in batches for pair in zip(*batch, strict=True)]
    assert sorted((i, j, flat.nodes[split]) for i, j, split in pairs) == expected
