"""From a model file and labelled tables to a report and a gate."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from unswayed.auditing.rows import audit_table
from unswayed.data.readers import read_tables
from unswayed.data.rows import ReadOptions
from unswayed.errors import UnswayedError
from unswayed.files import check_output
from unswayed.modelfile import read_model
from unswayed.report.machine import write_json
from unswayed.results import AuditReport
from unswayed.threats import Threat


@dataclass(frozen=True)
class Outcome:
    report: AuditReport
    gate_failed: bool
    unreadable: int


def audit(
    model: Path,
    data: Sequence[Path],
    options: ReadOptions,
    threat: str | None,
    output: Path | None,
    max_robust_fnr: float | None,
) -> Outcome:
    gate = 1.0 if max_robust_fnr is None else max_robust_fnr
    if not 0 <= gate <= 1:
        raise UnswayedError(f"--max-robust-fnr must lie from 0 to 1 (5% is 0.05), and is {gate}.")
    if output:
        check_output(output, [model, *data, threat or model])
    scorer = read_model(model).scorer
    rules = scorer.threat if threat is None else Threat.load(threat)
    table, unreadable = read_tables(data, options)
    if max_robust_fnr is not None and 1 not in table.y:
        raise UnswayedError("--max-robust-fnr needs malicious rows, and no row is labelled so.")
    report = audit_table(scorer, table, rules)
    if output:
        write_json(report, output)
    return Outcome(report, (report.robust_fnr.upper or 0) > gate, unreadable)
