"""Signs that an audit's rates mislead. Each becomes a warning, and a note in the report."""

from collections import Counter
from collections.abc import Iterable, Iterator

import numpy as np
from scipy.sparse import csr_matrix

from unswayed.data.labels import CLASSES
from unswayed.data.table import Table, headers_of
from unswayed.errors import warn
from unswayed.models.target import TargetModel
from unswayed.results.audit import AuditedRow
from unswayed.training.seen import fingerprints_of, were_seen
from unswayed.util.text import format_count, format_list

# A rate above one half is suspect, if it is measured on at least so many rows. Our own detectors
# can miss more than half on purpose, when they are cut for very few false alarms.
_FEWEST_ROWS, _SUSPECT_RATE, _SUSPECT_FNR_OF_OUR_OWN = 5, 0.5, 0.9


def caveats_of_table(subject: TargetModel, table: Table) -> list[str]:
    """Check the table against the model. Raises UnswayedError if it misspells a column."""
    expected = subject.encoder.expected_columns(subject.used_features())
    notes = expected.check_table(table)
    is_foreign = subject.encoder.warn_if_unrelated(table.names)
    if not (is_foreign or headers_of(table)):
        notes += filter(None, [expected.check_names(table.names)])
    notes += table.provenance.describe_conversions() if table.provenance else ()
    return [*notes, *_warned(_seen_rows(subject, table))]


def caveats_of_rates(subject: TargetModel, rows: list[AuditedRow]) -> list[str]:
    n = Counter(row.status for row in rows)
    malicious, benign = (sum(row.label == label for row in rows) for label in (1, 0))
    suspect_fnr = _SUSPECT_FNR_OF_OUR_OWN if subject.threat else _SUSPECT_RATE
    findings = []
    if malicious >= _FEWEST_ROWS and n["missed"] > suspect_fnr * malicious:
        findings.append(f"misses {n['missed'] / malicious:.0%} of the malicious rows")
    if benign >= _FEWEST_ROWS and n["false_alarm"] > _SUSPECT_RATE * benign:
        findings.append(f"flags {n['false_alarm'] / benign:.0%} of the benign rows")
    if not findings:
        return []
    note = (
        f"Before any attack, the model {' and '.join(findings)}, so it or the rows were probably "
        "misread. Compare these rates with your own, and check the malicious label (--positive), "
        "the names and order of the columns, and the cut-off (--threshold)."
    )
    return _warned([note])


def caveats_of_certificates(
    subject: TargetModel, X: csr_matrix, rows: list[AuditedRow]
) -> list[str]:
    """Under the model's own threat, no row that it calls certified may have been evaded."""
    evaded = np.flatnonzero([row.status == "evaded" for row in rows])
    if subject.certified is None or not len(false := evaded[subject.certified(X[evaded])]):
        return []
    ids = [rows[row].id for row in false]
    note = (
        "The graph's output `certified` is wrong: it is true for "
        f"{format_count(len(false), 'evaded row')} ({format_list(ids, 3)}). Export the model again."
    )
    return _warned([note])


def _seen_rows(subject: TargetModel, table: Table) -> Iterator[str]:
    if subject.seen is None:
        return
    found = fingerprints_of(table)
    labels = (label for label in (0, 1) if were_seen(subject.seen[label], found[table.y == label]))
    if classes := [CLASSES[label] for label in labels]:
        yield (
            f"The model was trained or validated on many of these {' and '.join(classes)} rows, so "
            "its rates on new rows are likely to be worse. Audit it on rows that it has not seen."
        )


def _warned(notes: Iterable[str]) -> list[str]:
    found = list(notes)
    for note in found:
        warn(note)
    return found
