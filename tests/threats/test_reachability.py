"""What a threat allows, against enumeration."""

import random

import pytest
from support.oracle import ROWS, Oracle
from support.random_detectors import every_kind_of_threat
from support.seeds import slow_after

from unswayed import Threat


@every_kind_of_threat
@pytest.mark.parametrize("seed", slow_after(5, range(30)))
def test_allows_is_reachability(seed, draw):
    rng = random.Random(seed)
    document = draw(rng)
    threat, oracle = Threat.load(document), Oracle(document)
    for row in rng.sample(ROWS, 3 if threat.rewrite else 10):
        assert {z for z in ROWS if threat.allows(row, z)} == oracle.reachable(row)
