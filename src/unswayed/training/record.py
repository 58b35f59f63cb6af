"""What a fit measures and notes about its rows."""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_matrix

from unswayed.data.table import Rows, Table
from unswayed.data.times import instants, time_of
from unswayed.models.detector_model import DetectorModel
from unswayed.results.detection import Rate, Source, Validation
from unswayed.results.training_history import DatasetSummary, ValidationScores

MAX_VALIDATION_SCORES = 5000


def measure(scorer: DetectorModel, rows: Rows, source: Source, training_rows: int) -> Validation:
    scores, floors = scorer.scores_and_floors(rows[0])
    malicious = rows[1] == 1
    fpr, fnr = Rate.of(scores[~malicious] > 0), Rate.of(scores[malicious] <= 0)
    uncertified = None if floors is None else Rate.of(floors[malicious] <= 0)
    return Validation(source, training_rows, fpr, fnr, uncertified)


def sample_of(table: Table, files: Sequence[str], is_timed: bool) -> DatasetSummary:
    period = None
    if is_timed:
        times = instants(table)
        period = time_of(table, int(times.argmin())), time_of(table, int(times.argmax()))
    return DatasetSummary(int(np.sum(table.y == 1)), int(np.sum(table.y == 0)), list(files), period)


def validation_scores(scorer: DetectorModel, malware: csr_matrix) -> ValidationScores:
    """Of many rows, a sample that is evenly spread over their order by floor."""
    parts = {name: part.score(malware) for name, part in scorer.named_submodels.items()}
    floors = [parts["core"] - scorer.worst_case_decrease(malware)] if scorer.core else []
    order = np.lexsort([*parts.values(), *floors])
    count = min(len(order), MAX_VALIDATION_SCORES)
    kept = order[(2 * np.arange(count) + 1) * len(order) // (2 * count)]
    return ValidationScores(
        {name: scores[kept].tolist() for name, scores in parts.items()},
        floors[0][kept].tolist() if floors else None,
    )
