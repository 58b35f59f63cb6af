"""Checks for signs that the rates of a table's audit are misleading.

Each finding is raised as a warning, and also returned so that it becomes a note in the report.
"""

from collections import Counter

import numpy as np
from scipy.sparse import csr_matrix

from unswayed.data.labels import CLASSES
from unswayed.data.table import Table, table_headers
from unswayed.errors import warn
from unswayed.models.target import TargetModel
from unswayed.results.audit import AuditedRow
from unswayed.training.seen_rows import fingerprints_of, were_seen
from unswayed.util.text import format_count, format_list

# An error rate is suspect if it is above one half and is measured on at least this many samples.
_MIN_SAMPLES = 5
_SUSPECT_RATE = 0.5
# Our own detectors can miss more than half on purpose, at a very low false-positive rate.
_SUSPECT_FNR_OF_OWN_MODELS = 0.9


def table_caveats(model: TargetModel, table: Table) -> list[str]:
    """Compare the table with what the model expects, and check that its rows are new to the model.

    Raises
    ------
    UnswayedError
        If the table misspells a column that the model reads.
    """
    expected = model.encoder.expected_columns(model.used_features())
    notes = expected.check_table(table)
    is_unrelated = model.encoder.warn_if_unrelated(table.names)
    if not is_unrelated and not table_headers(table):
        note = expected.check_names(table.names)
        if note:
            notes.append(note)
    if table.provenance:
        notes += table.provenance.describe_conversions()
    return notes + _seen_rows_caveats(model, table)


def rate_caveats(model: TargetModel, rows: list[AuditedRow]) -> list[str]:
    """Check for error rates so high, without any attack, that something was probably misread."""
    counts = Counter(row.status for row in rows)
    n_malicious = sum(row.label == 1 for row in rows)
    n_benign = sum(row.label == 0 for row in rows)
    suspect_fnr = _SUSPECT_FNR_OF_OWN_MODELS if model.threat else _SUSPECT_RATE
    findings = []
    if n_malicious >= _MIN_SAMPLES and counts["missed"] > suspect_fnr * n_malicious:
        findings.append(f"misses {counts['missed'] / n_malicious:.0%} of the malicious rows")
    if n_benign >= _MIN_SAMPLES and counts["false_alarm"] > _SUSPECT_RATE * n_benign:
        findings.append(f"flags {counts['false_alarm'] / n_benign:.0%} of the benign rows")
    if not findings:
        return []
    return _warn_and_list(
        f"Before any attack, the model {' and '.join(findings)}, so it or the rows were probably "
        "misread. Compare these rates with your own, and check the malicious label (--positive), "
        "the names and order of the columns, and the model's threshold."
    )


def certificate_caveats(
    model: TargetModel, encoded: csr_matrix, rows: list[AuditedRow]
) -> list[str]:
    """Check that an exported graph calls no sample certified that was evaded under its threat."""
    if model.certified is None:
        return []
    evaded = np.flatnonzero([row.status == "evaded" for row in rows])
    wrongly_certified = [rows[row].id for row in evaded[model.certified(encoded[evaded])]]
    if not wrongly_certified:
        return []
    return _warn_and_list(
        "The graph's output `certified` is wrong: it is true for "
        f"{format_count(len(wrongly_certified), 'evaded row')} "
        f"({format_list(wrongly_certified, 3)}). Export the model again."
    )


def _seen_rows_caveats(model: TargetModel, table: Table) -> list[str]:
    if model.seen is None:
        return []
    fingerprints = fingerprints_of(table)
    classes = [
        CLASSES[label]
        for label in (0, 1)
        if were_seen(model.seen[label], fingerprints[table.y == label])
    ]
    if not classes:
        return []
    return _warn_and_list(
        f"The model was trained or validated on many of these {' and '.join(classes)} rows, so "
        "its rates on new rows are likely to be worse. Audit it on rows that it has not seen."
    )


def _warn_and_list(note: str) -> list[str]:
    warn(note)
    return [note]
