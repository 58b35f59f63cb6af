"""Pick the rows and the columns that trees are fitted on, and that candidates are compared on.

LightGBM's time grows with both, and its trees test only a few hundred features however many there
are. The linear models read all rows, and all the rare features that are left out here.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from unswayed.data.table import LabelledMatrix
from unswayed.training.trees.counts import FeatureCounts
from unswayed.util.arrays import BoolArray, FloatArray, IndexArray
from unswayed.util.shards import Shards, split_like

MIN_SAMPLES_PER_LEAF = 3
MAX_COLUMNS = 1000
MAX_SAMPLES_PER_CLASS = 100_000


@dataclass(frozen=True)
class RowSample:
    """At most `MAX_SAMPLES_PER_CLASS` rows of each class, taken at even steps through the data."""

    shards: Shards[LabelledMatrix]
    labels: NDArray[np.int64]
    class_weights: FloatArray
    """The weights that restore the balance of the classes. The smaller of the two is 1."""

    @classmethod
    def from_shards(cls, shards: Shards[LabelledMatrix]) -> "RowSample":
        shard_labels = shards.map(_labels)
        labels = np.concatenate(shard_labels)
        steps = np.maximum(np.bincount(labels) / MAX_SAMPLES_PER_CLASS, 1)
        is_kept = np.zeros(len(labels), bool)
        for label, step in enumerate(steps):
            members = np.flatnonzero(labels == label)
            positions = np.arange(min(len(members), MAX_SAMPLES_PER_CLASS)) * step
            is_kept[members[positions.astype(int)]] = True
        masks = split_like(is_kept, shard_labels)
        kept_labels = labels[is_kept].astype(np.int64)
        return cls(shards.derive(_select_rows, masks), kept_labels, steps / steps.min())


def screen_columns(
    counts: FeatureCounts, is_allowed: BoolArray, weights: FloatArray | None = None
) -> IndexArray:
    """Return the columns that are most useful to trees which no allowed change can lower.

    `is_allowed` has a row for additions and one for removals. A column is taken if it ranks high
    by its association with the label, or by its effect in the linear model that has `weights`.
    """
    can_increase, can_decrease = is_allowed
    usable = np.flatnonzero(counts.varies_in(MIN_SAMPLES_PER_LEAF) & ~(can_increase & can_decrease))
    if len(usable) <= MAX_COLUMNS:
        return usable
    associations = counts.associations()
    merits = [np.select(is_allowed, [associations, -associations], np.abs(associations))]
    if weights is not None:
        merits.append(np.abs(weights) * np.sqrt(counts.by_class.min(axis=0) + 1))
    # A column's rank is the number of columns that are at least as good.
    costs = [-merit[usable] for merit in merits]
    ranks = np.min([np.sort(cost).searchsorted(cost, "right") for cost in costs], axis=0)
    return np.sort(usable[np.argsort(ranks, kind="stable")[:MAX_COLUMNS]])


def _labels(rows: LabelledMatrix) -> NDArray[np.int8]:
    _, y = rows
    return y.astype(np.int8)


def _select_rows(rows: LabelledMatrix, is_kept: BoolArray) -> LabelledMatrix:
    X, y = rows
    return rows if is_kept.all() else (X[is_kept], y[is_kept])
