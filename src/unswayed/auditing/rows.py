"""The audit of a table: a status for each row, and the report that sums them up."""

from collections import Counter

import numpy as np

from unswayed.auditing.docket import Docket, Limits
from unswayed.auditing.portfolio import Portfolio
from unswayed.auditing.rewrites import RewriteAudit
from unswayed.auditing.stepping import with_steps
from unswayed.auditing.subject import Subject
from unswayed.auditing.unfolding import unfolded
from unswayed.auditing.walking import Walk
from unswayed.auditing.witnesses import Examiner
from unswayed.data.table import Table
from unswayed.errors import UnswayedError, warn
from unswayed.models.rows import Bits, dense
from unswayed.models.scorer import Scorer
from unswayed.results.audit import AuditedRow, AuditReport, Edit, Move, Status, Witness
from unswayed.threats import Threat
from unswayed.threats.lint import warn_of_idle_entries
from unswayed.threats.rewriting import MOST_BASES

DONORS = 8
_CROWDED = f"From some unknown rows, rewrites lead to over {MOST_BASES:,} others: too many to try."
# By label, then by whether the row is flagged.
_AS_IT_STANDS: dict[int, tuple[Status, Status]] = {
    -1: ("skipped", "skipped"),
    0: ("passed", "false_alarm"),
    1: ("missed", "unknown"),
}


def audit_scorer(scorer: Scorer, table: Table, seed: int) -> AuditReport:
    """As one step of longer work, which an interruption must end."""
    report = audit_table(Subject.of(scorer), table, scorer.threat, Limits(), seed)
    if report.stopped == "interrupted":
        raise KeyboardInterrupt
    return report


def audit_table(
    subject: Subject, table: Table, threat: Threat | Walk, limits: Limits, seed: int
) -> AuditReport:
    if not np.any(table.y >= 0):
        raise UnswayedError("No row has a label. Name the label's column with --label-column.")
    if isinstance(threat, Threat) and threat != subject.threat:
        warn_of_idle_entries(threat, {*subject.sight.vocabulary, *table.names})
    subject.sight.warn_if_foreign(table.names)
    if not subject.is_trusted:
        warn(subject.notes[0])
    flags = subject.flags(subject.sight.encode(table))
    rows = [
        AuditedRow(name, label if label >= 0 else None, _AS_IT_STANDS[label][flag])
        for name, label, flag in zip(table.ids, table.y.tolist(), flags.tolist(), strict=True)
    ]

    copies = _equal_rows(table, (table.y == 1) & flags)
    docket, interrupted = Docket[Witness](len(copies), limits), False
    beyond: list[str] = []
    try:
        if cases := [first for first, *_ in copies]:
            beyond = _settle(subject, threat, table, cases, docket, seed % 2**64)
    except KeyboardInterrupt:
        interrupted = True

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
    stop, notes = docket.shortfall(interrupted)
    if uses and threat == subject.threat:
        notes += subject.notes_if_evaded
    notes = [*subject.notes, *beyond, *notes]
    return AuditReport.of(subject.title, threat.describe(), rows, uses, subject.margin, stop, notes)


def _settle(
    subject: Subject,
    threat: Threat | Walk,
    table: Table,
    cases: list[int],
    docket: Docket[Witness],
    seed: int,
) -> list[str]:
    """Returns notes on what was beyond it."""
    if isinstance(threat, Walk):
        return threat.settle(subject, table[cases], docket)
    donors = _donors(subject, table)

    def settle(plain: Threat, rows: Table, docket: Docket[Witness]) -> None:
        examiner = Examiner(subject, plain)
        Portfolio(subject, plain, rows, donors, docket, examiner, seed).run()
        if docket.is_open.any() and (seen := unfolded(subject, plain, rows)):
            Portfolio(seen, plain, rows, _donors(seen, table), docket, examiner, seed).run()

    if not threat.rewrite:
        settle(threat, table[cases], docket)
        return []
    is_crowded = RewriteAudit(subject, threat, table[cases], docket, settle).run(donors, seed)
    return [_CROWDED] * is_crowded


def _equal_rows(table: Table, chosen: Bits) -> list[list[int]]:
    X, groups = table.X, dict[bytes, list[int]]()
    for row in np.flatnonzero(chosen).tolist():
        groups.setdefault(X.indices[X.indptr[row] : X.indptr[row + 1]].tobytes(), []).append(row)
    return list(groups.values())


def _donors(subject: Subject, table: Table) -> Bits:
    """The lowest-scoring benign rows, one for each score, and at last all features at once."""
    benign = subject.sight.encode(table[table.y == 0])
    lowest = np.unique(subject.score(benign), return_index=True)[1][:DONORS]
    return np.vstack([dense(benign[lowest]), np.ones(benign.shape[1], bool)])


def _moves(threat: Threat | Walk, before: list[str], witness: Witness) -> list[tuple[str, Move]]:
    """For each step, a name for it and its kind."""
    rules = threat if isinstance(threat, Threat) else Threat()

    def title(step: Edit) -> str:
        if step.rewrite:
            return " + ".join(rules.rewrite[step.rewrite - 1].source)
        return (step.remove + step.add)[0]

    return [(title(s), s.move) for s in witness.steps or with_steps(rules, before, witness)]
