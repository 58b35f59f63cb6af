from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Context, Exit, Option

from unswayed.cli import shared
from unswayed.cli.tables import reads_tables
from unswayed.errors import UnswayedError

if TYPE_CHECKING:
    from unswayed.data.rows import ReadOptions


@reads_tables
def audit(
    context: Context,
    model: Annotated[
        Path,
        Argument(
            metavar="MODEL", help="A model file from `train`, LightGBM, XGBoost, skops or ONNX."
        ),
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
    max_robust_error: Annotated[
        float | None, Option(metavar="R", help="The same gate for images and their robust error.")
    ] = None,
    sample: shared.Sample = None,
    witnesses: Annotated[
        Path | None, Option(metavar="FILE", help="For images: write the evading ones as .npz.")
    ] = None,
    image_device: Annotated[
        str, Option("--device", metavar="NAME", help="For images: auto, cpu, cuda or cuda:N.")
    ] = "auto",
    threshold: Annotated[
        float | None,
        Option(metavar="P", help="Malicious above this probability or score. Default: its own."),
    ] = None,
    xgboost_input: Annotated[
        str | None,
        Option(
            metavar="FORM",
            help="How XGBoost is given its rows in use: dense (an absent feature is 0) or sparse "
            "(it is missing). Default: prove only what holds for each form that the model allows.",
        ),
    ] = None,
    row_time_limit: Annotated[
        float, Option(metavar="S", help="Seconds after which a row is left unknown.")
    ] = 10,
    time_limit: Annotated[
        float, Option(metavar="S", help="Seconds after which all open rows are left unknown.")
    ] = 600,
    seed: shared.Seed = 0,
    scheduler: shared.Scheduler = None,
    jobs: Annotated[
        int | None, Option(min=1, metavar="N", help="Local workers. Default: one a core.")
    ] = None,
    allow_missing_columns: shared.AllowMissingColumns = False,
    *,
    options: "ReadOptions",
) -> None:
    """Measure how much of a model's detection survives a threat."""
    from unswayed.auditing.tracker import TimeLimits
    from unswayed.report.audit import audit_page, audit_text
    from unswayed.report.outputs import Outputs
    from unswayed.threats import Threat
    from unswayed.util.cluster import connected
    from unswayed.workflows.audit import audit, check_gate, is_audit_of_ball

    rules = None if threat is None else Threat.load(threat)
    limits = TimeLimits(row_time_limit, time_limit)
    is_ball, unreadable = is_audit_of_ball(model, rules), 0
    shared.refuse_idle_options(context, is_ball)
    if jobs and not scheduler:
        raise UnswayedError("--jobs counts local workers. Give --scheduler local with it.")
    rate, gate = ("error", max_robust_error) if is_ball else ("FNR", max_robust_fnr)
    check_gate(f"--max-robust-{rate.lower()}", gate)
    inputs = [model, *data, threat or model, *options.files]
    outputs = Outputs(json, html, inputs, other=witnesses)
    if is_ball:
        from unswayed.report.ball import ball_page, ball_text
        from unswayed.workflows import image_classifiers as classifiers

        found = classifiers.audit(
            model, data, rules, sample=sample, limits=limits, seed=seed, device=image_device
        )
        outputs.write(found, ball_text, ball_page)
        if witnesses:
            classifiers.write_witnesses(found, witnesses)
        stopped, upper = found.stopped, found.robust_error.upper or 0
    else:
        report, unreadable = audit(
            model,
            data,
            options,
            rules,
            threshold=threshold,
            xgboost_input=xgboost_input and xgboost_input.lower(),
            is_gated=gate is not None,
            limits=limits,
            seed=seed,
            cluster=context.with_resource(connected(scheduler, jobs)),
        )
        outputs.write(report, audit_text, audit_page)
        stopped, upper = report.stopped, report.robust_fnr.upper or 0
    if stopped == "interrupted":
        raise Exit(shared.INTERRUPTED)
    if gate is not None and upper > gate:
        shared.tell(f"Gate failed: the robust {rate} may be {upper:.4g}, over {gate:g}.")
        raise Exit(shared.GATE_FAILED)
    if unreadable:
        raise Exit(shared.SOME_UNREADABLE)
