"""Checking the `malicious`, `floor` and `certified` outputs of a graph from `unswayed export`.

The audit proves things about a graph's score. Its users also act on these outputs, which a tool
that rewrote the graph could have broken without touching the score.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_matrix

from unswayed.models.detector_model import Submodel
from unswayed.threats import Threat
from unswayed.util.arrays import FloatArray
from unswayed.verifiers.monotone import non_monotone_features

# Relative to the score scale.
_TOLERANCE = 1e-5


def find_wrong_output(
    outputs: Mapping[str, NDArray[Any]],
    submodels: Sequence[Submodel] | None,
    features: list[str],
    threat: Threat,
    X: csr_matrix,
) -> str | None:
    """Return a clause that says which output is wrong, or None if none is.

    `outputs` holds each output's values on X. `submodels` are the converted score. Without them,
    all that can be checked of a lower bound is that it does not exceed the score.
    """
    values = {name: output.astype(float) for name, output in outputs.items()}
    for flag, number in ("malicious", "score"), ("certified", "floor"):
        if {flag, number} <= values.keys() and np.any(values[flag] != (values[number] > 0)):
            return f"the graph's output `{flag}` does not say whether its `{number}` is above 0"
    bounds = values["score"] if submodels is None else _lower_bounds(submodels, features, threat, X)
    limit = bounds + _TOLERANCE * (1 + np.abs(values["score"]).max())
    if "floor" in values and not np.all(values["floor"] <= limit):
        return "the graph's output `floor` is higher than its trees or network can guarantee"
    if "certified" in values and np.any((values["certified"] > 0) & (limit <= 0)):
        return "the graph's output `certified` is true for samples that have no certificate"
    return None


def _lower_bounds(
    submodels: Sequence[Submodel], features: list[str], threat: Threat, X: csr_matrix
) -> FloatArray:
    """Compute the certified lower bounds anew, from each submodel whose certificate holds."""
    bounds = [np.full(X.shape[0], -np.inf)]
    for submodel in submodels:
        if non_monotone_features(submodel, features, threat) is None:
            bounds.append(submodel.floor(X, submodel.sensitivity(features, threat)))
    best: FloatArray = np.max(bounds, axis=0)
    return best
