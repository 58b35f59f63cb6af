"""The converted form of a pipeline in which trees read the counts of n-grams."""

from dataclasses import dataclass

import numpy as np

from unswayed.models.text.ngrams import NgramCounter
from unswayed.models.values.trees import NumericTrees
from unswayed.util.arrays import FloatArray


@dataclass(frozen=True, kw_only=True, eq=False)
class TreeTextModel:
    """The sum of some trees over a text's counts, less a threshold."""

    counter: NgramCounter
    is_binary: bool
    """Whether the trees see 1 for any count above 0."""
    trees: NumericTrees
    """Each split has one boundary."""
    threshold: float

    def inputs(self, counts: FloatArray) -> FloatArray:
        """Return what the trees see for these counts. It never falls as a count rises."""
        return np.minimum(counts, 1) if self.is_binary else counts

    def score(self, text: str) -> float:
        """Return the score of one text."""
        counts = self.counter.dense(self.counter.count(text))
        return float(self.trees.score(self.inputs(counts)[None])[0]) - self.threshold
