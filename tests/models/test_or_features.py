"""Tests that OR-features change only in the directions that a certificate assumes."""

import random
from itertools import combinations

import numpy as np
import pytest
from support.rewrites import ROWS, mixed_threat, reachable
from support.zoo import NAMES, SPACE

from unswayed import Threat
from unswayed.perturbations.directions import AllowedDirections
from unswayed.threats.or_features import monotone_or_features


@pytest.mark.parametrize("seed", range(30))
def test_no_allowed_change_flips_an_or_feature_in_a_forbidden_direction(seed):
    rng = random.Random(seed)
    document = mixed_threat(rng)
    threat = Threat.load(document)
    forms = sorted(set(map(threat.normal_form, NAMES)))
    chosen = [
        [forms.index(group) for group in members] for members in monotone_or_features(threat, forms)
    ]
    or_features = [*chosen, *combinations(range(len(forms)), 2)]
    directions = AllowedDirections.from_normal_forms(threat, forms, or_features)
    can_increase = np.array(directions.can_increase[len(forms) :])
    can_decrease = np.array(directions.can_decrease[len(forms) :])
    assert not (can_increase & can_decrease)[: len(chosen)].any()
    membership = [
        [forms.index(threat.normal_form(n)) in members for members in or_features] for n in NAMES
    ]
    is_set = SPACE @ np.array(membership) > 0
    for start in rng.sample(range(len(ROWS)), 25):
        reached = is_set[list(reachable(ROWS[start], document))]
        assert not (reached & ~is_set[start] & ~can_increase).any()
        assert not (~reached & is_set[start] & ~can_decrease).any()
