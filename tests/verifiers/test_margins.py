"""Tests of the MILP verifier near the threshold, out of time, and after other uses of HiGHS."""

import highspy
import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from unswayed import audit
from unswayed.models.detector_model import Submodel
from unswayed.models.relu_network import ReLUNetwork
from unswayed.perturbations.discrete import DiscreteSet, FeatureGroups
from unswayed.verifiers import milp


def solve_linear(weights, bias, seconds=10):
    """Minimise a linear model over one addition to the empty row."""
    all_features, no_features = np.ones(len(weights), bool), np.zeros((1, len(weights)), bool)
    groups = FeatureGroups(np.arange(len(weights)), all_features, ~all_features, 1, 0)
    network = ReLUNetwork([(np.array(weights)[:, None], np.array([bias]))])
    return milp.solve(
        [Submodel(network, 0)],
        DiscreteSet(groups, no_features, no_features, no_features),
        0,
        seconds,
    )


def test_the_solver_proves_nothing_within_its_margin_or_out_of_time():
    assert solve_linear([-1.0, 2.0], 1.01).lower_bound > 0
    assert solve_linear([-1.0, 2.0], 1 + 1e-5).lower_bound <= 0
    assert solve_linear([-1.0, 2.0], 1.01, seconds=0) == milp.MilpResult(timed_out=True)


def test_the_solver_works_after_the_caller_has_used_highs_with_more_threads():
    highspy.Highs.resetGlobalScheduler(True)
    callers_solver = highspy.Highs()
    callers_solver.setOptionValue("threads", 2)
    callers_solver.addBinary()
    assert callers_solver.run() == highspy.HighsStatus.kOk
    assert solve_linear([-1.0, 2.0], 1.01).lower_bound > 0
    highspy.Highs.resetGlobalScheduler(True)


@pytest.mark.parametrize(
    ("bias", "status"), [(1.0, "evaded"), (1 + 1e-9, "unknown"), (1.1, "proved")]
)
def test_a_tie_is_benign_and_a_score_barely_above_it_is_not_proved(bias, status):
    model = LogisticRegression().fit(np.eye(40), [0, 1] * 20)
    model.coef_, model.intercept_ = np.array([[-1.0] + [0.5] * 39]), np.array([bias])
    assert audit(model, np.zeros((1, 40)), [1], "add").rows[0].status == status
