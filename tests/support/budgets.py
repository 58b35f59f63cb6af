"""Rows and models for threats with a budget."""

import numpy as np

from unswayed.data.rows import Row


def diffuse_rows(count, seed):
    """Benign rows have more of 60 features, each a weak sign; malicious ones more of 20."""
    chances = np.repeat([[0.5, 0.2], [0.2, 0.4]], [60, 20], axis=1)
    draws = np.random.default_rng(seed).random((count, 80))
    return [
        Row(f"r{i}", i % 2, features=[f"f{f}" for f in np.flatnonzero(draw < chances[i % 2])])
        for i, draw in enumerate(draws)
    ]
