"""60/20/20 splits, for figures on rows that neither trained nor cut a model."""

from typing import NamedTuple

import numpy as np

from unswayed.data.table import Table
from unswayed.errors import UnswayedError
from unswayed.threats import Threat
from unswayed.training.holdout import held_rows, split_by_time


class Split(NamedTuple):
    train: Table
    validation: Table
    test: Table


def by_normal_form(table: Table, threat: Threat, seed: int) -> Split:
    """Rows that the threat's swaps make equal stay together, so none is tested and trained on."""
    tested = held_rows(table, threat, seed, 1 / 5)
    rest = table[~tested]
    validated = held_rows(rest, threat, seed, 1 / 4)
    return _checked(Split(rest[~validated], rest[validated], table[tested]))


def balanced(table: Table, threat: Threat, seed: int) -> Split:
    """The paper's: as many rows of each class, dealt at random."""
    shuffle = np.random.default_rng(seed % 2**64).permutation
    size = np.bincount(table.y).min()
    classes = np.array([shuffle(np.flatnonzero(table.y == label))[:size] for label in (0, 1)])
    parts = np.split(classes, [size * 3 // 5, size * 4 // 5], axis=1)
    return _checked(Split(*(table[np.sort(part, axis=None)] for part in parts)))


def by_time(table: Table, threat: Threat, seed: int) -> Split:
    """The earliest rows train, and the latest test. It is the same for every seed."""
    return Split(*split_by_time(table, [3 / 5, 4 / 5]))


KINDS = {"normal_form": by_normal_form, "balanced": balanced, "time": by_time}


def _checked(split: Split) -> Split:
    if any(len(set(part.y)) < 2 for part in split):
        raise UnswayedError("A split needs at least three distinct rows of each class.")
    return split
