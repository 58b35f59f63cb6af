"""No reachable row moves a union of features against its way."""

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
def test_no_reachable_row_moves_a_union_against_its_way(seed):
    rng = random.Random(seed)
    document = mixed_threat(rng)
    threat = Threat.load(document)
    forms = sorted(set(map(threat.normal_form, NAMES)))
    chosen = [
        [forms.index(group) for group in union] for union in monotone_or_features(threat, forms)
    ]
    unions = [*chosen, *combinations(range(len(forms)), 2)]
    freedom = AllowedDirections.from_normal_forms(threat, forms, unions)
    rises, falls = (
        np.array(way[len(forms) :]) for way in (freedom.can_increase, freedom.can_decrease)
    )
    assert not (rises & falls)[: len(chosen)].any()
    members = [[forms.index(threat.normal_form(n)) in union for union in unions] for n in NAMES]
    is_set = SPACE @ np.array(members) > 0
    for start in rng.sample(range(len(ROWS)), 25):
        ends = is_set[list(reachable(ROWS[start], document))]
        assert not (ends & ~is_set[start] & ~rises).any()
        assert not (~ends & is_set[start] & ~falls).any()
