import sys
from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from unswayed.cli import shared


def audit(
    model: shared.Model,
    data: shared.Tables,
    threat: Annotated[
        str | None, Option(metavar="T", help=f"{shared.THREATS} Default: the model's own.")
    ] = None,
    json: Annotated[
        Path | None,
        Option(metavar="FILE", help="Write each row's status and witness; - is standard output."),
    ] = None,
    max_robust_fnr: Annotated[
        float | None,
        Option(metavar="R", help="Exit with 1 unless the robust FNR is proved to be at most R."),
    ] = None,
    label_column: shared.LabelColumn = None,
    id_column: shared.IdColumn = None,
    positive: shared.Positive = None,
    absent: shared.Absent = None,
    ignore_column: shared.IgnoreColumn = None,
) -> None:
    """Measure how much of a model's detection survives a threat."""
    from unswayed.data.rows import ReadOptions
    from unswayed.report.machine import json_document
    from unswayed.report.text import audit_text
    from unswayed.workflows.audit import audit

    options = ReadOptions.of(label_column, id_column, positive, absent, ignore_column)
    piped = json == Path("-")
    outcome = audit(model, data, options, threat, None if piped else json, max_robust_fnr)
    report = outcome.report
    sys.stdout.write(json_document(report).decode() if piped else audit_text(report) + "\n")
    sys.stdout.flush()
    if outcome.gate_failed:
        upper = report.robust_fnr.upper
        shared.tell(f"Gate failed: the robust FNR may be {upper:.4g}, over {max_robust_fnr:g}.")
        raise Exit(shared.GATE_FAILED)
    if outcome.unreadable:
        raise Exit(shared.SOME_UNREADABLE)
