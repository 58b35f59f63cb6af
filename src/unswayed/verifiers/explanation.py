"""Explanations for `scan --explain`: a few features that are enough for a certificate.

For a detector on 0/1 features, a sample that has only these features is already certified. For a
detector on values, every sample that shares their values stays flagged under attack, whatever its
other features hold. The set is found greedily, so a smaller one may exist.
"""

from __future__ import annotations

from collections.abc import Callable
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np

from unswayed.models.detector_model import DetectorModel, Submodel
from unswayed.models.sensitivity import BudgetSensitivity
from unswayed.models.tree_ensemble import TreeEnsemble
from unswayed.models.value_floor import ValueFloor
from unswayed.threats import Threat
from unswayed.util.arrays import BoolArray, to_dense, to_sparse
from unswayed.util.binary_rows import BinaryMatrix
from unswayed.util.progress import progress_bar

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix

_MAX_BATCH_SIZE = 256
_MAX_CELLS_PER_BATCH = 1 << 20
# With fewer samples times leaves and features, the search takes less time than loading Numba.
_MIN_CELLS_TO_COMPILE = 200_000

_IsCertified = Callable[[BoolArray], BoolArray]


def sufficient_features(
    core: Submodel, certified: BinaryMatrix, sensitivity: BudgetSensitivity | None = None
) -> list[list[int]]:
    """Return, for each certified sample, the columns of a minimal sufficient set.

    The indices of `certified` must be sorted.
    """
    n_samples, n_features = certified.shape
    trees = core.model
    if (
        isinstance(trees, TreeEnsemble)
        and not core.or_features
        and n_samples * (n_features + len(trees.values)) >= _MIN_CELLS_TO_COMPILE
    ):
        from unswayed.verifiers.tree_explanation import sufficient_entries

        entries = np.flatnonzero(sufficient_entries(trees, core.threshold, sensitivity, certified))
        columns = certified.indices[entries].tolist()
        bounds = pairwise(entries.searchsorted(certified.indptr).tolist())
        return [columns[start:end] for start, end in bounds]

    def is_certified(rows: BoolArray) -> BoolArray:
        return core.floor(to_sparse(rows), sensitivity) > 0

    matrix = certified.tocsr()
    batch_size = max(1, min(_MAX_BATCH_SIZE, _MAX_CELLS_PER_BATCH // max(n_features, 1)))
    explanations = []
    for start in range(0, n_samples, batch_size):
        samples = to_dense(matrix[start : start + batch_size])
        chosen = _add_until_certified(core, is_certified, samples)
        for row in _drop_unneeded(core, is_certified, chosen):
            explanations.append(np.flatnonzero(row).tolist())
    return explanations


def sufficient_values(model: DetectorModel, certified: csr_matrix) -> list[list[int]]:
    """Return, for each certified sample, columns whose values alone keep it flagged under attack.

    We start from all the features that the core reads, and forget them, the weakest first, unless
    that would take the floor down to the threshold. Most can go, so we try several at once: twice
    as many after a success, and half as many after a failure.
    """
    core, values = model.core, model.values
    assert core is not None
    assert values is not None
    assert isinstance(core.model, TreeEnsemble)
    # No attack lowers the score of a monotone core, so its bound need not allow for one.
    threat = Threat() if model.is_monotone else model.threat
    floor = ValueFloor(core.model, model.plain_features, values, core.or_features, threat)

    n_samples, n_plain = certified.shape[0], len(model.plain_features)
    columns = np.array([*range(n_plain), *map(model.encoder.columns.get, values.read_features)])
    feature_of_input = np.concatenate([np.arange(n_plain), n_plain + values.sources])
    is_read = np.zeros(len(columns), bool)
    is_read[feature_of_input[core.used_features(len(feature_of_input))]] = True
    strengths = np.zeros((n_samples, len(columns)))
    for batch in core.model.batches(n_samples):
        _, effects = core.flip_effects(to_dense(values.to_bits(certified[batch])))
        np.add.at(strengths[batch].T, feature_of_input, np.maximum(-effects.T, 0))
    strengths[:, ~is_read] = np.inf
    ranks = strengths.argsort(axis=1, kind="stable").argsort(axis=1)

    is_unknown = np.tile(~is_read, (n_samples, 1))
    n_decided = np.zeros(n_samples, np.intp)
    n_tried = np.ones(n_samples, np.intp)
    with progress_bar("Explaining", "features", n_samples * int(is_read.sum())) as advance:
        while len(pending := np.flatnonzero(n_decided < is_read.sum())):
            starts, counts = n_decided[pending], n_tried[pending]
            offsets = ranks[pending] - starts[:, None]
            trial = is_unknown[pending] | ((offsets >= 0) & (offsets < counts[:, None]))
            holds = floor.lowest_scores(certified[pending], trial) > core.threshold
            is_unknown[pending[holds]] = trial[holds]
            newly_decided = np.where(holds | (counts == 1), counts, 0)
            n_decided[pending] += newly_decided
            advance(int(newly_decided.sum()))
            n_tried[pending] = np.where(holds, 2 * counts, np.maximum(counts // 2, 1))
    return [columns[~row].tolist() for row in is_unknown]


def _add_until_certified(
    core: Submodel, is_certified: _IsCertified, samples: BoolArray
) -> BoolArray:
    """Start from no feature, and add each sample's strongest one until the result is certified.

    This ends, because the whole sample is certified.
    """
    chosen = np.zeros_like(samples)
    pending = np.flatnonzero(~is_certified(chosen))
    while len(pending):
        _, effects = core.flip_effects(chosen[pending])
        effects[~samples[pending] | chosen[pending]] = -np.inf
        chosen[pending, effects.argmax(axis=1)] = True
        pending = pending[~is_certified(chosen[pending])]
    return chosen


def _drop_unneeded(core: Submodel, is_certified: _IsCertified, chosen: BoolArray) -> BoolArray:
    """Try to drop each chosen feature, the weakest first, and start over after each success."""
    untried = chosen.copy()
    while untried.any():
        pending = np.flatnonzero(untried.any(axis=1))
        _, effects = core.flip_effects(chosen[pending])
        weakest = np.where(untried[pending], effects, -np.inf).argmax(axis=1)
        untried[pending, weakest] = False
        chosen[pending, weakest] = False
        was_unneeded = is_certified(chosen[pending])
        chosen[pending[~was_unneeded], weakest[~was_unneeded]] = True
        untried[pending[was_unneeded]] = chosen[pending[was_unneeded]]
    return chosen
