"""The few features that carry a certificate."""

from collections.abc import Callable

import numpy as np
from scipy.sparse import csr_matrix

from unswayed.models.leaning import Leaning
from unswayed.models.rows import Bits, dense, sparse
from unswayed.models.scorer import Part

_CELLS_AT_ONCE = 1 << 20
Holds = Callable[[Bits], Bits]


def carrying_features(
    core: Part, certified: csr_matrix, leaning: Leaning | None = None
) -> list[list[int]]:
    """For each row, some of its features that are certified alone, and none of which is spare."""

    def holds(rows: Bits) -> Bits:
        return core.floor(sparse(rows), leaning) > 0

    step = max(1, _CELLS_AT_ONCE // max(certified.shape[1], 4096))
    return [
        np.flatnonzero(row).tolist()
        for start in range(0, certified.shape[0], step)
        for row in _prune(core, holds, _gather(core, holds, dense(certified[start : start + step])))
    ]


def _gather(core: Part, holds: Holds, rows: Bits) -> Bits:
    """Take the strongest feature until the certificate holds, as it does at the whole row."""
    chosen = np.zeros_like(rows)
    short = np.arange(len(rows))
    while len(short := short[~holds(chosen[short])]):
        _, changes = core.flips(chosen[short])
        changes[~rows[short] | chosen[short]] = -np.inf
        chosen[short, changes.argmax(axis=1)] = True
    return chosen


def _prune(core: Part, holds: Holds, chosen: Bits) -> Bits:
    """Try each feature, the weakest first, and all again after one has gone."""
    untried = chosen.copy()
    while len(loose := np.flatnonzero(untried.any(axis=1))):
        _, changes = core.flips(chosen[loose])
        weakest = np.where(untried[loose], changes, -np.inf).argmax(axis=1)
        untried[loose, weakest] = chosen[loose, weakest] = False
        spare = holds(chosen[loose])
        chosen[loose[~spare], weakest[~spare]] = True
        untried[loose[spare]] = chosen[loose[spare]]
    return chosen
