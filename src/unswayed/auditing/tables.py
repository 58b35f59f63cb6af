"""The audit of a table: a status for each row, and the report that sums them up."""

from collections import Counter
from collections.abc import Callable

import numpy as np
from scipy.sparse import csr_matrix

from unswayed.auditing.caveats import caveats_of_certificates, caveats_of_rates, caveats_of_table
from unswayed.auditing.ground import Ground
from unswayed.auditing.settling import settle
from unswayed.auditing.stepping import witness_steps
from unswayed.auditing.tracker import AuditTracker, TimeLimits
from unswayed.auditing.walking import Walk
from unswayed.data.table import Table
from unswayed.errors import UnswayedError, warn
from unswayed.models.detector_model import DetectorModel
from unswayed.models.target import TargetModel
from unswayed.results.audit import AuditedRow, AuditReport, Edit, Move, Status, Witness
from unswayed.threats import Threat
from unswayed.threats.lint import warn_of_unmatched_entries
from unswayed.threats.rewriting import MAX_REWRITE_STATES
from unswayed.util.arrays import BoolArray, IndexArray
from unswayed.util.cluster import Cluster

DONORS = 8
_CROWDED = (
    f"From some unknown rows, rewrites lead to over {MAX_REWRITE_STATES:,} others: too many to try."
)
# By label, then by whether the row is flagged.
_AS_IT_STANDS: dict[int, tuple[Status, Status]] = {
    -1: ("skipped", "skipped"),
    0: ("passed", "false_alarm"),
    1: ("missed", "unknown"),
}


def audit_detector_model(scorer: DetectorModel, table: Table, seed: int) -> AuditReport:
    """As one step of longer work, which an interruption must end."""
    report = audit_table(
        TargetModel.from_detector_model(scorer), table, scorer.threat, TimeLimits(), seed
    )
    if report.stopped == "interrupted":
        raise KeyboardInterrupt
    return report


def audit_table(
    subject: TargetModel,
    table: Table,
    threat: Threat | Walk,
    limits: TimeLimits,
    seed: int,
    cluster: Cluster | None = None,
) -> AuditReport:
    if not np.any(table.y >= 0):
        raise UnswayedError("No row has a label. Name the label's column with --label-column.")
    if isinstance(threat, Threat) and threat != subject.threat:
        warn_of_unmatched_entries(threat, {*subject.encoder.vocabulary, *table.names})
    caveats = caveats_of_table(subject, table)
    if not subject.is_verifiable:
        warn(subject.notes[0])
    flags = subject.predict(X := subject.encoder.encode(table))
    rows = [
        AuditedRow(name, label if label >= 0 else None, _AS_IT_STANDS[label][flag])
        for name, label, flag in zip(table.ids, table.y.tolist(), flags.tolist(), strict=True)
    ]

    caveats += caveats_of_rates(subject, rows)

    def decide(model: TargetModel, cases: IndexArray, docket: AuditTracker[Witness]) -> list[str]:
        if isinstance(threat, Walk):
            return threat.settle(model, table[cases], docket)
        donors = _donors(model, table, X)
        ground = Ground(model, threat.after_rewrites(), table.names, donors)
        settle(ground, threat, table.X[cases], docket, seed % 2**64, cluster)
        return []

    copies = _equal_rows(table, (table.y == 1) & flags)
    cases = np.array([first for first, *_ in copies], np.intp)
    docket, interrupted = AuditTracker[Witness](len(copies), limits), False
    unconfirmed, beyond = list(subject.alternatives), []
    try:
        beyond = decide(subject, cases, docket) if len(cases) else []
        while unconfirmed:
            _confirm_proofs(unconfirmed[0], X, cases, docket, decide)
            del unconfirmed[0]
    except KeyboardInterrupt:
        interrupted = True
    if unconfirmed:
        docket.reopen(docket.proved)
    beyond += [_CROWDED] * bool(np.any(docket.hit_branch_limit & docket.is_open))

    uses: Counter[tuple[str, Move]] = Counter()
    for case, outcome in docket.outcomes.items():
        same = [rows[i] for i in copies[case]]
        if isinstance(outcome, Witness):
            moves = _moves(threat, table.features(copies[case][0]), outcome)
            uses.update(dict.fromkeys(moves, len(same)))
            for row in same:
                row.status, row.witness, row.changes = "evaded", outcome, len(moves)
        else:
            for row in same:
                row.status, row.proof = "proved", outcome
    stop, notes = docket.stop_reason(interrupted)
    if uses and threat == subject.threat:
        notes += subject.notes_if_evaded
        caveats += caveats_of_certificates(subject, X, rows)
    notes = [*subject.notes, *beyond, *notes, *caveats]
    return AuditReport.from_rows(
        subject.title, threat.describe(), rows, uses, subject.margin, stop, notes
    )


def _confirm_proofs(
    alternative: TargetModel,
    X: csr_matrix,
    cases: IndexArray,
    docket: AuditTracker[Witness],
    decide: Callable[[TargetModel, IndexArray, AuditTracker[Witness]], object],
) -> None:
    """Keep only the proofs that hold for another reading of the model too. The rest are unknown."""
    proved = docket.proved
    flagged = proved[alternative.predict(X[cases[proved]])]
    held = flagged[:0]
    if (
        len(flagged)
        and alternative.is_verifiable
        and (second := docket.subset(flagged)) is not None
    ):
        second.is_solved[:] = False
        decide(alternative, cases[flagged], second)
        held = flagged[second.proved]
    docket.reopen(np.setdiff1d(proved, held))


def _equal_rows(table: Table, chosen: BoolArray) -> list[list[int]]:
    X, groups = table.X, dict[bytes, list[int]]()
    for row in np.flatnonzero(chosen).tolist():
        groups.setdefault(X.indices[X.indptr[row] : X.indptr[row + 1]].tobytes(), []).append(row)
    return list(groups.values())


def _donors(subject: TargetModel, table: Table, X: csr_matrix) -> Table:
    """The lowest-scoring benign rows, one for each score."""
    benign = np.flatnonzero(table.y == 0)
    return table[benign[np.unique(subject.score(X[benign]), return_index=True)[1][:DONORS]]]


def _moves(threat: Threat | Walk, before: list[str], witness: Witness) -> list[tuple[str, Move]]:
    """For each step, a name for it and its kind."""
    rules = threat if isinstance(threat, Threat) else Threat()

    def title(step: Edit) -> str:
        if step.rewrite:
            return " + ".join(rules.rewrite[step.rewrite - 1].source)
        return (step.remove + step.add)[0]

    return [(title(s), s.move) for s in witness.steps or witness_steps(rules, before, witness)]
