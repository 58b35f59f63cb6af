"""Tests of certified lower bounds (floors) and radii under a budget, against enumeration."""

import random
from collections import Counter

import numpy as np
import pytest
from scipy.sparse import csr_matrix
from support.budgets import diffuse_rows
from support.oracle import NAMES, ROWS, Oracle, random_mixed_threat, random_rows, random_threat
from support.seeds import noting_seed
from support.trees import N_FEATURES, SPACE, random_tree, score

from unswayed import Detector, Threat
from unswayed.data.table import table_from_names, table_from_rows
from unswayed.models.detector_model import DetectorModel, Submodel
from unswayed.models.or_features import OrFeatures
from unswayed.models.tree_ensemble import LEAF, Tree, TreeEnsemble
from unswayed.training.trees import boosting, model_selection
from unswayed.verifiers.monotone import non_monotone_features

FEATURES = list("abcde")
ADDED = (SPACE[None] & ~SPACE[:, None]).sum(axis=2)
REMOVED = ADDED.T


def stump(feature, absent, present):
    return Tree([feature, LEAF, LEAF], [absent, present])


@pytest.fixture(scope="module")
def table():
    return table_from_rows(diffuse_rows(1200, seed=1))


@pytest.mark.parametrize("is_linear", [True, False])
@pytest.mark.parametrize("seed", range(25))
def test_floors_and_radii_hold_for_any_trees_and_are_exact_for_linear_models(seed, is_linear):
    rng = random.Random(seed)
    stumps = [
        stump(rng.randrange(N_FEATURES), rng.gauss(0, 1), rng.randint(-2, 2)) for _ in range(8)
    ]
    trees = TreeEnsemble(
        stumps if is_linear else [*stumps[:2], random_tree(rng), random_tree(rng)], N_FEATURES
    )
    scores, X = score(trees, SPACE), csr_matrix(SPACE, dtype=np.float32)
    rules = {
        key: {"features": rng.sample(FEATURES, rng.randint(2, 5)), "budget": rng.randint(0, 3)}
        for key in ("add", "remove")
    }
    core = Submodel(trees, float(rng.choice(sorted(scores)[:20])))
    model = DetectorModel("certified", Threat.load(rules), FEATURES, FEATURES, core, None)
    floors = model.scores_and_floors(X)[1]
    radii = model.radii(X, floors)

    can_add, can_remove = (np.isin(FEATURES, rule["features"]) for rule in rules.values())
    is_allowed = ((SPACE[:, None] == SPACE) | np.where(SPACE, can_add, can_remove)).all(axis=2)
    is_within_budget = (rules["add"]["budget"] >= ADDED) & (rules["remove"]["budget"] >= REMOVED)
    min_scores = np.where(is_allowed & is_within_budget, scores - core.threshold, np.inf).min(
        axis=1
    )
    distance_to_evasion = np.where(
        is_allowed & (scores <= core.threshold), ADDED + REMOVED, np.inf
    ).min(axis=1)
    for bound, exact in (floors, min_scores), (radii, np.maximum(distance_to_evasion - 1, 0)):
        assert (bound == exact).all() if is_linear else (bound <= exact).all()


def random_budgeted_threat(rng, draw):
    threat = draw(rng)
    for key in threat.keys() & {"add", "remove"}:
        threat[key].pop("budget", None)
    for key in "add", "remove":
        if key in threat and rng.random() < 0.8:
            threat[key]["budget"] = rng.choice([0, 1, 1, 1, 2])
    return threat


def check_against_the_oracle(model, threat, rng):
    """Check floors and radii on random samples, and count the non-trivial claims of each kind."""
    X = model.encode(table_from_names(ROWS))
    scores, floors = model.scores_and_floors(X)
    radii, margin = model.radii(X, floors), dict(zip(ROWS, scores, strict=True))

    def lowest_reachable_score(row, adds, removals):
        budgets = {"add": adds, "remove": removals}
        rules = {k: threat[k] | {"budget": budgets[k]} for k in budgets if k in threat}
        return min(map(margin.get, Oracle(threat | rules).reachable(row)))

    oracle, seen = Oracle(threat), Counter()
    for i in rng.sample(range(len(ROWS)), 40):
        assert min(map(margin.get, oracle.reachable(ROWS[i]))) >= floors[i]
        seen["floor below score"] += floors[i] < scores[i]
    for i in [i for i in rng.sample(range(len(ROWS)), 40) if radii[i]][:4]:
        if radii[i] == np.inf:
            assert lowest_reachable_score(ROWS[i], None, None) > 0
        else:
            steps = int(radii[i])
            assert all(
                lowest_reachable_score(ROWS[i], adds, steps - adds) > 0 for adds in range(steps + 1)
            )
        seen["unlimited" if radii[i] == np.inf else "finite"] += 1
    return seen


@pytest.mark.slow
@pytest.mark.parametrize("draw", [random_threat, random_mixed_threat])
def test_a_fitted_non_monotone_core_has_sound_floors_and_radii(draw, monkeypatch):
    monkeypatch.setattr(boosting, "MAX_TREES", 6)
    # Mix all candidates, and prefer the larger set, which has the non-monotone ones.
    monkeypatch.setattr(
        model_selection,
        "select_shares",
        lambda candidates, _: (np.full(len(candidates), 0.25), -len(candidates)),
    )
    seen = Counter()
    for seed in range(40):
        with noting_seed(seed):
            rng = random.Random(seed)
            threat, (rows, labels) = random_budgeted_threat(rng, draw), random_rows(rng)
            detector = Detector(threat, fpr=0.45, free_share=0)
            detector.fit(rows, labels, validation=(rows, labels))
            seen += check_against_the_oracle(detector._model.model, threat, rng)
    assert min(seen["floor below score"], seen["finite"], seen["unlimited"]) >= 3


@pytest.mark.slow
@pytest.mark.parametrize("draw", [random_threat, random_mixed_threat])
def test_any_core_that_the_check_at_load_accepts_has_sound_floors_and_radii(draw):
    """Grow a core from random weights on features and OR-features, while the check accepts it."""
    seen = Counter()
    for seed in range(60):
        with noting_seed(seed):
            rng = random.Random(seed)
            document = random_budgeted_threat(rng, draw)
            threat = Threat.load(document)
            forms = sorted(set(map(threat.normal_form, NAMES)))
            members = [rng.sample(range(len(forms)), 2) for _ in range(rng.choice([0, 2]))]
            or_features = OrFeatures(members, len(forms)) if members else None
            n_columns = len(forms) + len(members)
            kept = []
            core = Submodel(TreeEnsemble([], n_columns), -1.0, or_features)
            for column in range(n_columns):
                tried = [*kept, stump(column, 0, rng.choice([-1, -0.5, 0.5, 2]))]
                submodel = Submodel(
                    TreeEnsemble(tried, n_columns), rng.choice([-1.0, 0.0]), or_features
                )
                if non_monotone_features(submodel, forms, threat) is None:
                    kept, core = tried, submodel
            model = DetectorModel("certified", threat, NAMES, forms, core, None)
            seen += check_against_the_oracle(model, document, rng)
    assert min(seen["floor below score"], seen["finite"], seen["unlimited"]) >= 5


def test_a_budget_of_0_gives_a_network_no_radius(table, small_networks):
    for budget, radii in (0, {0}), (1, {0, np.inf}):
        detector = Detector({"add": {"budget": budget}}, model="mlp", epochs=2, free_share=0)
        assert set(detector.fit(table).radius(table)) == radii


def test_score_decreases_too_large_to_add_exactly_are_rounded_up():
    nodes = [0, LEAF, 1, LEAF, 2, LEAF, 3, LEAF, 4, LEAF, LEAF]
    huge = Tree(nodes, [2.0**19 + 2.0**-30] * 5 + [-(2.0**19)])
    core = Submodel(TreeEnsemble([huge], N_FEATURES), 0.0)
    sensitivity = core.sensitivity(FEATURES, Threat.load({"add": {"budget": 1}}))
    assert (sensitivity.on_add > core.model.max_decrease[0]).all()
