"""Tests of audits under an explicit relation, which is given as a function or as pairs."""

import random
from itertools import compress, product

import numpy as np
import pytest

from unswayed import UnswayedError, UnswayedWarning, audit
from unswayed.theory import RelationGraph

ALL_ROWS = list(product((0, 1), repeat=4))


@pytest.mark.parametrize("form", ["pairs", "function", "named pairs", "named function"])
@pytest.mark.parametrize("seed", range(6))
def test_every_status_under_an_explicit_relation_equals_enumeration(form, seed):
    rng = random.Random(seed)
    pairs = [tuple(rng.sample(ALL_ROWS, 2)) for _ in range(18)]
    graph, weights = RelationGraph(pairs, ALL_ROWS), np.array([rng.gauss(0.5, 1) for _ in "abcd"])

    def names(row):
        return frozenset(compress("abcd", row))

    named = [(names(x), names(z)) for x, z in pairs]
    given = named if "named" in form else pairs
    relation = given if "pairs" in form else lambda row: (z for x, z in given if x == row)
    X = list(map(names, ALL_ROWS)) if "named" in form else np.array(ALL_ROWS)
    report = audit(lambda X: X @ weights, X, [1] * 16, relation, feature_names="abcd")
    for row, result in zip(ALL_ROWS, report.rows, strict=True):
        is_robust = min(weights @ z for z in graph.reachable(row)) > 0
        truth = "missed" if weights @ row <= 0 else "proved" if is_robust else "evaded"
        assert result.status == truth
        current = names(row)
        for step in result.witness.steps if result.witness else ():
            before, current = current, current.difference(step.remove).union(step.add)
            assert (before, current) in named
        assert truth != "evaded" or weights @ [name in current for name in "abcd"] <= 0


def flag_everything(X):
    return np.ones(len(X))


def test_an_endless_relation_is_unknown(monkeypatch):
    def grow_forever(row):
        yield row | {str(len(row))}

    def repeat_forever(row):
        while True:
            yield row

    monkeypatch.setattr("unswayed.perturbations.explicit.MAX_NODES", 50)
    for relation, cause in (grow_forever, "too many to try"), (repeat_forever, "time limit"):
        report = audit(
            flag_everything, [{"a"}], [1], relation, feature_names="a", row_time_limit=0.3
        )
        assert report.rows[0].status == "unknown"
        assert cause in report.notes[-1]


def test_pairs_that_are_not_rows_give_an_error_or_a_warning():
    with pytest.raises(UnswayedError, match="not a row"):
        audit(flag_everything, [{"a"}], [1], [("a", "b")], feature_names="a")
    with pytest.warns(UnswayedWarning, match="two whole rows"):
        audit(flag_everything, [{"a", "c"}], [1], [({"a"}, {"b"})], feature_names="ac")
