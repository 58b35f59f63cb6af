"""`Threat.allows` agrees with an independent enumeration of what an attacker can reach."""

import random

import pytest
from support.oracle import ROWS, Oracle
from support.random_detectors import every_kind_of_threat
from support.seeds import slow_after

from unswayed import Threat


@every_kind_of_threat
@pytest.mark.parametrize("seed", slow_after(5, range(30)))
def test_a_threat_allows_exactly_the_reachable_samples(seed, draw):
    rng = random.Random(seed)
    document = draw(rng)
    threat = Threat.load(document)
    oracle = Oracle(document)
    for sample in rng.sample(ROWS, 3 if threat.rewrite else 10):
        assert {after for after in ROWS if threat.allows(sample, after)} == oracle.reachable(sample)
