"""The float type of the rows that a black box is given, where the audited rows are a table.

A scaler rounds differently in float32 and float64, and the trees behind it may split exactly on its
outputs, so the type can decide verdicts. A table has no type, so a proof must hold for both.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import DTypeLike, NDArray
from scipy.sparse import csr_matrix, vstack

from unswayed.adapters.fidelity import probe_rows
from unswayed.errors import warn
from unswayed.models.target import TargetModel

_TOLERANCE = 1e-4


def in_each_precision(
    build: Callable[[DTypeLike], list[TargetModel]], rows: csr_matrix, labels: NDArray[np.int64]
) -> tuple[list[TargetModel], tuple[str, ...]]:
    """Return the subjects that `build` makes for each type that matters, and any note.

    The likeliest subject comes first.
    """
    narrow = build(np.float32)
    if narrow[0].submodels or not narrow[0].is_verifiable:
        return narrow, ()
    tested = vstack([probe_rows(rows), rows], format="csr")
    try:
        wide = build(np.float64)
        other_scores = wide[0].score(tested)
    except Exception:  # a model may object in any way to a type that its user does not give it
        return narrow, ()
    scores = narrow[0].score(tested)
    gap = np.abs(scores - other_scores).max()
    if gap <= _TOLERANCE * (1 + np.abs(scores).max()):
        return [*narrow, *wide] if gap else narrow, ()

    def errors(subject: TargetModel) -> int:
        return int(np.sum((subject.predict(rows) != labels)[labels >= 0]))

    # float64 is the usual type. Labels of both classes can speak for the other.
    is_narrow = {0, 1} <= set(labels.tolist()) and errors(narrow[0]) < errors(wide[0])
    note = (
        "The model scores rows differently in float32 and float64. The rates and witnesses are for "
        f"{'float32' if is_narrow else 'float64'}, and a row is proved only if that holds for "
        "both. To settle it, audit the model from Python on an array of the type that you use."
    )
    warn(note)
    return [*narrow, *wide] if is_narrow else [*wide, *narrow], (note,)
