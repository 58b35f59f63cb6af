"""Detectors that are fitted on random samples, for tests that compare them with the oracle."""

import pytest

from support.oracle import NAMES, random_mixed_threat, random_rows, random_threat
from unswayed import Detector


def fit(rng, threat, method="certified", names=NAMES, **options):
    """Fit a detector on random rows, which also set its thresholds. It may have a free part."""
    rows, labels = random_rows(rng, names)
    detector = Detector(threat, method=method, fpr=0.3, free_share=rng.choice([0, 0.4]), **options)
    return detector.fit(rows, labels, validation=(rows, labels))


# Gives a test the argument `draw`, a function that makes a random threat.
every_kind_of_threat = pytest.mark.parametrize("draw", [random_threat, random_mixed_threat])
