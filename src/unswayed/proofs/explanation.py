"""The few features that carry a certificate."""

import numpy as np
from scipy.sparse import csr_matrix

from unswayed.models.scorer import Part, dense
from unswayed.models.trees import Bits


def carrying_features(core: Part, certified: csr_matrix) -> list[list[int]]:
    """For each row, some of its features that are certified alone, and none of which is spare."""
    return [
        np.flatnonzero(row).tolist()
        for rows in core.trees.chunks(certified.shape[0])
        for row in _prune(core, _gather(core, dense(certified[rows])))
    ]


def _gather(core: Part, rows: Bits) -> Bits:
    """Take the strongest feature until the certificate holds, as it does at the whole row."""
    chosen = np.zeros_like(rows)
    short = np.arange(len(rows))
    while len(short):
        scores, changes = core.trees.flips(chosen[short])
        changes[~rows[short] | chosen[short]] = -np.inf
        short, changes = short[scores <= core.cut], changes[scores <= core.cut]
        if len(short):
            chosen[short, changes.argmax(axis=1)] = True
    return chosen


def _prune(core: Part, chosen: Bits) -> Bits:
    loose = np.flatnonzero(chosen.any(axis=1))
    while len(loose):
        scores, changes = core.trees.flips(chosen[loose])
        changes[~chosen[loose]] = -np.inf
        spare = scores + changes.max(axis=1) > core.cut
        loose = loose[spare]
        chosen[loose, changes[spare].argmax(axis=1)] = False
    return chosen
