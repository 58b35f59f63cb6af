"""Tests of the MILP verifier on badly scaled networks. `fuzz/solver.py` runs thousands."""

import highspy
import pytest
from support.scaled_networks import random_problem
from support.seeds import slow_after

# Unscaled and with presolve, HiGHS 1.16.1 proved a false claim about each of these.
PAST_FAILURES = [
    53, 100, 128, 151, 153, 174, 197, 249, 265, 479, 613, 771, 795, 812, 819, 832, 842, 843, 946,
    1065, 1080, 1130, 1155, 1208, 1278, 1328, 1412, 1493, 1501, 1537, 1543, 1578, 1582, 1603,
    1669, 1738, 1855, 1914, 1988, 2011, 2041, 2263, 2326, 2328, 2333, 2370, 2371, 2385, 2404,
    2431, 2502, 2506, 2558, 2673, 2711, 2801, 2809, 2824, 2826, 2923, 2928, 2957, 2996,
]  # fmt: skip


@pytest.mark.parametrize("seed", slow_after(8, PAST_FAILURES))
def test_the_solver_proves_what_is_true_and_nothing_else(seed):
    problem = random_problem(seed)
    assert [problem.is_proved(fraction) for fraction in (0, 1e-3, 0.02, 0.3)] == [False] * 4
    assert problem.is_proved(-0.1)


def test_presolve_is_off(monkeypatch):
    settings, run = [], highspy.Highs.run

    def spy(solver):
        settings.append(solver.getOptionValue("presolve")[1])
        return run(solver)

    monkeypatch.setattr(highspy.Highs, "run", spy)
    assert random_problem(53).is_proved(-0.1)
    assert set(settings) == {"off"}
