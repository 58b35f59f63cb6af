"""Where local searches start. Each gives the rows that it would like; few are reachable as such."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unswayed.attacks.search.local_search import LocalSearch
from unswayed.perturbations.discrete import Origin
from unswayed.util.arrays import BoolArray, FloatArray

_SIGN_STEPS = 50
_REUSED = 48

Change = tuple[BoolArray, BoolArray]
"""The features gained, and those lost."""


def sign_steps(
    gradient: Callable[[FloatArray], FloatArray],
    origin: Origin,
    movable: BoolArray,
    random: np.random.Generator,
) -> BoolArray:
    """`rfgsm_k`, projected at each step, for any model with a gradient and without PyTorch."""
    low, high = origin.features & ~movable, origin.features | movable
    points: NDArray[Any] = origin.features.astype(np.float32)
    for _ in range(_SIGN_STEPS):
        points = np.clip(points - np.sign(gradient(points)) / _SIGN_STEPS, low, high)
    rounded: BoolArray = points > random.random(points.shape)
    return rounded


def random_changes(origin: Origin, share: float, random: np.random.Generator) -> BoolArray:
    changed: BoolArray = origin.features ^ (random.random(origin.features.shape) < share)
    return changed


class Precedents:
    """The latest changes that got some row through. They often suit other rows."""

    def __init__(self, known: Iterable[bytes] = ()) -> None:
        self._untaken = list(known)
        self.recorded: list[bytes] = []
        """Packed, and without those that were `known` at the start."""

    def record(self, before: BoolArray, after: BoolArray) -> None:
        change = np.packbits([after & ~before, before & ~after]).tobytes()
        self._untaken, self.recorded = (
            _latest([*own, change]) for own in (self._untaken, self.recorded)
        )

    def join(self, other: "Precedents") -> None:
        self.recorded = _latest(self.recorded + other.recorded)

    def take(self, width: int) -> list[Change]:
        """Those that were not taken before."""
        packed, self._untaken = self._untaken, []
        bits = (np.unpackbits(np.frombuffer(change, np.uint8)).view(bool) for change in packed)
        return [(both[:width], both[width : 2 * width]) for both in bits]


def _latest(changes: list[bytes]) -> list[bytes]:
    return list(dict.fromkeys(changes))[-_REUSED:]


def best_precedent(changes: list[Change], search: LocalSearch, origin: Origin) -> BoolArray:
    """Each row with the change that lowers its score most."""
    rows, least = origin.features.copy(), np.full(len(origin), np.inf)
    for gained, lost in changes:
        if search.is_late():
            break
        tried = search.nearest(origin, origin.features & ~lost | gained)
        scores = search.guide.scores(tried)
        rows[scores < least] = tried[scores < least]
        least = np.minimum(least, scores)
    return rows
