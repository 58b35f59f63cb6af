"""Tests of a network's certificate and of its monotonicity check, against enumeration."""

import random
from itertools import product

import numpy as np
import pytest
from support.oracle import NAMES, ROWS, Oracle, random_rows, random_threat
from support.seeds import slow_after

from unswayed import Detector
from unswayed.models.relu_network import ReLUNetwork
from unswayed.perturbations.directions import AllowedDirections
from unswayed.util.arrays import to_sparse
from unswayed.verifiers.monotone import non_monotone_network_inputs

pytestmark = pytest.mark.usefixtures("small_networks")


def fit(rng, threat, method, names=NAMES, **settings):
    rows, labels = random_rows(rng, names, 128)
    detector = Detector(threat, method=method, model="mlp", epochs=2, fpr=0.3, **settings)
    return detector.fit(rows, labels, validation=(rows, labels))


@pytest.mark.parametrize("seed", slow_after(5, range(25)))
def test_no_reachable_sample_scores_under_a_network_floor(seed):
    rng = random.Random(seed)
    threat = random_threat(rng)
    detector, oracle = fit(rng, threat, "certified", free_share=seed % 2 / 2), Oracle(threat)
    score = dict(zip(ROWS, detector.decision_function(ROWS), strict=True))
    for row, floor in zip(ROWS, detector.floor(ROWS), strict=True):
        assert min(score[z] for z in oracle.reachable(row)) >= floor


@pytest.mark.slow
def test_the_sign_check_accepts_no_input_whose_change_can_lower_the_score():
    rng, n_accepted = np.random.default_rng(0), 0
    all_rows = np.array(list(product([False, True], repeat=4)))
    for index in range(400):
        shapes = (4, 3), (3, 2), (2, 1)
        network = ReLUNetwork(
            [(rng.normal(size=s) * (rng.random(s) < 0.6), rng.normal(size=s[1])) for s in shapes]
        )
        non_monotone = [
            non_monotone_network_inputs(network, AllowedDirections([up] * 4, [not up] * 4))
            for up in (1, 0)
        ]
        for j, is_addition in product(range(4), (True, False)):
            before = all_rows[all_rows[:, j] != is_addition]
            change = network.score(to_sparse(before ^ (np.arange(4) == j))) - network.score(
                to_sparse(before)
            )
            if j not in non_monotone[not is_addition]:
                assert change.min() >= 0, f"network {index} of seed 0"
                n_accepted += change.any()
    assert n_accepted > 100


@pytest.mark.parametrize("method", ["unified", "normalized"])
@pytest.mark.parametrize("seed", slow_after(2, range(8)))
def test_no_swap_changes_the_score_of_a_normalised_network(seed, method):
    rng = random.Random(seed)
    threat = random_threat(rng) | {"naming": "windows-api", "swap": [NAMES[3:5]]}
    detector = fit(rng, threat, method, rng.sample(NAMES, 6))
    swaps = Oracle({key: threat[key] for key in ("naming", "swap")})
    score = {row: detector.decision_function([row])[0] for row in ROWS}
    assert list(score.values()) == detector.decision_function(ROWS).tolist()
    assert len(set(score.values())) > 4
    for row in ROWS:
        assert {score[z] for z in swaps.reachable(row)} == {score[row]}
