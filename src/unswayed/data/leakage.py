"""Detecting a copy of the label among the features, which would make any model look perfect."""

import numpy as np

from unswayed.data.table import Table
from unswayed.errors import warn
from unswayed.util.text import format_list

# With fewer labelled samples, a real feature can equal the label by chance.
_MIN_LABELLED_SAMPLES = 8


def warn_of_label_among_features(table: Table) -> None:
    """Warn of each feature that equals the label, or its opposite, in every labelled sample."""
    is_benign = table.y == 0
    is_malicious = table.y == 1
    n_benign = int(is_benign.sum())
    n_malicious = int(is_malicious.sum())
    if not n_benign or not n_malicious or n_benign + n_malicious < _MIN_LABELLED_SAMPLES:
        return
    benign_counts = is_benign.astype(np.float32) @ table.X
    malicious_counts = is_malicious.astype(np.float32) @ table.X
    equals_label = (malicious_counts == n_malicious) & (benign_counts == 0)
    equals_opposite = (benign_counts == n_benign) & (malicious_counts == 0)
    names = [table.names[column] for column in np.flatnonzero(equals_label | equals_opposite)]
    if names:
        warn(
            f"The feature {format_list(names)} equals the label, or its opposite, in every row. "
            "If it is a copy of the label, the error rates are meaningless. In that case, leave "
            "it out with --ignore-column."
        )
