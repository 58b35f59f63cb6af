"""Runs a loaded detector over streams of rows, for `scan`, `diff` and `calibrate`.

Rows are encoded and scored a batch at a time, so memory use does not grow with the input. This
module imports neither scikit-learn nor SciPy, which would slow down the start of those commands.
"""

from __future__ import annotations

from array import array
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from math import inf
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from unswayed.data.expected import ExpectedColumns
from unswayed.data.groups import GroupCollector
from unswayed.data.row_batch import RowBatch, row_batches
from unswayed.data.rows import Row, TrustedRow
from unswayed.data.table import table_from_batches, table_from_rows
from unswayed.errors import warn
from unswayed.extractors.inputs import warn_if_unreadable
from unswayed.extractors.kinds import ModelKinds
from unswayed.extractors.reader import SampleReader
from unswayed.extractors.signers import with_signers
from unswayed.models.bundle import ModelBundle
from unswayed.models.detector_model import DetectorModel
from unswayed.results.detection import Verdict
from unswayed.threats.domains import plain_number
from unswayed.training.drift import DriftMonitor
from unswayed.training.seen_rows import fingerprint_of
from unswayed.util.arrays import FloatArray
from unswayed.util.binary_rows import BinaryMatrix
from unswayed.util.checks import check_fraction
from unswayed.util.progress import progress_bar
from unswayed.util.text import format_count, quote

if TYPE_CHECKING:
    from unswayed.extractors.authenticode.trust import TrustedSigners


class ScoredBatch(NamedTuple):
    """Consecutive rows with their scores. The numbers of an unreadable row mean nothing."""

    rows: list[Row]
    """As in `RowBatch`: they are whole only if they were given whole."""
    X: BinaryMatrix
    raw_scores: dict[str, FloatArray]
    """Each submodel's scores, before its threshold applies."""
    scores: FloatArray
    """A sample is flagged if its score is above 0."""
    floors: FloatArray | None
    """The certified lower bounds on the scores, or None if the detector has no core."""
    outside: dict[int, str]
    """The rows that lie outside the detector's domains, each with a note. Their floor is -inf."""


@dataclass(frozen=True)
class Scorer:
    """Scores streams of rows with one detector.

    Keep a scorer for as long as its model is in use: the model's encoder remembers the columns of
    recent names, and its trees are prepared for traversal only once.

    Several threads may use a scorer at once, each with its own stream of rows. The state of a
    stream lives in the generator that handles it, and all that is shared is caches whose values
    never change. A scorer can also be pickled, which is how it reaches Dask workers.
    """

    model: DetectorModel
    kinds: ModelKinds
    expected: ExpectedColumns

    @classmethod
    def from_bundle(cls, bundle: ModelBundle) -> Scorer:
        expected = bundle.expected_columns
        kinds = ModelKinds(bundle.extractor, bundle.model.vocabulary, expected.used_features)
        return cls(bundle.model, kinds, expected)

    def reader(self, trusted: TrustedSigners | None = None) -> SampleReader:
        """Return a reader that gives files the features which this detector was trained on.

        Programs from the `trusted` signers, which `load_trusted_signers` reads, will be benign.
        """
        reader = SampleReader(self.kinds)
        return with_signers(reader, as_features=self.model.knows_signers, trusted=trusted)

    def scan_rows(self, rows: Iterable[Row], *, explain: bool = False) -> Iterator[list[Verdict]]:
        """Yield a verdict for each row, in order and a batch at a time.

        With `explain`, each certified verdict names a few features that are enough to certify it.
        """
        return (self.scan_batch(batch, explain=explain) for batch in row_batches(rows))

    def scan_batch(self, batch: RowBatch, *, explain: bool = False) -> list[Verdict]:
        """Return a verdict for each row of one batch."""
        scored = self._score(batch)
        radii = self.model.radii(scored.X, scored.floors, scored.raw_scores)
        floors = [None] * len(batch.rows) if scored.floors is None else scored.floors.tolist()
        rows = (self.kinds.checked(row) if row.extractor else row for row in batch.rows)
        verdicts = list(map(_make_verdict, rows, scored.scores.tolist(), floors, radii.tolist()))
        for index, note in scored.outside.items():
            verdict = verdicts[index]
            verdict.floor = None
            verdict.note = f"{verdict.note} {note}" if verdict.note else note
        if explain:
            self._add_explanations(batch, scored.X, verdicts)
        return verdicts

    def score_rows(self, rows: Iterable[Row]) -> Iterator[ScoredBatch]:
        """Yield the rows in batches, with their scores and floors."""
        return map(self._score, row_batches(rows))

    def submodel_scores(
        self, rows: Iterable[Row]
    ) -> Iterator[tuple[list[Row], dict[str, FloatArray]]]:
        """Yield the rows in batches, with each submodel's scores before its threshold applies."""
        for batch in row_batches(rows):
            X, _ = self._encode(batch)
            yield batch.rows, self.model.submodel_scores(X)

    def _score(self, batch: RowBatch) -> ScoredBatch:
        X, outside = self._encode(batch)
        raw_scores = self.model.submodel_scores(X)
        scores, floors = self.model.scores_and_floors(X, raw_scores)
        if floors is not None:
            floors[list(outside)] = -inf
        return ScoredBatch(
            rows=batch.rows,
            X=X,
            raw_scores=raw_scores,
            scores=scores,
            floors=floors,
            outside=outside,
        )

    def _encode(self, batch: RowBatch) -> tuple[BinaryMatrix, dict[int, str]]:
        """Return the encoding of a batch, and its rows that are outside the domains."""
        model = self.model
        if self.expected.reads_words:
            for row in batch.rows:
                if row.values and not row.unreadable:
                    self.expected.refuse_unread_text(row.values.items(), f"Row {quote(row.id)}")
        if model.values:
            table = table_from_batches([batch])
            return model.encode(table), model.rows_outside(table)
        outside = {}
        if with_values := [index for index, row in enumerate(batch.rows) if row.values]:
            outside = model.rows_outside(table_from_rows(map(batch.row, with_values)))
        notes = {with_values[row]: note for row, note in outside.items()}
        return model.encoder.encode_batch(batch), notes

    def _add_explanations(self, batch: RowBatch, X: BinaryMatrix, verdicts: list[Verdict]) -> None:
        """Fill in each certified verdict's `explanation`, with names as its row spells them."""
        from unswayed.verifiers.explanation import sufficient_features, sufficient_values

        model = self.model
        certified = [index for index, verdict in enumerate(verdicts) if verdict.certified]
        if not model.core or not certified:
            return
        if model.values:
            explanations = sufficient_values(model, X.tocsr()[certified])
        else:
            explanations = sufficient_features(
                model.core, X[np.array(certified)], model.sensitivity
            )
        column_of_code = model.encoder.columns_of(batch.names)
        for index, columns in zip(certified, explanations, strict=True):
            codes = batch.codes[batch.starts[index] : batch.starts[index + 1]]
            listed = column_of_code.take(codes).tolist()
            valued = batch.rows[index].values or {}
            # A column takes the row's first name for it, or else the model's name.
            others = {model.encoder.column_of(name): name for name in reversed(valued)}
            evidence = [
                batch.names[codes[listed.index(column)]]
                if column in listed
                else others.get(column, model.features[column])
                for column in columns
            ]
            if model.values:
                row = batch.row(index)
                evidence = [_describe_value(row, name) for name in evidence]
            verdicts[index].explanation = sorted(evidence)


def _describe_value(row: Row, name: str) -> str:
    """Say which value a row has in one feature, as in "Subsystem = 2"."""
    value = (row.values or {}).get(name, int(name in (row.features or ())))
    if value is None:
        return f"{name} is missing"
    return f"{name} = {quote(value) if isinstance(value, str) else plain_number(value)}"


def _make_verdict(row: Row, score: float, floor: float | None, radius: float) -> Verdict:
    """Turn a row's numbers into its verdict. An unreadable row is never called benign."""
    if isinstance(row, TrustedRow) and not row.unreadable:
        return Verdict(
            row.id,
            "benign",
            score=score,
            floor=None,
            certified=False,
            reason=row.trusted_because,
            sha256=row.sha256,
        )
    reason = row.unreadable or (row.unreadable_unless_flagged if score <= 0 else None)
    if reason:
        return Verdict(
            row.id,
            "unreadable",
            score=None,
            floor=None,
            certified=False,
            reason=reason,
            sha256=row.sha256,
        )
    if score <= 0:
        return Verdict(
            row.id,
            "benign",
            score=score,
            floor=floor,
            certified=False,
            note=row.note,
            sha256=row.sha256,
        )
    return Verdict(
        row.id,
        "malicious",
        score=score,
        floor=floor,
        certified=floor is not None and floor > 0,
        radius="unlimited" if radius == inf else int(radius),
        note=row.note,
        sha256=row.sha256,
    )


class CalibrationResult(NamedTuple):
    """A detector with new thresholds."""

    bundle: ModelBundle
    n_unreadable: int
    """How many of the rows were left out because they were unreadable."""


def calibrate_on_rows(
    bundle: ModelBundle,
    rows: Iterable[Row],
    fpr: float,
    confidence: float | None,
    files: Sequence[str] = (),
    collector: GroupCollector | None = None,
) -> CalibrationResult:
    """Score the benign rows of a stream, and set a detector's thresholds on those scores.

    Both the `calibrate` command and `Detector.calibrate` come here. `training/calibration.py` has
    the statistics, and explains `fpr` and `confidence`. `files` are names for the model's record.
    With a `collector`, the calibration is by the groups that it forms.
    """
    # Imported here because it loads scipy.special, which a scan should not have to wait for.
    from unswayed.training.calibration import BenignScores, calibrate

    check_fraction("fpr", fpr)
    if confidence is not None:
        check_fraction("confidence", confidence)

    scorer = Scorer.from_bundle(bundle)
    benign_filter = _BenignFilter(keeps_copies=collector is not None)
    drift = DriftMonitor(bundle)
    benign_rows = benign_filter.apply(map(scorer.kinds.checked, rows))
    benign_rows = drift.watch(collector.watch(benign_rows) if collector else benign_rows)
    score_batches = {name: [np.empty(0)] for name in bundle.model.named_submodels}
    fingerprints = array("q")
    with progress_bar("Scoring", "inputs") as advance:
        for batch, scores in scorer.submodel_scores(benign_rows):
            fingerprints.extend(fingerprint_of(row.features or (), row.values) for row in batch)
            for name, batches in score_batches.items():
                batches.append(scores[name])
            advance(len(batch))
    if benign_filter.n_malicious:
        warn(f"Left out {format_count(benign_filter.n_malicious, 'row')} labelled malicious.")

    benign = BenignScores(
        scores={name: np.concatenate(batches) for name, batches in score_batches.items()},
        fingerprints=np.array(fingerprints, np.int64),
        drift=drift,
        files=list(files),
        n_repeats=benign_filter.n_repeats,
    )
    if collector:
        benign = benign.grouped(collector.groups())
    return CalibrationResult(
        bundle=calibrate(bundle, benign, fpr, confidence), n_unreadable=benign_filter.n_unreadable
    )


@dataclass
class _BenignFilter:
    """Selects the rows that calibration may use, and counts the others."""

    keeps_copies: bool
    """Whether copies of a file pass, because they are sorted out once their groups are known."""
    n_unreadable: int = 0
    n_malicious: int = 0
    n_repeats: int = 0

    def apply(self, rows: Iterable[Row]) -> Iterator[Row]:
        """Yield the readable rows that are not labelled malicious, and each file only once.

        Copies of a file, which share a SHA-256 digest, are not independent samples. Different
        files that happen to have the same features are, so each of those counts.
        """
        seen_digests: set[str] = set()
        for row in rows:
            digest = "" if self.keeps_copies else row.digest
            if row.unreadable:
                warn_if_unreadable(row)
                self.n_unreadable += 1
            elif row.label == 1:
                self.n_malicious += 1
            elif digest and digest in seen_digests:
                self.n_repeats += 1
            else:
                seen_digests.add(digest)
                yield row
