"""Explanations for `scan --explain`: a minimal set of features that is enough for a certificate.

A sample that has only these features is already certified, and none of them can be left out. The
set is found greedily, so a smaller one may exist. A number or a category in the set keeps its
value, and one that is left out becomes 0.
"""

from collections.abc import Callable
from itertools import pairwise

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
    """Do as `sufficient_features` does for a detector on values.

    We start from the whole sample, and drop its features, the weakest first, until none can go.
    """
    X = certified.copy()
    X.data[~model.used_features[X.indices]] = 0
    X.eliminate_zeros()
    row_of_cell = np.repeat(np.arange(X.shape[0]), np.diff(X.indptr))
    ranks = np.arange(X.nnz) - X.indptr[row_of_cell]
    cells_by_rank = [np.flatnonzero(ranks == rank) for rank in np.unique(ranks)]

    def floors_without(cells: IndexArray) -> FloatArray:
        """Return the floors of the cells' rows, which must differ, if those cells were 0."""
        reduced = X.copy()
        reduced.data[cells] = 0
        _, floors = model.scores_and_floors(reduced[row_of_cell[cells]])
        assert floors is not None
        return floors

    floors = np.empty(X.nnz)
    for cells in cells_by_rank:
        floors[cells] = floors_without(cells)
    weakest_first = np.lexsort((-floors, row_of_cell))
    is_pending = np.ones(X.shape[0], bool)
    while is_pending.any():
        has_shrunk = np.zeros_like(is_pending)
        for positions in cells_by_rank:
            cells = weakest_first[positions]
            cells = cells[is_pending[row_of_cell[cells]] & (X.data[cells] != 0)]
            unneeded = cells[floors_without(cells) > 0]
            X.data[unneeded] = 0
            has_shrunk[row_of_cell[unneeded]] = True
        is_pending = has_shrunk
    X.eliminate_zeros()
    return [X.indices[start:end].tolist() for start, end in pairwise(X.indptr)]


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
