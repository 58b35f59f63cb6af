"""Finding a label that has slipped in among the features, which makes any model look perfect."""

import numpy as np

from unswayed.data.table import Table
from unswayed.errors import warn
from unswayed.util.text import format_list

# With fewer labelled rows, an honest feature can equal the label by chance.
_FEWEST_ROWS = 8


def warn_of_label_among_features(table: Table) -> None:
    """Warn of each feature that equals the label, or its opposite, in every labelled row."""
    benign, malicious = table.y == 0, table.y == 1
    n_benign, n_malicious = int(benign.sum()), int(malicious.sum())
    if not (n_benign and n_malicious) or n_benign + n_malicious < _FEWEST_ROWS:
        return
    in_benign, in_malicious = (rows.astype(np.float32) @ table.X for rows in (benign, malicious))
    is_label = (in_malicious == n_malicious) & (in_benign == 0)
    is_opposite = (in_benign == n_benign) & (in_malicious == 0)
    if names := [table.names[column] for column in np.flatnonzero(is_label | is_opposite)]:
        warn(
            f"The feature {format_list(names)} equals the label, or its opposite, in every row. "
            "If it "
            "is a copy of the label, the rates mean nothing: drop it, as with --ignore-column."
        )
