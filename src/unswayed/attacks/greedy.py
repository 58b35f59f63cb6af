"""Greedy search on our own models, from the row itself and from the row joined with benign rows."""

import numpy as np
from numpy.typing import NDArray

from unswayed.attacks.space import Origin, SearchSpace
from unswayed.models.scorer import Scorer
from unswayed.models.trees import Bits, Floats


def search(scorer: Scorer, space: SearchSpace, origin: Origin, donors: Bits) -> tuple[Bits, Bits]:
    """Which rows were taken to a benign verdict, and the features that they end with."""
    best = origin.features.copy()
    found = np.zeros(len(best), bool)
    # A benign row's features get past conjunctions on which no single flip has any effect.
    for donor in (np.zeros(best.shape[1], bool), *donors):
        left = np.flatnonzero(~found)
        if not len(left):
            break
        rows = origin.features[left] | (donor & (space.addable | origin.has_group[left]))
        _trim_to_budget(scorer, space, origin[left], rows)
        found[left] = _descend(scorer, space, origin[left], rows)
        best[left] = rows
    best[found] = _shrink(scorer, space, origin[found], best[found])
    return found, best


def _flipped(scorer: Scorer, rows: Bits) -> tuple[Floats, Floats]:
    """Each row's score, and its score after each single flip."""
    now, after = [], []
    for part in scorer.parts:
        scores, changes = part.model.flips(rows)
        now.append(scores - part.cut)
        after.append(changes + scores[:, None] - part.cut)
    return np.max(now, axis=0), np.max(after, axis=0)


def _trim_to_budget(scorer: Scorer, space: SearchSpace, origin: Origin, rows: Bits) -> None:
    """Take back the least useful additions, half of the excess at a time."""
    while (excess := space.added(origin, rows) - space.add_budget).max() > 0:
        over = np.flatnonzero(excess > 0)
        _, after = _flipped(scorer, rows[over])
        after[~rows[over] | origin.has_group[over]] = np.inf
        rank = after.argsort(axis=1, kind="stable").argsort(axis=1)
        rows[over] &= rank >= np.ceil(excess[over, None] / 2)


def _descend(scorer: Scorer, space: SearchSpace, origin: Origin, rows: Bits) -> Bits:
    """Make each row's best move while that lowers its score. Returns which rows got through."""
    scores = np.full(len(rows), np.inf)
    moving = np.arange(len(rows))
    while len(moving):
        now, after = _flipped(scorer, rows[moving])
        falling = (now < scores[moving]) & (now > 0)
        scores[moving] = now
        moving, now, after = moving[falling], now[falling], after[falling]

        allowed = space.flippable(origin[moving], rows[moving])
        gain = after - now[:, None]
        options = np.where(allowed, gain, np.inf)
        if space.has_siblings:
            # The last of a group may still go if a sibling comes on in its place.
            arrivals = np.where(rows[moving], np.inf, gain)
            swaps = gain + _least_in_group(arrivals, space.group)
            options = np.where(rows[moving] & ~allowed, swaps, options)
        worth = np.flatnonzero(options.min(axis=1, initial=0) < 0)
        moving, choice = moving[worth], options[worth].argmin(axis=1)
        rows[moving, choice] ^= True
        for i in np.flatnonzero(~allowed[worth, choice]):
            siblings = np.flatnonzero(space.group == space.group[choice[i]])
            rows[moving[i], siblings[arrivals[worth[i], siblings].argmin()]] = True
    return scores <= 0


def _least_in_group(values: Floats, group: NDArray[np.intp]) -> Floats:
    order = np.argsort(group)
    starts = np.flatnonzero(np.diff(group[order], prepend=-1))
    least: Floats = np.minimum.reduceat(values[:, order], starts, axis=1)[:, group]
    return least


def _shrink(scorer: Scorer, space: SearchSpace, origin: Origin, rows: Bits) -> Bits:
    """Undo changes while the verdict stays benign, so that a witness is short enough to read."""
    loose = np.arange(len(rows))
    while len(loose):
        _, after = _flipped(scorer, rows[loose])
        changed = rows[loose] != origin.features[loose]
        after[~(changed & space.flippable(origin[loose], rows[loose]))] = np.inf
        spare = after.min(axis=1) <= 0
        loose = loose[spare]
        rows[loose, after[spare].argmin(axis=1)] ^= True
    return rows
