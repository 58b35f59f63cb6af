"""The arithmetic of `ValueSet`, against enumeration of the ways to choose."""

from itertools import product

import numpy as np
import pytest
from scipy.sparse import csr_matrix

from unswayed.perturbations.values import ADDED, KEPT, N_WAYS, REMOVED, ValueSet, Variables

N_VARIABLES = 4


def random_sets(rng, n_samples):
    indices, zeros = np.arange(N_VARIABLES), np.zeros(N_VARIABLES, int)
    is_integer = np.zeros((N_WAYS, N_VARIABLES), bool)
    is_integer[1] = rng.random(N_VARIABLES) < 0.5
    variables = Variables(
        indices, indices, zeros - 1, zeros, zeros, zeros > 0, is_integer, zeros > 0
    )
    start = rng.choice([0, 1, 2.5, np.nan], (n_samples, N_VARIABLES))
    low = rng.integers(-2, 3, (n_samples, N_WAYS, N_VARIABLES)).astype(float)
    high = low + rng.integers(0, 4, low.shape)
    low[:, KEPT] = high[:, KEPT] = start
    budgets = tuple(rng.integers(0, 3, 2))
    return ValueSet(
        variables, csr_matrix(start), start, low, high, rng.random(low.shape) < 0.6, budgets
    )


@pytest.mark.parametrize("seed", range(12))
def test_the_cheapest_ways_are_the_best_that_the_budgets_allow(seed):
    rng = np.random.default_rng(seed)
    sets = random_sets(rng, 60)
    costs = rng.normal(size=sets.low.shape)
    costs[rng.random(costs.shape) < 0.03] = -np.inf
    choices = np.array(list(product(range(N_WAYS), repeat=N_VARIABLES)))
    counts = np.array([(choices == way).sum(axis=1) for way in (ADDED, REMOVED)]).T
    choices = choices[(counts <= sets.budgets).all(axis=1)]
    columns = np.arange(N_VARIABLES)
    is_possible = sets.is_open[:, choices, columns].all(axis=2)
    expected = np.where(is_possible, costs[:, choices, columns].sum(axis=2), np.inf).min(axis=1)
    assert sets.cheapest_ways(costs)[0] == pytest.approx(expected)


@pytest.mark.parametrize("seed", range(5))
def test_each_point_of_a_set_is_in_exactly_one_half(seed):
    rng = np.random.default_rng(seed)
    sets = random_sets(rng, 2000)
    points = rng.choice([-1, 0, 0.5, 1, 2, 2.5, 3], sets.start.shape)
    points = np.where(rng.random(points.shape) < 0.5, sets.start, points)
    halves = sets.split(
        rng.integers(N_VARIABLES, size=len(sets)), rng.choice([0, 0.5, 2.5, np.inf], len(sets))
    )
    n_halves = halves.contains(np.tile(points, (2, 1))).reshape(2, -1).sum(axis=0)
    assert n_halves.any()
    assert np.array_equal(n_halves, sets.contains(points))
