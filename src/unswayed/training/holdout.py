"""Holding rows out without testing on training data.

Up to half of a real table repeats another row, so rows are split by normal form, or by time.
"""

import hashlib
from collections import defaultdict
from collections.abc import Sequence
from itertools import compress, pairwise

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_matrix

from unswayed.data.labels import CLASSES
from unswayed.data.table import Table, merge_columns
from unswayed.data.times import instants, time_of
from unswayed.errors import UnswayedError, warn
from unswayed.results.detection import Source
from unswayed.threats import Threat
from unswayed.util.arrays import index_map
from unswayed.util.text import format_count, quoted

HELD_OUT_SHARE = 0.25


def hold_out(forms: csr_matrix, y: NDArray[np.int64], seed: int, share: float) -> NDArray[np.bool_]:
    """Which rows to hold out: `share` of each class's distinct forms, whatever the rows' order."""
    rows_of = defaultdict(list)
    for row, (start, end) in enumerate(pairwise(forms.indptr)):
        form = forms.indices[start:end].astype("<i4").tobytes()
        rows_of[hashlib.sha256(b"%d:%b" % (seed, form)).digest()].append(row)
    labels = y.tolist()
    strata = defaultdict(list)
    for _, rows in sorted(rows_of.items()):
        strata[frozenset(labels[row] for row in rows)].append(rows)
    held = np.zeros(len(y), bool)
    for stratum in strata.values():
        count = min(max(round(share * len(stratum)), 1), len(stratum) - 1)
        held[[row for rows in stratum[:count] for row in rows]] = True
    return held


def normal_forms(table: Table, view: Threat, min_count: int = 1) -> dict[str, int]:
    """Those that so many rows have. Sorted, so that the order of columns cannot change a fit."""
    occurring = np.flatnonzero(table.X.getnnz(axis=0))
    forms = index_map(sorted({view.normal_form(table.names[column]) for column in occurring}))
    if min_count == 1:
        return forms
    counts = merge_columns(table, view.normal_form, forms).getnnz(axis=0)
    return index_map(compress(forms, counts >= min_count))


def labelled_rows(table: Table, role: str) -> Table:
    usable = table if np.all(table.y >= 0) else table[table.y >= 0]
    if not len(usable):
        raise UnswayedError(
            f"No {role} row has a label. Name the label's column with --label-column, "
            "or give `extract` a --label."
        )
    for label, name in enumerate(CLASSES):
        if label not in usable.y:
            raise UnswayedError(
                f"The {role} rows hold no {name} row, and both classes are needed. "
                "Add some, or check --positive."
            )
    if skipped := len(table) - len(usable):
        warn(f"Left out {format_count(skipped, f'unlabelled or unreadable {role} row')}.")
    return usable


def held_rows(
    table: Table, threat: Threat, seed: int, share: float = HELD_OUT_SHARE
) -> NDArray[np.bool_]:
    forms = merge_columns(table, threat.normal_form, normal_forms(table, threat))
    return hold_out(forms, table.y, seed, share)


def split(table: Table, threat: Threat, seed: int) -> tuple[Table, Table, Source]:
    held = held_rows(table, threat, seed)
    if len(set(table.y[held])) == 2:
        return table[~held], table[held], "held out"
    warn("Too few distinct rows to hold any out: the cut and the rates come from training rows.")
    return table, table, "training"


def split_by_time(table: Table, shares: Sequence[float]) -> list[Table]:
    """Periods that end as near to `shares` of the rows as equal times allow.

    A row that repeats an earlier one stays: a detector in use meets it too.
    """
    _, moment, counts = np.unique(instants(table), return_inverse=True, return_counts=True)
    if len(counts) <= len(shares):
        raise UnswayedError(
            f"A split by time needs {len(shares) + 1} different times, and the rows have "
            f"{len(counts)}."
        )
    reached, ends = counts.cumsum() / len(table), [0]
    for left, share in zip(range(len(shares), 0, -1), shares, strict=True):
        ends.append(ends[-1] + 1 + int(np.abs(reached[ends[-1] : -left] - share).argmin()))
    periods = []
    for start, end in pairwise([*ends, len(counts)]):
        periods.append(period := table[(start <= moment) & (moment < end)])
        for label in {0, 1} - set(period.y):
            first, last = (time_of(table, int(np.argmax(moment == m))) for m in (start, end - 1))
            raise UnswayedError(
                f"No row from {quoted(first)} to {quoted(last)} is {CLASSES[label]}. A split by "
                "time needs both classes in each period: collect them over the same span."
            )
    return periods
