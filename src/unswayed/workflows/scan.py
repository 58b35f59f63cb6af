"""Verdicts for programs, folders and tables, a batch at a time."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import inf
from pathlib import Path

from msgspec.structs import replace
from scipy.sparse import csr_matrix

from unswayed.data.rows import ReadOptions, Row
from unswayed.data.stream import Encoder
from unswayed.errors import UnswayedError
from unswayed.extractors.chunks import Chunk, split_inputs
from unswayed.extractors.inputs import read_inputs
from unswayed.models.bundle import ModelBundle
from unswayed.models.detector_model import DetectorModel
from unswayed.results.detection import Verdict
from unswayed.training.drift import Drift
from unswayed.util.cluster import Cluster, distributed_map
from unswayed.util.progress import progress
from unswayed.verifiers.explanation import sufficient_features

_SAMPLE_OF_A_PIECE = 128


def scan(
    model: ModelBundle,
    inputs: Sequence[Path],
    options: ReadOptions,
    explain: bool,
    jobs: int | None,
    cluster: Cluster | None,
) -> Iterator[list[Verdict]]:
    scanner, drift, is_empty = _Scanner(model.model, explain), Drift(model), True
    expected = model.model.expected_columns
    if cluster is None:
        batches = scanner.batches(drift.watch(read_inputs(inputs, options, jobs, [expected])))
    else:
        batches = _gathered(
            distributed_map(scanner, cluster)(split_inputs(inputs, options, [expected])), drift
        )
    with progress("Scanning", "inputs") as advance:
        for verdicts in filter(None, batches):
            if is_empty:
                is_empty, is_foreign = (
                    False,
                    model.model.encoder.warn_if_unrelated(drift.first_names),
                )
            yield verdicts
            advance(len(verdicts))
    if is_empty:
        raise UnswayedError("There is nothing to scan: the inputs hold no row and no program.")
    if not is_foreign:
        expected.check_names(drift.first_names)
        drift.warn("The model's rates may not hold: run `calibrate` on benign inputs like these.")


@dataclass(frozen=True)
class _Scanner:
    scorer: DetectorModel
    explain: bool

    def __call__(self, piece: Chunk) -> tuple[list[Verdict], list[Row]]:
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
        return Encoder(self.scorer.encoder.column_of, len(self.scorer.features))


def _gathered(
    results: Iterable[tuple[list[Verdict], list[Row]]], drift: Drift
) -> Iterator[list[Verdict]]:
    for verdicts, sample in results:
        for row in sample:
            drift.see(row)
        yield verdicts


def _verdicts(scorer: DetectorModel, rows: list[Row], X: csr_matrix) -> list[Verdict]:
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


def _explain(
    scorer: DetectorModel, rows: list[Row], X: csr_matrix, verdicts: list[Verdict]
) -> None:
    certified = [i for i, verdict in enumerate(verdicts) if verdict.certified]
    carriers = (
        sufficient_features(scorer.core, X[certified], scorer.sensitivity) if scorer.core else []
    )
    for i, columns in zip(certified, carriers, strict=True):
        spelling = {
            scorer.encoder.column_of(name): name for name in reversed(rows[i].features or ())
        }
        verdicts[i].explanation = sorted(spelling[column] for column in columns)
