"""Audits under a relation that is given as a function or as pairs."""

import random
from itertools import compress, product

import numpy as np
import pytest

from unswayed import UnswayedError, UnswayedWarning, audit
from unswayed.theory import RelationGraph

BITS = list(product((0, 1), repeat=4))


@pytest.mark.parametrize("form", ["pairs", "function", "named pairs", "named function"])
@pytest.mark.parametrize("seed", range(6))
def test_every_status_under_an_explicit_relation_equals_enumeration(form, seed):
    rng = random.Random(seed)
    pairs = [tuple(rng.sample(BITS, 2)) for _ in range(18)]
    graph, weights = RelationGraph(pairs, BITS), np.array([rng.gauss(0.5, 1) for _ in "abcd"])

    def names(row):
        return frozenset(compress("abcd", row))

    named = [(names(x), names(z)) for x, z in pairs]
    given = named if "named" in form else pairs
    relation = given if "pairs" in form else lambda row: (z for x, z in given if x == row)
    X = list(map(names, BITS)) if "named" in form else np.array(BITS)
    report = audit(lambda X: X @ weights, X, [1] * 16, relation, feature_names="abcd")
    for row, result in zip(BITS, report.rows, strict=True):
        holds = min(weights @ z for z in graph.reachable(row)) > 0
        truth = "missed" if weights @ row <= 0 else "proved" if holds else "evaded"
        assert result.status == truth
        now = names(row)
        for step in result.witness.steps if result.witness else ():
            before, now = now, now.difference(step.remove).union(step.add)
            assert (before, now) in named
        assert truth != "evaded" or weights @ [name in now for name in "abcd"] <= 0


def always(X):
    return np.ones(len(X))


def test_an_endless_relation_is_unknown(monkeypatch):
    def grow(row):
        yield row | {str(len(row))}

    def stutter(row):
        while True:
            yield row

    monkeypatch.setattr("unswayed.perturbations.explicit.MAX_NODES", 50)
    for relation, cause in (grow, "too many to try"), (stutter, "time limit"):
        report = audit(always, [{"a"}], [1], relation, feature_names="a", row_time_limit=0.3)
        assert report.rows[0].status == "unknown"
        assert cause in report.notes[-1]


def test_pairs_that_are_not_rows_do_not_pass_for_a_proof():
    with pytest.raises(UnswayedError, match="not a row"):
        audit(always, [{"a"}], [1], [("a", "b")], feature_names="a")
    with pytest.warns(UnswayedWarning, match="two whole rows"):
        audit(always, [{"a", "c"}], [1], [({"a"}, {"b"})], feature_names="ac")
