"""Measure a detector's error rates, and summarise its data for the model file."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from unswayed.data.table import Table
from unswayed.data.times import parse_times, time_text
from unswayed.models.detector_model import DetectorModel
from unswayed.results.detection import Rate, Validation, ValidationSource
from unswayed.results.training_history import DatasetSummary, ValidationScores
from unswayed.threats.ranges import LARGEST_NUMBER
from unswayed.training.sharded_table import ShardedTable, as_sharded
from unswayed.util.arrays import BoolArray, FloatArray

MAX_VALIDATION_SCORES = 5000


@dataclass(frozen=True)
class RawScores:
    """A detector's results on labelled samples, from which no threshold has been subtracted."""

    labels: NDArray[np.int8]
    by_submodel: dict[str, FloatArray]
    floors: FloatArray | None
    """The lower bound on the core's score, or -inf for a sample that has none."""

    @classmethod
    def from_table(cls, model: DetectorModel, table: Table | ShardedTable) -> "RawScores":
        sharded = as_sharded(table)
        scores, floors = zip(*sharded.shards.map(partial(_score_shard, model)), strict=True)
        return cls(
            labels=sharded.y,
            by_submodel={
                name: np.concatenate([each[name] for each in scores]) for name in scores[0]
            },
            floors=np.concatenate(floors) if model.core else None,
        )

    def of_class(self, label: int) -> "RawScores":
        is_member = self.labels == label
        return RawScores(
            labels=self.labels[is_member],
            by_submodel={name: scores[is_member] for name, scores in self.by_submodel.items()},
            floors=None if self.floors is None else self.floors[is_member],
        )

    def flags(self, model: DetectorModel) -> BoolArray:
        """Mark the samples that are flagged under this model's thresholds."""
        submodels = model.named_submodels.items()
        is_flagged: BoolArray = np.any(
            [self.by_submodel[name] > submodel.threshold for name, submodel in submodels], axis=0
        )
        return is_flagged


def measure_rates(
    model: DetectorModel, scores: RawScores, source: ValidationSource, training_rows: int
) -> Validation:
    """Measure the FPR, the FNR and the certified FNR."""
    malware = scores.of_class(1)
    certified_fnr = None
    if model.core and malware.floors is not None:
        certified_fnr = Rate.from_flags(malware.floors <= model.core.threshold)
    return Validation(
        source=source,
        training_rows=training_rows,
        fpr=Rate.from_flags(scores.of_class(0).flags(model)),
        fnr=Rate.from_flags(~malware.flags(model)),
        certified_fnr=certified_fnr,
    )


def summarize_dataset(
    table: ShardedTable, files: Sequence[str], with_period: bool
) -> DatasetSummary:
    """Count the samples of each class, and on request note the first and the last time."""
    return DatasetSummary(
        malicious=int(np.sum(table.y == 1)),
        benign=int(np.sum(table.y == 0)),
        files=list(files),
        period=table.without_features().map(_period)[0] if with_period else None,
    )


def validation_scores(malware: RawScores) -> ValidationScores:
    """Record the raw scores of validation malware, so that calibration can estimate new FNRs.

    If there are too many samples, we sort them by their certified lower bound and then by their
    scores, and keep evenly spaced ones.
    """
    sort_keys = list(malware.by_submodel.values())
    floors = None
    if malware.floors is not None:
        floors = np.maximum(malware.floors, -LARGEST_NUMBER)  # JSON has no infinity.
        sort_keys.append(floors)
    order = np.lexsort(sort_keys)  # The last key is the primary one.
    n_kept = min(len(order), MAX_VALIDATION_SCORES)
    # Take the middle of each of n_kept equal stretches of the order.
    kept = order[(2 * np.arange(n_kept) + 1) * len(order) // (2 * n_kept)]
    return ValidationScores(
        parts={name: values[kept].tolist() for name, values in malware.by_submodel.items()},
        floors=None if floors is None else floors[kept].tolist(),
    )


def _score_shard(
    model: DetectorModel, table: Table
) -> tuple[dict[str, FloatArray], FloatArray | None]:
    X = model.encode(table)
    scores = model.submodel_scores(X)
    if not model.core:
        return scores, None
    floors = model.lowest_core_scores(X, scores["core"])
    floors[list(model.rows_outside(table))] = -np.inf
    return scores, floors


def _period(table: Table) -> tuple[str, str]:
    times = parse_times(table)
    return time_text(table, int(times.argmin())), time_text(table, int(times.argmax()))
