"""Verdicts for programs, folders and tables, a batch at a time."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import inf
from pathlib import Path

from msgspec.structs import replace
from scipy.sparse import csr_matrix

from unswayed.cluster import Cluster, spread
from unswayed.data.inputs import read_inputs
from unswayed.data.pieces import Piece, pieces_of
from unswayed.data.rows import ReadOptions, Row
from unswayed.data.stream import Encoder
from unswayed.errors import UnswayedError
from unswayed.models.scorer import Scorer
from unswayed.progress import progress
from unswayed.proofs.explanation import carrying_features
from unswayed.results.detection import Verdict
from unswayed.training.drift import Drift
from unswayed.training.model import StoredModel

_SAMPLE_OF_A_PIECE = 128


def scan(
    model: StoredModel,
    inputs: Sequence[Path],
    options: ReadOptions,
    explain: bool,
    jobs: int | None,
    cluster: Cluster | None,
) -> Iterator[list[Verdict]]:
    scanner, drift, is_empty = _Scanner(model.scorer, explain), Drift(model), True
    expected = model.scorer.expected_columns
    if cluster is None:
        batches = scanner.batches(drift.watch(read_inputs(inputs, options, jobs, [expected])))
    else:
        batches = _gathered(spread(scanner, cluster)(pieces_of(inputs, options, [expected])), drift)
    with progress("Scanning", "inputs") as advance:
        for verdicts in filter(None, batches):
            if is_empty:
                is_empty, is_foreign = False, model.scorer.sight.warn_if_foreign(drift.first_names)
            yield verdicts
            advance(len(verdicts))
    if is_empty:
        raise UnswayedError("There is nothing to scan: the inputs hold no row and no program.")
    if not is_foreign:
        expected.check_names(drift.first_names)
        drift.warn("The model's rates may not hold: run `calibrate` on benign inputs like these.")


@dataclass(frozen=True)
class _Scanner:
    scorer: Scorer
    explain: bool

    def __call__(self, piece: Piece) -> tuple[list[Verdict], list[Row]]:
        """The verdicts, and some of the rows to watch for drift."""
        rows = list(piece())
        sample = list(map(replace, rows[:: 1 + len(rows) // _SAMPLE_OF_A_PIECE]))
        return [verdict for batch in self.batches(rows) for verdict in batch], sample

    def batches(self, rows: Iterable[Row]) -> Iterator[list[Verdict]]:
        for batch, X in self._encoder.batches(rows, keep_names=self.explain):
            verdicts = _verdicts(self.scorer, batch, X)
            if self.explain:
                _explain(self.scorer, batch, X, verdicts)
            yield verdicts

    @cached_property
    def _encoder(self) -> Encoder:
        return Encoder(self.scorer.sight.column_of, len(self.scorer.features))


def _gathered(
    results: Iterable[tuple[list[Verdict], list[Row]]], drift: Drift
) -> Iterator[list[Verdict]]:
    for verdicts, sample in results:
        for row in sample:
            drift.see(row)
        yield verdicts


def _verdicts(scorer: Scorer, rows: list[Row], X: csr_matrix) -> list[Verdict]:
    scores, floors = scorer.scores_and_floors(X)
    radii = scorer.radii(X, floors)
    bounds = [None] * len(rows) if floors is None else floors.tolist()
    return list(map(_verdict, rows, scores.tolist(), bounds, radii.tolist()))


def _verdict(row: Row, score: float, floor: float | None, radius: float) -> Verdict:
    if row.unreadable:
        return Verdict(row.id, "unreadable", None, None, False, reason=row.unreadable)
    if score <= 0:
        return Verdict(row.id, "benign", score, floor, False, note=row.note)
    certified = floor is not None and floor > 0
    verdict = Verdict(row.id, "malicious", score, floor, certified, note=row.note)
    verdict.radius = "unlimited" if radius == inf else int(radius)
    return verdict


def _explain(scorer: Scorer, rows: list[Row], X: csr_matrix, verdicts: list[Verdict]) -> None:
    certified = [i for i, verdict in enumerate(verdicts) if verdict.certified]
    carriers = carrying_features(scorer.core, X[certified], scorer.leaning) if scorer.core else []
    for i, columns in zip(certified, carriers, strict=True):
        spelling = {scorer.sight.column_of(name): name for name in reversed(rows[i].features or ())}
        verdicts[i].explanation = sorted(spelling[column] for column in columns)
