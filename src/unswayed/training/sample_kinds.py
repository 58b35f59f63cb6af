"""Choosing the one kind of file that a detector is trained on.

A folder of programs may hold a few mail messages, and mail may have programs attached. A detector
that learnt from both would tell the kinds apart, and not the classes.
"""

from collections import Counter
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import NamedTuple

import numpy as np

from unswayed.data.table import Table
from unswayed.errors import UnswayedError, warn
from unswayed.extractors.kinds import extractor_of, find_kind
from unswayed.models.detector_model import DetectorModel
from unswayed.training.sharded_table import ShardedTable
from unswayed.util.arrays import BoolArray
from unswayed.util.text import format_count, format_list


class RowsOfOneKind(NamedTuple):
    """The rows that a detector is trained on."""

    table: ShardedTable
    record: str | None
    """The extractor and version that made the rows, or None if no row says."""


def rows_of_one_kind(table: ShardedTable, kind: str | None, role: str) -> RowsOfOneKind:
    """Leave out the rows of other extractors than one. Rows that name no extractor stay.

    Without a `kind`, that is the extractor whose smaller class has the most rows. `role` says in
    messages what the table is for.
    """
    counts = sum(table.shards.map(_count_records), Counter[tuple[str, int]]())
    extractors = {record: found for record, _ in counts if (found := extractor_of(record))}
    if not extractors:
        return RowsOfOneKind(table, None)

    def size(record: str) -> tuple[int, int]:
        by_class = counts[record, 0], counts[record, 1]
        return min(by_class), sum(by_class)

    chosen = find_kind(kind) if kind else extractors[max(sorted(extractors), key=size)]
    kept = sorted(record for record, extractor in extractors.items() if extractor is chosen)
    if len(kept) > 1:
        raise UnswayedError(
            f"The {role} rows come from several versions of one extractor: {format_list(kept)}. "
            "Extract all of them again with this release."
        )
    if others := extractors.keys() - kept:
        is_kept = np.concatenate(table.shards.map(partial(_has_none_of, others)))
        other_kinds = " or ".join(sorted({extractors[record].description for record in others}))
        advice = "" if kind else " To choose another kind, give --kind."
        warn(
            f"Left out {format_count(int(np.sum(~is_kept)), f'{role} row')} from {other_kinds}, "
            f"because the detector is for {chosen.description}.{advice}"
        )
        table = table[is_kept]
        used = set(chain.from_iterable(table.shards.map(_used_names)))
        table = replace(table, names=[name for name in table.names if name in used])
    return RowsOfOneKind(table, kept[0] if kept else None)


def unreproduced_names(table: ShardedTable, kind: str | None) -> set[str]:
    """Return, and warn of, the names that a detector for this kind of file must leave out.

    There are none unless some rows come from another tool than our extractor.
    """
    if kind is None or all(table.shards.map(_is_all_extracted)):
        return set()
    extractor = find_kind(kind)
    groups = extractor.unreproduced(table.names)
    left_out = set(chain.from_iterable(groups.values()))
    if left_out:
        counts = "; ".join(f"{phrase} ({len(groups[phrase]):,})" for phrase in sorted(groups))
        warn(
            f"Left out {format_count(len(left_out), 'feature')} that Unswayed cannot read from "
            f"{extractor.description} as the table's makers did: {counts}. If you will scan only "
            "such tables, keep them by giving the threat as a file, without --kind."
        )
    return left_out


def record_of_intended_kind(model: DetectorModel, kind: str | None) -> str | None:
    """Return the record for a model from another tool's table, if it is meant for this kind.

    A model without a record scans Windows programs, so those need none. For any other kind, the
    record keeps it from calling every program benign. The model's features must fit the kind.
    """
    if kind is None or (extractor := find_kind(kind)).name == "pe":
        return None
    misfit = extractor.check_vocabulary(model.vocabulary, model.expected_columns.used_features)
    return None if misfit else extractor.record


def _is_all_extracted(table: Table) -> bool:
    return all(map(extractor_of, set(_records(table))))


def _records(table: Table) -> list[str | None]:
    return [row.extractor if row else None for row in table.details or [None] * len(table)]


def _count_records(table: Table) -> Counter[tuple[str, int]]:
    """Count the rows of each extractor and label."""
    pairs = zip(_records(table), table.y.tolist(), strict=True)
    return Counter((record, label) for record, label in pairs if record)


def _has_none_of(records: set[str], table: Table) -> BoolArray:
    return np.array([record not in records for record in _records(table)], bool)


def _used_names(table: Table) -> list[str]:
    return [table.names[column] for column in np.unique(table.X.indices)]
