"""Audits of the models in `zoo.py`, checked against enumeration."""

import numpy as np

from support.zoo import NAMES, SPACE, SWAPS, reachable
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


def _index_in_space(names):
    """Return the index in SPACE of the sample that has exactly these features."""
    return sum(1 << NAMES.index(name) for name in names)


def outcomes(case, threats=THREATS, starts=ROWS):
    """Audit a zoo model, and yield each flagged sample's result with its true status.

    Also check that each witness is allowed, evades and is minimal, and that each proof holds.
    """
    for threat in threats:
        rows = case.form(SPACE[starts])
        labels = np.ones(len(starts), int)
        report = audit(case.model, rows, labels, threat, feature_names=NAMES, **case.options)
        for row, result in zip(starts, report.rows, strict=True):
            assert (result.status == "missed") == (not case.flags[row])
            evades = reachable(row, threat) & ~case.flags
            if witness := result.witness:
                assert (
                    _index_in_space(witness.add) & row
                    == _index_in_space(witness.remove) & ~row
                    == 0
                )
                after = row ^ _index_in_space(witness.add + witness.remove)
                assert evades[after]
                assert not any(
                    evades[after ^ _index_in_space(n)] for n in witness.add + witness.remove
                )
            if result.status == "proved":
                assert not evades.any()
            if case.flags[row]:
                yield result, "evaded" if evades.any() else "proved"
