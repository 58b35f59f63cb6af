"""The audit of a table: bounds prove, a search evades, and what neither settles is unknown."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_matrix

from unswayed.attacks.greedy import search
from unswayed.attacks.space import SearchSpace
from unswayed.data.rows import Row
from unswayed.data.table import Table, table_of
from unswayed.errors import UnswayedError
from unswayed.models.scorer import Scorer, dense
from unswayed.models.trees import Bits, Floats
from unswayed.progress import progress
from unswayed.proofs.bounds import least_score
from unswayed.results import AuditedRow, AuditReport, Status, Witness
from unswayed.threats import Threat
from unswayed.threats.lint import warn_of_idle_entries
from unswayed.threats.moves import Freedom

DONORS = 16
_ROWS_AT_ONCE = 256
# By label, then by whether the row is flagged.
_AS_IT_STANDS: dict[int, tuple[Status, Status]] = {
    -1: ("skipped", "skipped"),
    0: ("passed", "false_alarm"),
    1: ("missed", "unknown"),
}


def audit_table(scorer: Scorer, table: Table, threat: Threat) -> AuditReport:
    if not np.any(table.y >= 0):
        raise UnswayedError("No row has a label. Name the label's column with --label-column.")
    names = {*scorer.vocabulary, *table.names}
    if threat != scorer.threat:
        warn_of_idle_entries(threat, names)
    scorer.warn_if_foreign(table.names)
    X = scorer.encode(table)
    scores, _ = scorer.scores_and_floors(X)
    rows = [
        AuditedRow(name, label if label >= 0 else None, _AS_IT_STANDS[label][score > 0])
        for name, label, score in zip(table.ids, table.y.tolist(), scores.tolist(), strict=True)
    ]

    caught = np.flatnonzero((table.y == 1) & (scores > 0))
    freedom = Freedom.of(threat, scorer.view, scorer.features, names)
    proved = least_score(scorer, X[caught], freedom) > 0
    for i in caught[proved]:
        rows[i].status = "proved"
    donors = _donors(X[table.y == 0], scores[table.y == 0])
    for i, witness in _witnesses(scorer, threat, table, caught[~proved], donors):
        rows[i].status, rows[i].witness = "evaded", witness
    return AuditReport.of(threat.describe(), rows)


def _donors(benign: csr_matrix, scores: Floats) -> Bits:
    """The lowest-scoring benign rows, one for each score, and at last all features at once."""
    lowest = np.unique(scores, return_index=True)[1][:DONORS]
    return np.vstack([dense(benign[lowest]), np.ones(benign.shape[1], bool)])


def _witnesses(
    scorer: Scorer, threat: Threat, table: Table, open_rows: NDArray[np.intp], donors: Bits
) -> Iterator[tuple[int, Witness]]:
    """The search is not trusted: each find is checked by name against the threat and the model."""
    if not len(open_rows):
        return
    space, known = SearchSpace(scorer, threat), set(scorer.vocabulary)
    with progress("Searching", "rows", len(open_rows)) as advance:
        for start in range(0, len(open_rows), _ROWS_AT_ONCE):
            chunk = open_rows[start : start + _ROWS_AT_ONCE]
            found, ends = search(scorer, space, space.origin(table[chunk]), donors)
            finds, changed = [], []
            for i, end in zip(chunk[found].tolist(), ends[found], strict=True):
                before = table.features(i)
                witness = space.witness(before, end)
                after = witness.applied_to(before)
                if threat.allows(before, after, known):
                    finds.append((i, witness))
                    changed.append(Row(table.ids[i], features=after))
            passes = scorer.score(table_of(changed)) <= 0
            yield from (find for find, passed in zip(finds, passes, strict=True) if passed)
            advance(len(chunk))
