"""Samples on which to test a model and its conversion, near the data and far from it."""

import numpy as np
from scipy.sparse import csr_matrix

from unswayed.models.encoder import FeatureEncoder
from unswayed.models.values.model import ValueModel
from unswayed.models.values.trees import NumericTrees
from unswayed.util.arrays import to_dense, to_sparse

N_PROBES = 64
_N_BOUNDARY_PROBES = 256
# The share of a probe's features that is changed grows geometrically over this range.
_CHANGE_RATE_RANGE = 0.002, 0.5
# A model may refuse a larger number, which a scaler can take beyond the range of float32.
_MAX_PROBED_NUMBER = 1e20


def make_probes(X: csr_matrix, encoder: FeatureEncoder) -> csr_matrix:
    """Return samples from X with more and more features changed.

    A 0/1 feature is flipped, and the first and the last probe have none and all of those. Any other
    feature takes its value from another sample, since a model may refuse a value of our choice.
    """
    rng = np.random.default_rng(0)
    starts = X[rng.integers(X.shape[0], size=N_PROBES)]
    probes = to_dense(starts)
    is_changed = rng.random(probes.shape) < np.geomspace(*_CHANGE_RATE_RANGE, N_PROBES)[:, None]
    probes ^= is_changed
    probes[0] = False
    probes[-1] = True
    if not encoder.domains:
        return to_sparse(probes)
    columns = [encoder.columns[name] for name in encoder.domains]
    others = X[rng.integers(X.shape[0], size=N_PROBES)][:, columns].toarray()
    cells = probes.astype(np.float64)
    cells[:, columns] = np.where(is_changed[:, columns], others, starts[:, columns].toarray())
    return csr_matrix(cells)


def boundary_probes(X: csr_matrix, encoder: FeatureEncoder, model: ValueModel) -> csr_matrix:
    """Return samples from X whose numbers lie exactly on either side of the trees' boundaries."""
    rng = np.random.default_rng(0)
    is_numeric = np.zeros(X.shape[1] + 1, bool)  # The last entry stands for `NO_SOURCE`.
    is_integer = np.zeros(X.shape[1], bool)
    for name, domain in encoder.domains.items():
        is_integer[encoder.columns[name]] = domain.integer
        is_numeric[encoder.columns[name]] = domain.kind == "numeric"
    cells = None
    for member in model.members:
        trees = member.predictor
        if not isinstance(trees, NumericTrees):
            continue
        columns = member.preprocessor.single_sources()[trees.boundary_features]
        is_usable = is_numeric[columns] & member.preprocessor.is_monotone[trees.boundary_features]
        usable = np.flatnonzero(is_usable & (np.abs(trees.boundaries) < _MAX_PROBED_NUMBER))
        if not len(usable):
            continue
        if cells is None:
            cells = X[rng.integers(X.shape[0], size=_N_BOUNDARY_PROBES)].toarray().astype(float)
        n_draws = len(np.unique(columns[usable]))
        chosen = rng.choice(usable, (_N_BOUNDARY_PROBES, n_draws))
        values = trees.boundaries[chosen]
        values = np.where(rng.random(values.shape) < 0.5, values, np.nextafter(values, -np.inf))
        values = np.where(is_integer[columns[chosen]], values.round(), values)
        np.put_along_axis(cells, columns[chosen], values, axis=1)
    return X[:0] if cells is None else csr_matrix(cells)
