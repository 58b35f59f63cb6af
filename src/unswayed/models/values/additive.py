"""Models whose score is a sum with one term for each feature: linear models and naive Bayes."""

from dataclasses import dataclass, replace

import numpy as np

from unswayed.util.arrays import BoolArray, FloatArray


@dataclass(frozen=True, eq=False)
class AdditiveModel:
    """The score `bias + sum(weights * z + curvatures * z**2)`, where z is the input less `centres`.

    A linear model has no curvatures or centres. Gaussian naive Bayes has both.
    """

    weights: FloatArray
    bias: float = 0.0
    curvatures: FloatArray | None = None
    centres: FloatArray | None = None

    @property
    def n_features(self) -> int:
        return len(self.weights)

    def scaled(self, factor: float) -> "AdditiveModel":
        """Return the model with its score multiplied by a factor."""
        curvatures = None if self.curvatures is None else factor * self.curvatures
        return replace(
            self, weights=factor * self.weights, bias=factor * self.bias, curvatures=curvatures
        )

    def used_features(self) -> BoolArray:
        """Mark the features whose term is not always 0."""
        is_used: BoolArray = self.weights != 0
        return is_used if self.curvatures is None else is_used | (self.curvatures != 0)

    def terms(self, Z: FloatArray) -> FloatArray:
        """Return the term of each entry of Z, whose last axis runs over the features."""
        if self.centres is not None:
            Z = Z - self.centres
        with np.errstate(over="ignore", invalid="ignore"):
            slopes = self.weights if self.curvatures is None else self.weights + self.curvatures * Z
            return np.where(self.used_features(), slopes * Z, 0)

    def score(self, Z: FloatArray) -> FloatArray:
        """Return the score of each row of a dense matrix."""
        scores: FloatArray = self.terms(Z).sum(axis=1) + self.bias
        return scores
