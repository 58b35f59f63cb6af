"""The search of trees on 0/1 features, against enumeration."""

import random
from collections import Counter

import numpy as np
import pytest
from sklearn.ensemble import GradientBoostingClassifier
from support import oracle

from unswayed import audit
from unswayed.auditing.engine import Methods
from unswayed.verifiers import tree_search


@pytest.fixture
def only_the_search(monkeypatch):
    monkeypatch.setattr(tree_search, "MIN_LEAVES", 0)
    methods = Methods(verifiers=[tree_search.TreeSearch()], attacks=[])
    monkeypatch.setattr(Methods, "registered_for", lambda problem_type: methods)


@pytest.mark.usefixtures("only_the_search")
@pytest.mark.parametrize("draw_threat", [oracle.random_threat, oracle.random_mixed_threat])
def test_it_decides_each_sample_as_enumeration_does(draw_threat):
    totals = Counter()
    for seed in range(25):
        rng = random.Random(seed)
        names = rng.sample(oracle.NAMES, 7)
        rows, labels = oracle.random_rows(rng, names, 150)

        def matrix(rows, names=names):
            return np.array([[name in row for name in names] for row in rows], float)

        model = GradientBoostingClassifier(n_estimators=8, learning_rate=0.5, random_state=0)
        model.fit(matrix(rows), labels)
        threat = draw_threat(rng)
        report = audit(model, rows[:12], [1] * 12, threat, feature_names=names)
        reachable = oracle.Oracle(threat, frozenset(names)).reachable
        for row, result in zip(rows[:12], report.rows, strict=True):
            if result.status == "proved":
                assert model.predict(matrix(reachable(row))).all(), (threat, row)
        totals += report.counts
    assert min(totals["proved"], totals["evaded"]) > 30
    assert not totals["unknown"]
