"""What a search knows of a model: scores, benign at 0 and under, and what each flip would do."""

from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np
from scipy.sparse import csr_matrix

from unswayed.attacks.space import best_of
from unswayed.models.network import Network
from unswayed.models.rows import Bits, Floats, flip_signs, sparse
from unswayed.models.scorer import Part

_QUERIES_A_ROW = 256
_CELLS_AT_ONCE = 1 << 24


class Guide(Protocol):
    gradient: Callable[[Floats], Floats] | None
    """At points between 0 and 1, if the model has one."""

    def scores(self, rows: Bits) -> Floats: ...

    def flips(self, rows: Bits, among: Bits) -> Floats:
        """The change in score if one cell were flipped. Only those `among` are wanted."""


class Structure:
    """For models that we can read: exact for trees, and the gradient for networks."""

    def __init__(self, parts: Sequence[Part]) -> None:
        self._parts = parts
        networks = [p.model for p in parts if isinstance(p.model, Network) and not p.unions]
        self.gradient: Callable[[Floats], Floats] | None = None
        if networks:
            self.gradient = lambda points: np.sum([n.gradient(points)[1] for n in networks], axis=0)

    def scores(self, rows: Bits) -> Floats:
        return _joint([part.estimate(rows) for part in self._parts])

    def flips(self, rows: Bits, among: Bits) -> Floats:
        answers = [part.flips(rows) for part in self._parts]
        if len(answers) == 1:
            return answers[0][1]
        now = [margins[:, None] for margins, _ in answers]
        return _joint([n + c for n, (_, c) in zip(now, answers, strict=True)]) - _joint(now)


class Queries:
    """For a model that we cannot read: its gradient, or else a fresh sample of flips each time."""

    def __init__(
        self,
        score: Callable[[csr_matrix], Floats],
        gradient: Callable[[Floats], Floats] | None,
        seed: int,
    ) -> None:
        self._score, self.gradient, self._random = score, gradient, np.random.default_rng(seed)

    def scores(self, rows: Bits) -> Floats:
        return self._score(sparse(rows))

    def flips(self, rows: Bits, among: Bits) -> Floats:
        if self.gradient:
            slopes = self.gradient(rows.astype(np.float64))
            if slopes.any(axis=1).all():
                return slopes * flip_signs(rows)
        asked = np.argwhere(best_of(among, self._random.random(rows.shape), _QUERIES_A_ROW))
        now, changes = self.scores(rows), np.zeros(rows.shape)
        step = max(1, _CELLS_AT_ONCE // rows.shape[1])
        for start in range(0, len(asked), step):
            row, column = asked[start : start + step].T
            flipped = rows[row]
            flipped[np.arange(len(row)), column] ^= True
            changes[row, column] = self.scores(flipped) - now[row]
        return changes


def _joint(margins: list[Floats]) -> Floats:
    """Has the sign of the greatest, but unlike it falls with each part that still flags the row."""
    joint: Floats = np.maximum(margins, 0).sum(axis=0) + np.minimum(np.max(margins, axis=0), 0)
    return joint
