"""What a fit measures and notes about its rows."""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_matrix

from unswayed.data.table import Rows, Table
from unswayed.data.times import instants, time_of
from unswayed.models.scorer import Scorer
from unswayed.results.detection import Rate, Source, Validation
from unswayed.results.history import KeptScores, Sample

MOST_KEPT_SCORES = 5000


def measure(scorer: Scorer, rows: Rows, source: Source, training_rows: int) -> Validation:
    scores, floors = scorer.scores_and_floors(rows[0])
    malicious = rows[1] == 1
    fpr, fnr = Rate.of(scores[~malicious] > 0), Rate.of(scores[malicious] <= 0)
    uncertified = None if floors is None else Rate.of(floors[malicious] <= 0)
    return Validation(source, training_rows, fpr, fnr, uncertified)


def sample_of(table: Table, files: Sequence[str], is_timed: bool) -> Sample:
    period = None
    if is_timed:
        times = instants(table)
        period = time_of(table, int(times.argmin())), time_of(table, int(times.argmax()))
    return Sample(int(np.sum(table.y == 1)), int(np.sum(table.y == 0)), list(files), period)


def kept_scores(scorer: Scorer, malware: csr_matrix) -> KeptScores:
    """Of many rows, a sample that is evenly spread over their order by floor."""
    parts = {name: part.score(malware) for name, part in scorer.named_parts.items()}
    floors = [parts["core"] - scorer.loss(malware)] if scorer.core else []
    order = np.lexsort([*parts.values(), *floors])
    count = min(len(order), MOST_KEPT_SCORES)
    kept = order[(2 * np.arange(count) + 1) * len(order) // (2 * count)]
    return KeptScores(
        {name: scores[kept].tolist() for name, scores in parts.items()},
        floors[0][kept].tolist() if floors else None,
    )
