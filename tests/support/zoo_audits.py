"""Audits of the models in `zoo.py`, checked against enumeration."""

import numpy as np

from support.zoo import (
    NAMES,
    SPACE,
    SWAPS,
    reachable,
)
from unswayed import audit

THREATS = [
    {"add": {"budget": 1}},
    {"add": {"budget": 2}},
    {"add": {}},
    {"remove": {"budget": 2}},
    {"add": {"features": list("afgh")}, "remove": {"features": list("bfj")}},
    {"swap": SWAPS},
    {"swap": SWAPS, "add": {"budget": 1}, "remove": {"budget": 1, "features": list("ajh")}},
    {"swap": SWAPS, "add": {"features": list("cgi")}},
]
ROWS = np.random.default_rng(0).choice(len(SPACE), 40, replace=False)


def number(names):
    return sum(1 << NAMES.index(name) for name in names)


def outcomes(case, threats=THREATS, starts=ROWS):
    """Each flagged row's result beside the truth. Witnesses and proofs are checked on the way."""
    for threat in threats:
        rows, labels = case.form(SPACE[starts]), np.ones(len(starts), int)
        report = audit(case.model, rows, labels, threat, feature_names=NAMES, **case.options)
        for row, result in zip(starts, report.rows, strict=True):
            assert (result.status == "missed") == (not case.flags[row])
            passes = reachable(row, threat) & ~case.flags
            if witness := result.witness:
                assert number(witness.add) & row == number(witness.remove) & ~row == 0
                after = row ^ number(witness.add + witness.remove)
                assert passes[after]
                assert not any(passes[after ^ number(n)] for n in witness.add + witness.remove)
            if result.status == "proved":
                assert not passes.any()
            if case.flags[row]:
                yield result, "evaded" if passes.any() else "proved"
