"""Choosing the float type in which a black box gets its input, when the data is a Table.

A scaler rounds differently in float32 and float64, and the trees behind it may split exactly on its
outputs, so the type can decide verdicts. A Table has no type, so a proof must hold for both.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import DTypeLike, NDArray
from scipy.sparse import csr_matrix, vstack

from unswayed.adapters.fidelity import make_probes
from unswayed.errors import warn
from unswayed.models.target import TargetModel

# Scores that differ by less than this share of the score scale need no warning.
_TOLERANCE = 1e-4


def targets_in_each_precision(
    build: Callable[[DTypeLike], list[TargetModel]], X: csr_matrix, labels: NDArray[np.int64]
) -> tuple[list[TargetModel], tuple[str, ...]]:
    """Return the targets that `build` makes for each float type that matters, and any note.

    The likeliest target comes first, both in the result and in each list from `build`.
    """
    in_float32 = build(np.float32)
    is_black_box = in_float32[0].is_verifiable and not in_float32[0].submodels
    if not is_black_box:
        return in_float32, ()
    samples = vstack([make_probes(X), X], format="csr")
    try:
        in_float64 = build(np.float64)
        float64_scores = in_float64[0].score(samples)
    except Exception:  # a model may object in any way to a type that its user does not give it
        return in_float32, ()
    float32_scores = in_float32[0].score(samples)
    difference = np.abs(float32_scores - float64_scores).max()
    if difference == 0:
        return in_float32, ()
    if difference <= _TOLERANCE * (1 + np.abs(float32_scores).max()):
        return [*in_float32, *in_float64], ()

    def count_errors(target: TargetModel) -> int:
        return int(np.sum((target.predict(X) != labels)[labels >= 0]))

    # float64 is the usual type. Only labels of both classes can speak for float32.
    has_both_classes = {0, 1} <= set(labels.tolist())
    if has_both_classes and count_errors(in_float32[0]) < count_errors(in_float64[0]):
        likeliest = "float32"
        targets = [*in_float32, *in_float64]
    else:
        likeliest = "float64"
        targets = [*in_float64, *in_float32]
    note = (
        "The model scores samples differently in float32 and float64. The rates and witnesses are "
        f"for {likeliest}, and a sample is proved only if the proof holds for both. To settle it, "
        "audit the model from Python on an array of the type that you use."
    )
    warn(note)
    return targets, (note,)
