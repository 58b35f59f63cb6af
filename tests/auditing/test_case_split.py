"""Tests of the case split that audits a threat with rewrites, against enumeration.

test_soundness.py covers rewrites together with naming rules.
"""

import random
from collections import Counter
from functools import partialmethod

import numpy as np
import pytest
from support.rewrites import NUMBERS, ROWS, mixed_threat, reachable
from support.seeds import noting_seed, slow_after
from support.zoo import NAMES, SPACE, zoo_model

from unswayed import Threat, UnswayedError, audit
from unswayed.threats.rewriting import Rewriter


def outcomes(kind, seeds):
    """Audit flagged samples, check each witness, and yield each status with the true one."""
    case = zoo_model(kind)
    for seed in seeds:
        with noting_seed(seed):
            rng = random.Random(f"{kind} {seed}")
            threat, starts = mixed_threat(rng), rng.sample(np.flatnonzero(case.flags).tolist(), 20)
            rows, labels = case.form(SPACE[starts]), np.ones(len(starts), int)
            report = audit(case.model, rows, labels, threat, feature_names=NAMES, **case.options)
            for start, result in zip(starts, report.rows, strict=True):
                evading = {end for end in reachable(ROWS[start], threat) if not case.flags[end]}
                if witness := result.witness:
                    after = Threat.load(threat).replay(ROWS[start], witness.steps)
                    assert after == witness.applied_to(ROWS[start])
                    assert NUMBERS[frozenset(after)] in evading
                yield result.status, "evaded" if evading else "proved"


@pytest.mark.parametrize("kind", slow_after(1, ["logistic", "lightgbm", "forest", "one logit"]))
@pytest.mark.parametrize("enumerates", [True, False])
def test_every_status_equals_enumeration(kind, enumerates, monkeypatch):
    if not enumerates:
        monkeypatch.setattr("unswayed.verifiers.enumeration.reachable_rows", lambda *_: None)
    assert set(outcomes(kind, range(8))) == {("evaded", "evaded"), ("proved", "proved")}


@pytest.mark.slow
def test_past_the_branch_limit_samples_are_attacked_and_no_proof_is_false(monkeypatch):
    monkeypatch.setattr(Rewriter, "states", partialmethod(Rewriter.states, max_states=1))
    pairs = Counter(outcomes("lightgbm", range(25)))
    assert pairs["proved", "evaded"] == 0
    assert min(pairs["unknown", "proved"], pairs["proved", "proved"]) > 0
    assert pairs["evaded", "evaded"] > 9 * pairs["unknown", "evaded"]


def test_too_many_rewrites_give_unknown_and_say_so():
    """Each of 12 features can be rewritten to an equally suspicious one, giving 4,096 samples."""
    old, new = ([f"{prefix}{i}" for i in range(12)] for prefix in "ab")
    threat = {"rewrite": [{"from": [a], "to": [b]} for a, b in zip(old, new, strict=True)]}
    row = np.repeat([[1, 0]], 12, axis=1)
    report = audit(lambda X: X.sum(axis=1) - 11.5, row, [1], threat, feature_names=old + new)
    assert report.rows[0].status == "unknown"
    assert any("over 1,024 others" in note for note in report.notes)
    with pytest.raises(UnswayedError, match="too many to try"):
        Threat.load(threat).allows(old, ["c"])
