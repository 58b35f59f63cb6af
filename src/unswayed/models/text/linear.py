"""The converted form of a text pipeline that ends in a linear model or in naive Bayes."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from unswayed.models.text.ngrams import NgramCounter
from unswayed.util.arrays import FloatArray

TermFrequency = Literal["count", "presence", "log"]
"""What a count becomes: itself, 1 if it is above 0, or 1 plus its logarithm if it is above 0."""


@dataclass(frozen=True, kw_only=True, eq=False)
class LinearTextModel:
    """The score `bias + weights · f / ‖scales * f‖`, where f holds a text's term frequencies.

    The score depends on the text through two sums with a term for each column. The *total* is
    `weights · f`. The *mass* is the norm to the power `norm`, or 0 if the model does not normalise.
    A text is flagged if its score is above 0.
    """

    counter: NgramCounter
    frequency: TermFrequency
    weights: FloatArray
    bias: float = 0.0
    norm: Literal[1, 2] | None = None
    scales: FloatArray
    """What each column counts for in the norm, such as its idf. Where it is 0, so is the weight."""

    def frequencies(self, counts: Any) -> FloatArray:
        """Return the term frequency of each count. It never falls as the count rises."""
        values = np.asarray(counts, np.float64)
        if self.frequency == "count":
            return values
        if self.frequency == "presence":
            return (values > 0).astype(np.float64)
        return np.where(values > 0, 1 + np.log(np.maximum(values, 1)), 0)

    def terms(self, columns: Any, counts: Any) -> tuple[FloatArray, FloatArray]:
        """Return what the columns add to the total and to the mass, if they have these counts."""
        frequencies = self.frequencies(counts)
        totals = self.weights[columns] * frequencies
        if self.norm is None:
            return totals, np.zeros_like(totals)
        return totals, np.abs(self.scales[columns] * frequencies) ** self.norm

    def sums(self, counts: Mapping[int, int]) -> tuple[float, float]:
        """Return the total and the mass of some columns' counts."""
        totals, masses = self.terms(np.fromiter(counts, np.intp), list(counts.values()))
        return float(totals.sum()), float(masses.sum())

    def score_of_sums(self, total: Any, mass: Any) -> FloatArray:
        """Return the score for each total and mass. A vector of zeros is not normalised."""
        length = np.where(np.asarray(mass) > 0, mass, 1) ** (1 / (self.norm or 1))
        scores: FloatArray = self.bias + total / length
        return scores

    def score(self, text: str) -> float:
        """Return the score of one text."""
        return float(self.score_of_sums(*self.sums(self.counter.count(text))))
