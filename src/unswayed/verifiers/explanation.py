"""Explanations for `scan --explain`: a few features that are enough for a certificate.

For a detector on 0/1 features, a sample that has only these features is already certified. For a
detector on values, every sample that shares their values stays flagged under attack, whatever its
other features hold. The set is found greedily, so a smaller one may exist.
"""

from collections.abc import Callable

import numpy as np
from scipy.sparse import csr_matrix

from unswayed.models.detector_model import DetectorModel, Submodel
from unswayed.models.sensitivity import BudgetSensitivity
from unswayed.util.arrays import BoolArray, FloatArray, IndexArray, to_dense, to_sparse

_MAX_BATCH_SIZE = 256
_MAX_CELLS_PER_BATCH = 1 << 20

_IsCertified = Callable[[BoolArray], BoolArray]


def sufficient_features(
    core: Submodel, certified: csr_matrix, sensitivity: BudgetSensitivity | None = None
) -> list[list[int]]:
    """Return, for each certified sample, the columns of a minimal sufficient set."""

    def is_certified(rows: BoolArray) -> BoolArray:
        return core.floor(to_sparse(rows), sensitivity) > 0

    n_samples, n_features = certified.shape
    batch_size = max(1, min(_MAX_BATCH_SIZE, _MAX_CELLS_PER_BATCH // max(n_features, 1)))
    explanations = []
    for start in range(0, n_samples, batch_size):
        samples = to_dense(certified[start : start + batch_size])
        chosen = _add_until_certified(core, is_certified, samples)
        for row in _drop_unneeded(core, is_certified, chosen):
            explanations.append(np.flatnonzero(row).tolist())
    return explanations


def sufficient_values(model: DetectorModel, certified: csr_matrix) -> list[list[int]]:
    """Return, for each certified sample, columns whose values alone keep it flagged under attack.

    We start from all the features that the core reads, and forget one after another, the weakest
    first, unless that would take the floor down to the threshold.
    """
    core, values, floor = model.core, model.values, model.value_floor
    assert core is not None
    assert values is not None
    assert floor is not None
    n_plain = len(model.plain_features)
    is_used = core.used_features(n_plain + len(values.conditions))
    candidates = np.union1d(
        np.flatnonzero(is_used[:n_plain]), n_plain + values.sources[is_used[n_plain:]]
    )
    columns = np.array([*range(n_plain), *map(model.encoder.columns.get, values.read_features)])
    samples = np.arange(certified.shape[0])
    is_unknown = np.ones((len(samples), len(columns)), bool)
    is_unknown[:, candidates] = False

    def floors_without(features: IndexArray) -> FloatArray:
        """Return the floors if one further feature of each sample were unknown."""
        trial = is_unknown.copy()
        trial[samples, features] = True
        return floor.lowest_scores(certified, trial)

    floors = np.empty((len(candidates), len(samples)))
    for index, feature in enumerate(candidates):
        floors[index] = floors_without(feature)
    for features in candidates[np.argsort(-floors, axis=0, kind="stable")]:
        is_unknown[samples, features] = floors_without(features) > core.threshold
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
