"""The most that flipping one feature can take from the score of trees."""

import random

import numpy as np
import pytest
from support.trees import SPACE, WIDTH, random_tree

from unswayed.models import tree_ensemble as trees_module
from unswayed.models.tree_ensemble import TreeEnsemble


@pytest.mark.parametrize("count", [1, 4])
@pytest.mark.parametrize("most_compared", [3, 1024])
def test_no_flip_takes_more_than_its_drop(count, most_compared, monkeypatch):
    monkeypatch.setattr(trees_module, "MAX_LEAVES_COMPARED", most_compared)
    rng = random.Random(0)
    for _ in range(60):
        trees = TreeEnsemble([random_tree(rng) for _ in range(count)], WIDTH)
        changes = trees.flips(SPACE)[1]
        worst = np.array([np.max(-changes * (is_set == SPACE), axis=0) for is_set in (0, 1)])
        assert (worst <= trees.max_decrease).all()
        assert count > 1 or most_compared == 3 or (worst == trees.max_decrease).all()
