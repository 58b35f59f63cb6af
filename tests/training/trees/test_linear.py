"""Tests of the linear models, against scikit-learn and against their own limits."""

import numpy as np
import pytest
from scipy.sparse import csr_matrix
from sklearn.linear_model import LogisticRegression

from unswayed.training.trees.counts import FeatureCounts
from unswayed.training.trees.linear import (
    Regularization,
    WeightLimits,
    fit_linear,
    with_one_class_features,
)
from unswayed.util.shards import Shards

N_FEATURES = 30
NO_CHANGE = np.zeros((2, N_FEATURES), bool)


@pytest.fixture(scope="module")
def rows():
    rng = np.random.default_rng(0)
    X = rng.random((900, N_FEATURES)) < 0.3
    y = X @ np.resize([1.0, -1.0], N_FEATURES) + rng.logistic(size=len(X)) > 0
    return csr_matrix(X, dtype=np.float32), y.astype(np.int64)


def fit(parts, limits, penalty=2.0):
    samples = Shards.place(parts)
    regularization = Regularization(np.full(N_FEATURES, penalty))
    return fit_linear(samples, FeatureCounts.from_shards(samples), limits, [regularization])[0]


def test_without_limits_it_is_logistic_regression(rows):
    X, y = rows
    peer = LogisticRegression(C=1 / 2.0, tol=1e-10).fit(X.astype(float), y)
    np.testing.assert_allclose(
        fit([rows], WeightLimits.monotone(NO_CHANGE)), peer.coef_[0], atol=2e-3
    )


def test_each_direction_fixes_the_sign_of_a_weight(rows):
    is_allowed = NO_CHANGE.copy()
    is_allowed[0, :10] = is_allowed[1, 5:20] = True
    weights = fit([rows], WeightLimits.monotone(is_allowed))
    assert weights[:5].min() == 0 < weights[:5].max()
    assert not weights[5:10].any()
    assert weights[10:20].max() == 0 > weights[10:20].min()
    assert weights[20:].min() < 0 < weights[20:].max()


@pytest.mark.parametrize("budgets", [(np.inf, np.inf), (3, 2)])
def test_the_order_of_the_rows_and_their_shards_change_no_bit(rows, budgets):
    X, y = rows
    is_allowed = ~NO_CHANGE
    is_allowed[1, :20] = False
    limits = WeightLimits.under_budgets(
        is_allowed, NO_CHANGE, budgets, FeatureCounts.from_rows(rows)
    )
    order = np.random.default_rng(1).permutation(len(y))
    shards = [(X[part], y[part]) for part in np.split(order, [0, 100, 650])]
    weights = fit([rows], limits)
    assert weights.any()
    assert (fit(shards, limits) == weights).all()


def test_a_budget_that_covers_all_features_is_no_limit(rows):
    counts = FeatureCounts.from_rows(rows)
    limits = WeightLimits.under_budgets(~NO_CHANGE, NO_CHANGE, (N_FEATURES, 4), counts)
    assert limits.budgets.tolist() == [0, 4]
    assert limits.is_monotone[0].all()
    assert limits.is_budgeted[1].all()


def test_features_of_one_class_move_by_the_cap_unless_the_attacker_could_exploit_more():
    benign, malicious = [9, 3, 0, 1, 0, 0], [2, 0, 2, 0, 1, 0]
    counts = FeatureCounts(np.array([benign, malicious]), np.array([20, 20]))
    is_budgeted = np.array([[1, 1, 1, 0, 1, 1], [0, 0, 0, 0, 0, 0]], bool)
    is_monotone = np.array([[0, 0, 0, 1, 0, 0], [0, 0, 0, 0, 1, 0]], bool)
    limits = WeightLimits(is_monotone, is_budgeted, np.array([2, 0]))
    weights = with_one_class_features(np.array([-0.25, -0.1, 0.5, 0, 0, 0]), counts, limits)
    assert weights.tolist() == [-0.25, -0.25, 0.75, 0, 0, 0]
