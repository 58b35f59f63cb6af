"""Score oracles: what a local search can ask about a model.

An oracle gives scores, where 0 or less means benign, and the effect of flipping each feature. Its
answers may be approximate, because every result of a search is validated on the real model.
"""

from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np

from unswayed.models.detector_model import Submodel
from unswayed.models.relu_network import ReLUNetwork
from unswayed.models.target import TargetModel
from unswayed.problems.discrete import DiscreteProblem
from unswayed.util.arrays import BoolArray, FloatArray, flip_deltas, to_sparse, top_k_mask

_QUERIES_PER_SAMPLE = 256
_MAX_CELLS_PER_QUERY_BATCH = 1 << 24

Gradient = Callable[[FloatArray], FloatArray]


class ScoreOracle(Protocol):
    """The interface of an oracle."""

    gradient: Gradient | None
    """The gradient of the score at points between 0 and 1, if the model has one."""

    def scores(self, rows: BoolArray) -> FloatArray:
        """Return the score of each row."""

    def flip_effects(self, rows: BoolArray, wanted: BoolArray) -> FloatArray:
        """Return, for each row and feature, the change in the score if only that were flipped.

        Entries outside the mask `wanted` may be left at 0.
        """


def oracle_for(problem: DiscreteProblem) -> ScoreOracle:
    """Return the best oracle that the problem's model allows."""
    if problem.model.submodels:
        return WhiteBoxOracle(problem.model.submodels)
    return BlackBoxOracle(problem.model, problem.query_random)


class WhiteBoxOracle:
    """Uses the converted model. Flips are exact for trees, and follow the gradient for networks."""

    def __init__(self, submodels: Sequence[Submodel]) -> None:
        self._submodels = submodels
        self._networks = [
            submodel.model
            for submodel in submodels
            if isinstance(submodel.model, ReLUNetwork) and not submodel.or_features
        ]
        self.gradient: Gradient | None = self._summed_gradient if self._networks else None

    def scores(self, rows: BoolArray) -> FloatArray:
        return _joint_score([submodel.estimate(rows) for submodel in self._submodels])

    def flip_effects(self, rows: BoolArray, wanted: BoolArray) -> FloatArray:
        answers = [submodel.flip_effects(rows) for submodel in self._submodels]
        if len(answers) == 1:
            _, effects = answers[0]
            return effects
        before = [scores[:, None] for scores, _ in answers]
        after = [scores[:, None] + effects for scores, effects in answers]
        return _joint_score(after) - _joint_score(before)

    def _summed_gradient(self, points: FloatArray) -> FloatArray:
        total: FloatArray = np.sum([net.gradient(points)[1] for net in self._networks], axis=0)
        return total


class BlackBoxOracle:
    """Uses the model's gradient if it has one, and otherwise queries a random choice of flips."""

    def __init__(self, model: TargetModel, random: np.random.Generator) -> None:
        self._score = model.score
        self._random = random
        self.gradient = model.gradient

    def scores(self, rows: BoolArray) -> FloatArray:
        return self._score(to_sparse(rows))

    def flip_effects(self, rows: BoolArray, wanted: BoolArray) -> FloatArray:
        if self.gradient:
            gradient = self.gradient(rows.astype(np.float64))
            if gradient.any(axis=1).all():
                return gradient * flip_deltas(rows)
        queried = top_k_mask(wanted, self._random.random(rows.shape), _QUERIES_PER_SAMPLE)
        queries = np.argwhere(queried)
        scores = self.scores(rows)
        effects = np.zeros(rows.shape)
        batch_size = max(1, _MAX_CELLS_PER_QUERY_BATCH // rows.shape[1])
        for start in range(0, len(queries), batch_size):
            row, column = queries[start : start + batch_size].T
            flipped = rows[row]
            flipped[np.arange(len(row)), column] ^= True
            effects[row, column] = self.scores(flipped) - scores[row]
        return effects


def _joint_score(scores: list[FloatArray]) -> FloatArray:
    """Combine the submodels' scores into one that has the sign of their maximum.

    Unlike the maximum, it falls whenever any submodel that still flags the sample falls, so a
    search sees progress on all of them.
    """
    joint: FloatArray = np.maximum(scores, 0).sum(axis=0) + np.minimum(np.max(scores, axis=0), 0)
    return joint
