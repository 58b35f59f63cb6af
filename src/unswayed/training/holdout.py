"""Holding rows out without testing on training data.

Up to half of a real table repeats another row, so rows are split by normal form.
"""

import hashlib
from collections import defaultdict
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_matrix

HELD_OUT_SHARE = 0.25


def hold_out(forms: csr_matrix, y: NDArray[np.int64], seed: int, share: float) -> NDArray[np.bool_]:
    """Which rows to hold out: `share` of each class's distinct forms, whatever the rows' order."""
    rows_of = defaultdict(list)
    for row, (start, end) in enumerate(pairwise(forms.indptr)):
        form = forms.indices[start:end].astype("<i4").tobytes()
        rows_of[hashlib.sha256(b"%d:%b" % (seed, form)).digest()].append(row)
    labels = y.tolist()
    strata = defaultdict(list)
    for _, rows in sorted(rows_of.items()):
        strata[frozenset(labels[row] for row in rows)].append(rows)
    held = np.zeros(len(y), bool)
    for stratum in strata.values():
        count = min(max(round(share * len(stratum)), 1), len(stratum) - 1)
        held[[row for rows in stratum[:count] for row in rows]] = True
    return held
