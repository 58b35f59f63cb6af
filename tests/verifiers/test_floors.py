"""Tests of certified lower bounds (floors) and of normalisation, against enumeration."""

import random

import pytest
from support.oracle import NAMES, ROWS, Oracle, random_threat
from support.random_detectors import every_kind_of_threat, fit
from support.seeds import slow_after

pytestmark = pytest.mark.usefixtures("few_trees")


@every_kind_of_threat
@pytest.mark.parametrize("seed", slow_after(8, range(40)))
def test_no_reachable_sample_scores_under_a_floor(seed, draw, small_networks):
    rng = random.Random(seed)
    threat, options = draw(rng), {"model": "mlp", "epochs": 3} if seed % 8 == 7 else {}
    detector, oracle = fit(rng, threat, **options), Oracle(threat)
    score = dict(zip(ROWS, detector.decision_function(ROWS), strict=True))
    for row, floor in zip(ROWS, detector.floor(ROWS), strict=True):
        assert min(score[z] for z in oracle.reachable(row)) >= floor


@pytest.mark.parametrize("method", ["certified", "normalized"])
@pytest.mark.parametrize("seed", slow_after(4, range(15)))
def test_swaps_never_change_a_score(seed, method):
    rng = random.Random(seed)
    threat = random_threat(rng)
    detector = fit(rng, threat, method, names=rng.sample(NAMES, 6))
    swaps = Oracle({key: threat[key] for key in threat.keys() & {"naming", "swap"}})
    score = dict(zip(ROWS, detector.decision_function(ROWS), strict=True))
    for row in ROWS:
        assert {score[z] for z in swaps.reachable(row)} == {score[row]}
