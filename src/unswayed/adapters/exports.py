"""The check of the `floor` and `certified` outputs of a graph that `export` wrote.

The audit proves things about a graph's score. Its users also act on these two outputs, which a tool
that rewrote the graph could have broken without touching the score.
"""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_matrix

from unswayed.models.detector_model import Submodel
from unswayed.threats import Threat
from unswayed.verifiers.monotone import non_monotone_features

_TOLERANCE = 1e-5
Outputs = Mapping[str, Callable[[csr_matrix], NDArray[np.generic]]]


def broken_output(
    outputs: Outputs,
    parts: Sequence[Submodel] | None,
    features: list[str],
    threat: Threat,
    rows: csr_matrix,
) -> str | None:
    """Say which output is wrong on `rows`, if one is. `parts` are our reading of the score."""
    values = {name: ask(rows)[:, 0].astype(float) for name, ask in outputs.items()}
    for flag, number in ("malicious", "score"), ("certified", "floor"):
        if {flag, number} <= values.keys() and np.any(values[flag] != (values[number] > 0)):
            return f"the graph's output `{flag}` does not say whether its `{number}` is above 0"
    # Work the floors out anew, from each part of the score whose certificate holds.
    supported = values["score"]
    if parts is not None:
        certified = (
            part for part in parts if non_monotone_features(part, features, threat) is None
        )
        floors = [part.floor(rows, part.sensitivity(features, threat)) for part in certified]
        supported = np.max([np.full(rows.shape[0], -np.inf), *floors], axis=0)
    limit = supported + _TOLERANCE * (1 + np.abs(values["score"]).max())
    if "floor" in values and not np.all(values["floor"] <= limit):
        return "the graph's output `floor` is higher than its score's trees or network support"
    if "certified" in values and np.any((values["certified"] > 0) & (limit <= 0)):
        return "the graph's output `certified` is true for rows that have no certificate"
    return None
