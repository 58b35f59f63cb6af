"""Each kind of perturbation set keeps the promises of the interface, checked by enumeration."""

from itertools import compress, product

import numpy as np
import pytest
import torch

from unswayed.perturbations.discrete import DiscreteSet, FeatureGroups
from unswayed.perturbations.explicit import BreadthFirstSearch, ExplicitRelation, ExplicitSet
from unswayed.perturbations.lp_ball import LpBall
from unswayed.theory import RelationGraph

ROWS = np.array(list(product((False, True), repeat=6)))


@pytest.mark.parametrize("seed", range(30))
def test_a_discrete_set_is_exact(seed):
    rng = np.random.default_rng(seed)
    group = np.array([0, 1, 0, 2, 3, 3]) if seed % 2 else np.arange(6)
    n_groups = group.max() + 1
    addable, removable = rng.random((2, n_groups)) < 0.7
    add_budget, remove_budget = rng.choice([0, 1, 2, np.inf], 2)
    original = ROWS[rng.integers(len(ROWS))]

    def is_allowed(row):
        before, after = set(group[original]), set(group[row])
        added, removed = list(after - before), list(before - after)
        follows_rules = addable[added].all() and removable[removed].all()
        return follows_rules and len(added) <= add_budget and len(removed) <= remove_budget

    groups = FeatureGroups(group, addable, removable, add_budget, remove_budget)
    present = groups.present(original[None])
    reachable = DiscreteSet(groups, original[None], has_group=present, needs_removal=present)
    truth = np.array([is_allowed(row) for row in ROWS])
    assert reachable.contains(ROWS).tolist() == truth.tolist()
    low, high = reachable.box()
    assert (low <= ROWS[truth]).all()
    assert (ROWS[truth] <= high).all()
    weights = rng.normal(size=(20, 6))
    minimum = (ROWS[truth] @ weights.T).min(axis=0)
    assert reachable.min_linear(weights) == pytest.approx(minimum)
    best = reachable.argmin_linear(weights)
    assert reachable.contains(best).all()
    assert (best * weights).sum(axis=1) == pytest.approx(minimum)


@pytest.mark.parametrize("seed", range(5))
def test_an_explicit_set_contains_what_a_path_leads_to(seed):
    rng = np.random.default_rng(seed)
    nodes = [tuple(map(int, row)) for row in ROWS]
    pairs = [(nodes[a], nodes[b]) for a, b in rng.integers(len(nodes), size=(90, 2))]
    start = pairs[0][0]
    truth = set(RelationGraph(pairs, nodes).reachable(start))

    def names(node):
        return frozenset(compress("abcdef", node))

    search = BreadthFirstSearch(ExplicitRelation(pairs, "abcdef", takes_bits=True), names(start))
    reachable = ExplicitSet([search], n_features=6)
    assert {node for node in nodes if reachable.contains([names(node)])[0]} == truth
    points, weights = np.array(list(truth)), rng.normal(size=(1, 6))
    low, high = reachable.box()
    assert ((low <= points) & (points <= high)).all()
    assert reachable.min_linear(weights) <= (points @ weights.T).min() + 1e-12


@pytest.mark.parametrize("norm", ["linf", "l2"])
@pytest.mark.parametrize("centre", [(0.5, 0.5), (0.1, 0.95)], ids=["inside", "at the edge"])
def test_an_lp_ball_bounds_a_grid_of_its_points(norm, centre):
    axis = torch.linspace(-0.1, 1.1, 241, dtype=torch.float64) + 1e-9
    grid = torch.cartesian_prod(axis, axis)
    centres = torch.tensor([centre], dtype=torch.float64).expand_as(grid)
    balls = LpBall.around(centres, norm, 0.2, (0, 1))
    distances = (grid - centres).norm(2 if norm == "l2" else torch.inf, dim=1)
    truth = (distances <= 0.2) & ((grid >= 0) & (grid <= 1)).all(dim=1)
    assert balls.contains(grid).equal(truth)
    weights = torch.randn(20, 2, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    minimum = (grid[truth] @ weights.T).amin(dim=0)
    bounds = balls[torch.arange(20)].min_linear(weights)
    assert (bounds <= minimum).all()
    if norm == "linf" or centre == (0.5, 0.5):
        assert (bounds >= minimum - 0.03).all()
