"""Local search with several flips a step, and its reverse: taking changes back."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from unswayed.attacks.search.oracles import Guide
from unswayed.perturbations.discrete import Origin, Space
from unswayed.util.arrays import BoolArray, FloatArray, flip_signs, top_k_mask

MOST_STEPS = 60
_PATIENCE = 3
_TINY = 1e-12


@dataclass(frozen=True)
class LocalSearch:
    guide: Guide
    space: Space
    slack: float
    """Within this of 0, the guide's score does not tell the verdict."""
    is_late: Callable[[], bool]

    def nearest(self, origin: Origin, wanted: BoolArray) -> BoolArray:
        """Reachable rows that are like those wanted. A budget goes to what helps them most."""
        movable = self.space.movable(origin)
        rows: BoolArray = wanted & movable | origin.features & ~movable
        if (outside := ~self.space.contains(origin, rows)).any():
            some = rows[outside]
            slopes = self._slopes(some, some != origin.features[outside])
            rows[outside] = self.space.cheapest(origin[outside], _holding(some, slopes))
        return rows

    def descend(
        self, origin: Origin, start: BoolArray, stride: int = 1
    ) -> tuple[BoolArray, FloatArray]:
        """From reachable rows down to a benign verdict, or until no step helps.

        A step makes the `stride` best flips on the way to the row that the slopes favour. That may
        take an addition back, or trade it for another. A row's stride doubles after a success and
        falls to a quarter after a failure; a lone flip that failed is passed over.
        """
        rows, scores = start.copy(), self.guide.scores(start)
        movable, barred = self.space.movable(origin), np.zeros_like(rows)
        slopes, stale = np.zeros(rows.shape), np.ones(len(rows), bool)
        strides, failures = np.full(len(rows), stride), np.zeros(len(rows), int)
        for _ in range(MOST_STEPS):
            live = np.flatnonzero((scores > -self.slack) & (failures < _PATIENCE))
            if not len(live) or self.is_late():
                break
            if len(moved := live[stale[live]]):
                slopes[moved] = self._slopes(rows[moved], movable[moved])
            tried, chosen = self._step(
                origin[live], rows[live], slopes[live], barred[live], strides[live]
            )
            after, made = self.guide.scores(tried), chosen.sum(axis=1)
            stale[live] = better = after < scores[live]
            won, lost = live[better], ~better & (made == 1)
            rows[won], scores[won], barred[won], failures[won] = (
                tried[better],
                after[better],
                False,
                0,
            )
            barred[live[lost]] |= chosen[lost]
            failures[live] += lost + _PATIENCE * (made == 0)
            strides[live] = np.where(better, 2 * made, np.maximum(made // 4, 1))
        return rows, scores

    def shrink(self, origin: Origin, start: BoolArray) -> BoolArray:
        """Undo the changes that matter least, several at a time, while the row stays benign."""
        rows, scores = start.copy(), self.guide.scores(start)
        open_cells = rows != origin.features
        strides = (open_cells.sum(axis=1) + 1) // 2
        live = np.flatnonzero(strides > 0)
        while len(live):
            rises = self.guide.flips(rows[live], open_cells[live])
            spare = open_cells[live] & (rises + scores[live, None] <= -self.slack)
            undone = top_k_mask(spare, -rises, strides[live])
            live, undone = live[undone.any(axis=1)], undone[undone.any(axis=1)]
            if not len(live):
                break
            tried, made = rows[live] ^ undone, undone.sum(axis=1)
            after = self.guide.scores(tried)
            held = (after <= -self.slack) & self.space.contains(origin[live], tried)
            rows[live[held]], scores[live[held]] = tried[held], after[held]
            open_cells[live] &= ~(undone & (held | (made == 1))[:, None])
            strides[live] = np.where(held, made + 1, np.maximum(made // 2, 1))
        return rows

    def _slopes(self, rows: BoolArray, among: BoolArray) -> FloatArray:
        """What each feature adds to the score by being set. At a tie, a cell stays as it is."""
        return (self.guide.flips(rows, among) + _TINY) * flip_signs(rows)

    def _step(
        self,
        origin: Origin,
        rows: BoolArray,
        slopes: FloatArray,
        barred: BoolArray,
        strides: np.ndarray,
    ) -> tuple[BoolArray, BoolArray]:
        held = _holding(rows, slopes)
        favoured = self.space.cheapest(origin, np.where(barred, held, slopes))
        gains = slopes * -flip_signs(rows)
        chosen = top_k_mask((favoured != rows) & (gains > 0) & ~barred, gains, strides)
        return self.space.cheapest(origin, np.where(chosen, slopes, held)), chosen


def _holding(rows: BoolArray, slopes: FloatArray) -> FloatArray:
    """Weights under which no cell moves, unless a budget or an emptied group forces it."""
    signs = flip_signs(rows)
    weights: FloatArray = np.maximum(slopes * signs, _TINY) * signs
    return weights
