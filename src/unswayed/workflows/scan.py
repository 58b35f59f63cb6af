"""Verdicts for programs, folders and tables, a batch at a time."""

from collections.abc import Iterable, Iterator
from math import inf

from scipy.sparse import csr_matrix

from unswayed.data.rows import Row
from unswayed.data.stream import Encoder
from unswayed.errors import UnswayedError
from unswayed.models.scorer import Scorer
from unswayed.progress import progress
from unswayed.proofs.explanation import carrying_features
from unswayed.results.detection import Verdict
from unswayed.training.drift import Drift
from unswayed.training.model import StoredModel


def scan(model: StoredModel, rows: Iterable[Row], explain: bool) -> Iterator[list[Verdict]]:
    scorer, drift, is_foreign = model.scorer, Drift(model), None
    encoder = Encoder(scorer.sight.column_of, len(scorer.features))
    with progress("Scanning", "inputs") as advance:
        for batch, X in encoder.batches(drift.watch(rows), keep_names=explain):
            if is_foreign is None:
                is_foreign = scorer.sight.warn_if_foreign(encoder.keys())
            verdicts = _verdicts(scorer, batch, X)
            if explain:
                _explain(scorer, batch, X, verdicts)
            yield verdicts
            advance(len(batch))
    if is_foreign is None:
        raise UnswayedError("There is nothing to scan: the inputs hold no row and no program.")
    if not is_foreign:
        drift.warn("The model's rates may not hold: run `calibrate` on benign inputs like these.")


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
