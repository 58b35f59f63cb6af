"""The few features that carry a certificate."""

import numpy as np
from scipy.sparse import csr_matrix

from unswayed.models.rows import Bits, dense, sparse
from unswayed.models.scorer import Part

_CELLS_AT_ONCE = 1 << 20


def carrying_features(core: Part, certified: csr_matrix) -> list[list[int]]:
    """For each row, some of its features that are certified alone, and none of which is spare."""
    step = max(1, _CELLS_AT_ONCE // max(certified.shape[1], 4096))
    return [
        np.flatnonzero(row).tolist()
        for start in range(0, certified.shape[0], step)
        for row in _prune(core, _gather(core, dense(certified[start : start + step])))
    ]


def _gather(core: Part, rows: Bits) -> Bits:
    """Take the strongest feature until the certificate holds, as it does at the whole row."""
    chosen = np.zeros_like(rows)
    short = np.arange(len(rows))
    while len(short := short[core.margin(sparse(chosen[short])) <= 0]):
        _, changes = core.flips(chosen[short])
        changes[~rows[short] | chosen[short]] = -np.inf
        chosen[short, changes.argmax(axis=1)] = True
    return chosen


def _prune(core: Part, chosen: Bits) -> Bits:
    """Try each feature, the weakest first, and all again after one has gone."""
    untried = chosen.copy()
    while len(loose := np.flatnonzero(untried.any(axis=1))):
        _, changes = core.flips(chosen[loose])
        weakest = np.where(untried[loose], changes, -np.inf).argmax(axis=1)
        untried[loose, weakest] = chosen[loose, weakest] = False
        spare = core.margin(sparse(chosen[loose])) > 0
        chosen[loose[~spare], weakest[~spare]] = True
        untried[loose[spare]] = chosen[loose[spare]]
    return chosen
