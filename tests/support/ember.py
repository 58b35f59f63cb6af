"""Synthetic rows for a LightGBM model for which no real ones are at hand."""

import numpy as np

from unswayed.adapters.libraries.lightgbm.dump import LightGBMDump


def synthetic_rows(booster, n_rows, seed=0):
    """Draw each number from either side of a threshold, and each category from the known ones."""
    rng = np.random.default_rng(seed)
    dump = LightGBMDump(booster)
    trees = dump.to_trees(sign=1, is_sparse=False)
    X = np.zeros((n_rows, booster.num_feature()))
    is_ordinary = np.abs(trees.boundaries) < 1e30
    for column in np.unique(trees.boundary_features[is_ordinary]):
        drawn = rng.choice(
            trees.boundaries[is_ordinary & (trees.boundary_features == column)], n_rows
        )
        values = np.where(rng.random(n_rows) < 0.5, drawn, np.nextafter(drawn, -np.inf))
        # A split just above 0 tells an absent feature from a present one.
        X[:, column] = np.where(np.abs(values) < 1e-30, rng.random(n_rows) < 0.5, values)
    for column, codes in dump.category_codes().items():
        X[:, column] = rng.choice(codes, n_rows)
    return X
