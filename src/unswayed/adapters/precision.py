"""Choosing the float type in which a model gets its input, when the data is a Table of 0 and 1.

A scaler rounds differently in float32 and float64, and the trees behind it may split exactly on its
outputs, so the type can decide verdicts. A Table has no type, so a proof must hold for both.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import DTypeLike, NDArray
from scipy.sparse import csr_matrix, vstack

from unswayed.errors import warn
from unswayed.models.target import TargetModel
from unswayed.models.tree_ensemble import TreeEnsemble

# Scores that differ by less than this share of the score scale need no warning.
_TOLERANCE = 1e-4


def targets_in_each_precision(
    build: Callable[[DTypeLike], list[TargetModel]],
    X: csr_matrix,
    probes: csr_matrix,
    labels: NDArray[np.int64],
    has_several_parts: bool,
) -> tuple[list[TargetModel], tuple[str, ...]]:
    """Return the targets that `build` makes for each float type that matters, and any note.

    The likeliest target comes first, both in the result and in each list from `build`. The type can
    matter to a black box, and to trees if `has_several_parts` says that another step may precede.
    """
    in_float32 = build(np.float32)
    submodels = in_float32[0].submodels
    has_trees = any(isinstance(submodel.model, TreeEnsemble) for submodel in submodels)
    may_matter = not submodels or (has_trees and has_several_parts)
    if not (in_float32[0].is_verifiable and may_matter):
        return in_float32, ()
    samples = vstack([probes, X], format="csr")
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
