"""Test data on which a budget-bounded detector does better than a monotone one."""

import numpy as np

from unswayed.data.rows import Row


def diffuse_rows(count, seed):
    """Draw samples whose evidence is spread over 80 features, each of them a weak sign.

    The first 60 features are more common in benign samples, and the last 20 in malicious ones.
    """
    probabilities = np.repeat([[0.5, 0.2], [0.2, 0.4]], [60, 20], axis=1)
    draws = np.random.default_rng(seed).random((count, 80))
    return [
        Row(f"r{i}", i % 2, features=[f"f{f}" for f in np.flatnonzero(draw < probabilities[i % 2])])
        for i, draw in enumerate(draws)
    ]
