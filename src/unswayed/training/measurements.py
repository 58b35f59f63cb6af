"""Measure a detector's error rates, and summarise its data for the model file."""

from collections.abc import Sequence

import numpy as np

from unswayed.data.table import Table
from unswayed.data.times import parse_times, time_text
from unswayed.models.detector_model import DetectorModel
from unswayed.results.detection import Rate, Validation, ValidationSource
from unswayed.results.training_history import DatasetSummary, ValidationScores
from unswayed.threats.ranges import LARGEST_NUMBER

MAX_VALIDATION_SCORES = 5000


def measure_rates(
    model: DetectorModel, table: Table, source: ValidationSource, training_rows: int
) -> Validation:
    """Measure the FPR, the FNR and the certified FNR on a labelled table."""
    scores, floors = model.scores_and_floors(model.encode(table))
    if floors is not None:
        floors[list(model.rows_outside(table))] = -np.inf
    is_malicious = table.y == 1
    return Validation(
        source=source,
        training_rows=training_rows,
        fpr=Rate.from_flags(scores[~is_malicious] > 0),
        fnr=Rate.from_flags(scores[is_malicious] <= 0),
        certified_fnr=None if floors is None else Rate.from_flags(floors[is_malicious] <= 0),
    )


def summarize_dataset(table: Table, files: Sequence[str], with_period: bool) -> DatasetSummary:
    """Count the samples of each class, and on request note the first and the last time."""
    period = None
    if with_period:
        times = parse_times(table)
        period = (time_text(table, int(times.argmin())), time_text(table, int(times.argmax())))
    return DatasetSummary(
        malicious=int(np.sum(table.y == 1)),
        benign=int(np.sum(table.y == 0)),
        files=list(files),
        period=period,
    )


def validation_scores(model: DetectorModel, malware: Table) -> ValidationScores:
    """Record the raw scores of validation malware, so that calibration can estimate new FNRs.

    If there are too many samples, we sort them by their certified lower bound and then by their
    scores, and keep evenly spaced ones.
    """
    X = model.encode(malware)
    scores = model.submodel_scores(X)
    sort_keys = list(scores.values())
    floors = None
    if model.core:
        floors = model.lowest_core_scores(X, scores["core"])
        floors[list(model.rows_outside(malware))] = -LARGEST_NUMBER  # JSON has no infinity.
        sort_keys.append(floors)
    order = np.lexsort(sort_keys)  # The last key is the primary one.
    n_kept = min(len(order), MAX_VALIDATION_SCORES)
    # Take the middle of each of n_kept equal stretches of the order.
    kept = order[(2 * np.arange(n_kept) + 1) * len(order) // (2 * n_kept)]
    return ValidationScores(
        parts={name: values[kept].tolist() for name, values in scores.items()},
        floors=None if floors is None else floors[kept].tolist(),
    )
