"""Verdicts for programs, folders and tables, a batch at a time."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path

from scipy.sparse import csr_matrix

from unswayed.data.programs import find_programs, may_be_program, read_programs
from unswayed.data.readers import TABLE_SUFFIXES, read_rows, table_suffix
from unswayed.data.rows import LabelReader, ReadOptions, Row
from unswayed.data.stream import Encoder
from unswayed.errors import UnswayedError
from unswayed.models.scorer import Scorer
from unswayed.progress import progress
from unswayed.proofs.explanation import carrying_features
from unswayed.results.detection import Verdict


def scan(
    scorer: Scorer,
    inputs: Sequence[Path],
    options: ReadOptions,
    *,
    explain: bool = False,
    jobs: int | None = None,
) -> Iterator[list[Verdict]]:
    first = True
    encoder = Encoder(scorer.sight.column_of, len(scorer.features))
    with progress("Scanning", "inputs") as advance:
        for batch, X in encoder.batches(_rows(inputs, options, jobs), keep_names=explain):
            if first:
                scorer.sight.warn_if_foreign(encoder.keys())
                first = False
            yield _verdicts(scorer, batch, X, explain)
            advance(len(batch))
    if first:
        raise UnswayedError("There is nothing to scan: the inputs hold no row and no program.")


def _rows(inputs: Sequence[Path], options: ReadOptions, jobs: int | None) -> Iterator[Row]:
    for path in inputs:
        if not path.exists():
            raise UnswayedError(f"{path}: there is no such file or folder.")
    for are_tables, paths in groupby(inputs, _is_table):
        if are_tables:
            for path in paths:
                yield from read_rows(path, options, LabelReader(options), [])
        else:
            yield from read_programs((p for path in paths for p in find_programs(path)), jobs)


def _is_table(path: Path) -> bool:
    """A program stays a program whatever its author has named it."""
    return table_suffix(path) in TABLE_SUFFIXES and not path.is_dir() and not may_be_program(path)


def _verdicts(scorer: Scorer, rows: list[Row], X: csr_matrix, explain: bool) -> list[Verdict]:
    scores, floors = scorer.scores_and_floors(X)
    bounds = [None] * len(rows) if floors is None else floors.tolist()
    verdicts = list(map(_verdict, rows, scores.tolist(), bounds))
    if explain and scorer.core:
        certified = [i for i, verdict in enumerate(verdicts) if verdict.certified]
        for i, columns in zip(certified, carrying_features(scorer.core, X[certified]), strict=True):
            spelling = {
                scorer.sight.column_of(name): name for name in reversed(rows[i].features or ())
            }
            verdicts[i].explanation = sorted(spelling[column] for column in columns)
    return verdicts


def _verdict(row: Row, score: float, floor: float | None) -> Verdict:
    if row.unreadable:
        return Verdict(row.id, "unreadable", None, None, False, reason=row.unreadable)
    certified = floor is not None and floor > 0
    return Verdict(
        row.id, "malicious" if score > 0 else "benign", score, floor, certified, note=row.note
    )
