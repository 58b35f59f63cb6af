import numpy as np

from unswayed.util.floats import first_true, lowest_rounding_to


def numbers():
    rng = np.random.default_rng(0)
    random = rng.normal(size=500) * 10.0 ** rng.integers(-50, 45, 500)
    largest = float(np.finfo(np.float32).max)
    return np.concatenate([random, random[np.abs(random) < 1e38].astype(np.float32), [0, largest]])


def test_the_lowest_number_that_rounds_to_a_target_is_exact():
    targets = numbers()
    lowest = lowest_rounding_to(targets)
    with np.errstate(over="ignore"):
        assert np.all(lowest.astype(np.float32) >= targets)
        assert np.all(np.nextafter(lowest, -np.inf).astype(np.float32) < targets)


def test_bisection_finds_the_very_number():
    targets = numbers()
    highest = np.full(len(targets), np.finfo(float).max)
    assert np.array_equal(first_true(lambda x: x >= targets, -highest, highest), targets)
