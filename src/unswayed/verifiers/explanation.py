"""The few features that carry a certificate."""

from collections.abc import Callable

import numpy as np
from scipy.sparse import csr_matrix

from unswayed.models.detector_model import Submodel
from unswayed.models.sensitivity import BudgetSensitivity
from unswayed.util.arrays import BoolArray, to_dense, to_sparse

_CELLS_AT_ONCE = 1 << 20
Holds = Callable[[BoolArray], BoolArray]


def sufficient_features(
    core: Submodel, certified: csr_matrix, leaning: BudgetSensitivity | None = None
) -> list[list[int]]:
    """For each row, some of its features that are certified alone, and none of which is spare."""

    def holds(rows: BoolArray) -> BoolArray:
        return core.floor(to_sparse(rows), leaning) > 0

    step = max(1, _CELLS_AT_ONCE // max(certified.shape[1], 4096))
    return [
        np.flatnonzero(row).tolist()
        for start in range(0, certified.shape[0], step)
        for row in _prune(
            core, holds, _gather(core, holds, to_dense(certified[start : start + step]))
        )
    ]


def _gather(core: Submodel, holds: Holds, rows: BoolArray) -> BoolArray:
    """Take the strongest feature until the certificate holds, as it does at the whole row."""
    chosen = np.zeros_like(rows)
    short = np.arange(len(rows))
    while len(short := short[~holds(chosen[short])]):
        _, changes = core.flips(chosen[short])
        changes[~rows[short] | chosen[short]] = -np.inf
        chosen[short, changes.argmax(axis=1)] = True
    return chosen


def _prune(core: Submodel, holds: Holds, chosen: BoolArray) -> BoolArray:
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
