from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from unswayed.cli import shared


def audit(
    model: Annotated[
        Path,
        Argument(metavar="MODEL", help="A model file from `train`, LightGBM, XGBoost or skops."),
    ],
    data: shared.Data,
    threat: Annotated[
        str | None, Option(metavar="T", help=f"{shared.THREATS} Default: the model's own.")
    ] = None,
    json: shared.JsonFile = None,
    html: shared.HtmlFile = None,
    max_robust_fnr: Annotated[
        float | None,
        Option(metavar="R", help="Exit with 1 unless the robust FNR is proved to be at most R."),
    ] = None,
    feature_names: Annotated[
        Path | None,
        Option(
            metavar="FILE", help="The model's columns in order: a name a line, or a .json list."
        ),
    ] = None,
    threshold: Annotated[
        float | None,
        Option(metavar="P", help="Malicious above this probability or score. Default: its own."),
    ] = None,
    row_time_limit: Annotated[
        float, Option(metavar="S", help="Seconds after which a row is left unknown.")
    ] = 10,
    time_limit: Annotated[
        float, Option(metavar="S", help="Seconds after which all open rows are left unknown.")
    ] = 600,
    seed: shared.Seed = 0,
    label_column: shared.LabelColumn = None,
    id_column: shared.IdColumn = None,
    positive: shared.Positive = None,
    absent: shared.Absent = None,
    ignore_column: shared.IgnoreColumn = None,
) -> None:
    """Measure how much of a model's detection survives a threat."""
    from unswayed.auditing.docket import Limits
    from unswayed.data.rows import ReadOptions
    from unswayed.report.audit import audit_page, audit_text
    from unswayed.report.outputs import Outputs
    from unswayed.workflows.audit import audit

    options = ReadOptions.of(label_column, id_column, positive, absent, ignore_column)
    outputs = Outputs(json, html, inputs=[model, *data, threat or model, feature_names or model])
    report, unreadable = audit(
        model,
        data,
        options,
        threat,
        feature_names=feature_names,
        threshold=threshold,
        max_robust_fnr=max_robust_fnr,
        limits=Limits(row_time_limit, time_limit),
        seed=seed,
    )
    outputs.write(report, audit_text, audit_page)
    if report.stopped == "interrupted":
        raise Exit(shared.INTERRUPTED)
    if max_robust_fnr is not None and (upper := report.robust_fnr.upper or 0) > max_robust_fnr:
        shared.tell(f"Gate failed: the robust FNR may be {upper:.4g}, over {max_robust_fnr:g}.")
        raise Exit(shared.GATE_FAILED)
    if unreadable:
        raise Exit(shared.SOME_UNREADABLE)
