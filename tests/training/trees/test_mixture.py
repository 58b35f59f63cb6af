"""Tests of choosing among the candidates for the core, and of stopping those that cannot win."""

import random

import numpy as np
import pytest
from scipy.sparse import csr_matrix
from support.trees import N_FEATURES, SPACE, random_tree, score

from unswayed import Detector
from unswayed.models.tree_ensemble import LEAF, Tree, TreeEnsemble
from unswayed.training.trees import boosting, screening
from unswayed.training.trees.counts import FeatureCounts
from unswayed.training.trees.lightgbm_runner import (
    BoostingData,
    BoostingOptions,
    LightGBMRunner,
    Rival,
)
from unswayed.training.trees.mixture import Candidate, Criterion, select_shares, weighted_sum
from unswayed.util.shards import Shards

LABELS = np.repeat([0, 1], 2000)
CRITERION = Criterion(LABELS, fpr=0.05)
NEVER_FLAGGED = np.full(2000, -10.0)


def noisy(seed, gap, unfamiliar=NEVER_FLAGGED):
    return Candidate([], gap * LABELS + np.random.default_rng(seed).normal(size=4000), unfamiliar)


def test_models_that_err_differently_are_averaged_and_noise_is_left_out():
    candidates = [noisy(0, 0), noisy(1, 2), noisy(2, 2)]
    shares, cost = select_shares(candidates, CRITERION)
    assert shares.tolist() == pytest.approx([0, 0.5, 0.5], abs=0.13)
    assert shares[0] == 0
    assert cost < 0.5 * CRITERION.uncertified_share(candidates[1].validation)


@pytest.mark.parametrize(("gain", "is_chosen"), [(0.05, False), (2, True)])
def test_a_model_that_flags_unfamiliar_samples_must_certify_clearly_more(gain, is_chosen):
    careful, rash = noisy(0, 2), noisy(0, 2 + gain, unfamiliar=np.full(2000, 1000.0))
    uncertified = [CRITERION.uncertified_share(each.validation) for each in (careful, rash)]
    assert uncertified[1] < uncertified[0]
    shares, _ = select_shares([careful, rash], CRITERION)
    assert shares[1] == is_chosen


@pytest.mark.parametrize(("step", "is_chosen"), [(40, False), (1, True)])
def test_a_small_gain_of_a_linear_model_counts_only_on_many_samples(step, is_chosen):
    trees, linear = (
        Candidate([], noisy(0, gap).validation[::step], NEVER_FLAGGED[::step], is_linear)
        for gap, is_linear in ((2, False), (2.1, True))
    )
    criterion = Criterion(LABELS[::step], fpr=0.05)
    shares = [criterion.uncertified_share(each.validation) for each in (trees, linear)]
    assert shares[1] < shares[0]
    assert (select_shares([trees, linear], criterion)[0][1] > 0.5) == is_chosen


def test_a_mixture_scores_the_weighted_sum_and_has_one_stump_for_a_feature():
    rng = random.Random(0)
    parts = [
        [random_tree(rng), *(Tree([f, LEAF, LEAF], [rng.random(), rng.random()]) for f in (0, 2))]
        for _ in range(3)
    ]
    shares = np.array([0.25, 0, 0.75])
    trees = weighted_sum([Candidate(part, LABELS, LABELS) for part in parts], shares)
    expected = shares @ [score(TreeEnsemble(part, N_FEATURES), SPACE) for part in parts]
    np.testing.assert_allclose(score(TreeEnsemble(trees, N_FEATURES), SPACE), expected, atol=1e-7)
    stump_features = [tree.nodes[0] for tree in trees if len(tree.leaves) == 2]
    assert len(stump_features) == len(set(stump_features)) >= 2


def diffuse(n_rows, seed, n_features=300):
    """Return samples in which every feature is a little evidence, which trees learn slowly."""
    rng = np.random.default_rng(seed)
    y = np.arange(n_rows) % 2
    X = rng.random((n_rows, n_features)) < 0.1 + 0.03 * y[:, None]
    return BoostingData(csr_matrix(X, dtype=np.float32), y, np.ones(n_rows))


def test_trees_stop_early_only_if_they_cannot_catch_up_with_their_rival():
    runner = Shards.place([LightGBMRunner(diffuse(2000, 0), diffuse(1000, 1))])

    def n_trees(rival):
        parameters = {"num_leaves": 2, "num_iterations": 200}
        return len(boosting.fit_booster(runner, BoostingOptions(1, None, parameters, rival), None))

    assert n_trees(Rival(1e-4, 0.05)) <= 64 < 150 < n_trees(Rival(0.9, 0.05)) == n_trees(None)


def test_a_fit_on_the_binned_data_is_not_affected_by_earlier_fits():
    data = diffuse(400, 0), diffuse(200, 1)
    used, fresh = (Shards.place([LightGBMRunner(*data)]) for _ in range(2))
    plain = BoostingOptions(parameters={"num_iterations": 5})
    offsets = np.linspace(-1, 1, 400), np.linspace(-1, 1, 200)
    other = boosting.fit_booster(used, BoostingOptions(4, offsets, plain.parameters), [1] * 300)
    assert (
        boosting.fit_booster(used, plain, None) == boosting.fit_booster(fresh, plain, None) != other
    )


def test_screening_keeps_the_columns_that_help_in_the_allowed_direction(monkeypatch):
    monkeypatch.setattr(screening, "MAX_COLUMNS", 2)
    benign, malicious = [10, 90, 50, 50, 0, 48], [90, 10, 50, 51, 2, 50]
    counts = FeatureCounts(np.array([benign, malicious]), np.array([100, 100]))

    def screen(can_add, can_remove, weights=None):
        is_allowed = np.repeat([[can_add], [can_remove]], 6, axis=1)
        return screening.screen_columns(counts, is_allowed, weights).tolist()

    assert screen(False, False) == [0, 1]
    assert screen(True, False) == [0, 5]
    assert screen(False, True) == [1, 2]
    assert screen(True, True) == []
    assert screen(True, False, weights=np.array([0, 0, 5.0, 0, 9, 0])) == [0, 2]


def test_a_row_sample_keeps_a_small_class_whole_however_the_rows_are_sharded(monkeypatch):
    monkeypatch.setattr(screening, "MAX_SAMPLES_PER_CLASS", 30)
    X, y = csr_matrix(np.arange(1, 111)[:, None]), (np.arange(110) % 11 == 0).astype(int)

    def sample(*cuts):
        parts = [(X[rows], y[rows]) for rows in np.split(np.arange(110), cuts)]
        found = screening.RowSample.from_shards(Shards.place(parts))
        return found, np.concatenate(found.shards.map(lambda rows: rows[0].data))

    (found, kept), (_, kept_of_shards) = sample(), sample(7, 7, 60)
    assert (kept == kept_of_shards).all()
    assert (found.labels == y[kept - 1]).all()
    assert (np.bincount(found.labels) * found.class_weights).tolist() == pytest.approx([100, 10])


@pytest.mark.parametrize("with_a_number", [False, True])
def test_rare_features_that_trees_never_see_still_certify_malware(monkeypatch, with_a_number):
    monkeypatch.setattr(screening, "MAX_COLUMNS", 5)

    def samples(seed):
        rng = np.random.default_rng(seed)
        y = np.arange(1200) % 2
        X = np.zeros((1200, 151))
        X[np.arange(1200), rng.integers(100, size=1200)] = y
        X[:, 100:150] = rng.random((1200, 50)) < 0.2
        X[:, 150] = rng.integers(9 if with_a_number else 2, size=1200)
        return X, y

    detector = Detector("add", fpr=0.05, free_share=0).fit(*samples(0))
    X, y = samples(1)
    assert np.mean(detector.floor(X[y == 1]) > 0) > 0.9
    assert np.mean(detector.predict(X[y == 0])) < 0.12


def test_the_raw_score_of_a_core_is_a_logit():
    (X, y, _), (X_new, _, _) = diffuse(2000, 0), diffuse(2000, 1)
    detector = Detector("add", fpr=0.5, free_share=0).fit(X, y)
    logits = detector.decision_function(X_new) + detector._fitted().model.core.threshold
    assert np.mean(logits > 0) == pytest.approx(0.5, abs=0.06)
