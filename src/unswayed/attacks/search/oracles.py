"""What a search knows of a model: scores, benign at 0 and under, and what each flip would do."""

from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np
from scipy.sparse import csr_matrix

from unswayed.models.detector_model import Submodel
from unswayed.models.relu_network import ReLUNetwork
from unswayed.util.arrays import BoolArray, FloatArray, flip_signs, to_sparse, top_k_mask

_QUERIES_A_ROW = 256
_CELLS_AT_ONCE = 1 << 24


class Guide(Protocol):
    gradient: Callable[[FloatArray], FloatArray] | None
    """At points between 0 and 1, if the model has one."""

    def scores(self, rows: BoolArray) -> FloatArray: ...

    def flips(self, rows: BoolArray, among: BoolArray) -> FloatArray:
        """The change in score if one cell were flipped. Only those `among` are wanted."""


class Structure:
    """For models that we can read: exact for trees, and the gradient for networks."""

    def __init__(self, parts: Sequence[Submodel]) -> None:
        self._parts = parts
        networks = [
            p.model for p in parts if isinstance(p.model, ReLUNetwork) and not p.or_features
        ]
        self.gradient: Callable[[FloatArray], FloatArray] | None = None
        if networks:
            self.gradient = lambda points: np.sum([n.gradient(points)[1] for n in networks], axis=0)

    def scores(self, rows: BoolArray) -> FloatArray:
        return _joint([part.estimate(rows) for part in self._parts])

    def flips(self, rows: BoolArray, among: BoolArray) -> FloatArray:
        answers = [part.flips(rows) for part in self._parts]
        if len(answers) == 1:
            return answers[0][1]
        now = [margins[:, None] for margins, _ in answers]
        return _joint([n + c for n, (_, c) in zip(now, answers, strict=True)]) - _joint(now)


class Queries:
    """For a model that we cannot read: its gradient, or else a fresh sample of flips each time."""

    def __init__(
        self,
        score: Callable[[csr_matrix], FloatArray],
        gradient: Callable[[FloatArray], FloatArray] | None,
        seed: int,
    ) -> None:
        self._score, self.gradient, self._random = score, gradient, np.random.default_rng(seed)

    def scores(self, rows: BoolArray) -> FloatArray:
        return self._score(to_sparse(rows))

    def flips(self, rows: BoolArray, among: BoolArray) -> FloatArray:
        if self.gradient:
            slopes = self.gradient(rows.astype(np.float64))
            if slopes.any(axis=1).all():
                return slopes * flip_signs(rows)
        asked = np.argwhere(top_k_mask(among, self._random.random(rows.shape), _QUERIES_A_ROW))
        now, changes = self.scores(rows), np.zeros(rows.shape)
        step = max(1, _CELLS_AT_ONCE // rows.shape[1])
        for start in range(0, len(asked), step):
            row, column = asked[start : start + step].T
            flipped = rows[row]
            flipped[np.arange(len(row)), column] ^= True
            changes[row, column] = self.scores(flipped) - now[row]
        return changes


def _joint(margins: list[FloatArray]) -> FloatArray:
    """Has the sign of the greatest, but unlike it falls with each part that still flags the row."""
    joint: FloatArray = np.maximum(margins, 0).sum(axis=0) + np.minimum(np.max(margins, axis=0), 0)
    return joint
