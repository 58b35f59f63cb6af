from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from unswayed.cli import shared
from unswayed.cli.tables import reads_tables

if TYPE_CHECKING:
    from unswayed.data.rows import ReadOptions


@reads_tables
def diff(
    old: Annotated[Path, Argument(metavar="OLD", help="The model in use.")],
    new: Annotated[Path, Argument(metavar="NEW", help="The model that would replace it.")],
    data: Annotated[list[Path], Argument(metavar="DATA", help=shared.INPUTS)],
    json: shared.JsonFile = None,
    max_lost: Annotated[
        int | None,
        Option(
            min=0,
            metavar="N",
            help="Exit with 1 if more rows lose their verdict of malicious or its certificate. "
            "Rows labelled benign do not count.",
        ),
    ] = None,
    max_new_alarms: Annotated[
        int | None,
        Option(
            min=0,
            metavar="N",
            help="Exit with 1 if more rows are newly flagged. Rows labelled malicious "
            "do not count.",
        ),
    ] = None,
    jobs: shared.Jobs = None,
    allow_missing_columns: shared.AllowMissingColumns = False,
    *,
    options: "ReadOptions",
) -> None:
    """List the verdicts and certificates a new model gains or loses."""
    from unswayed.extractors.inputs import read_inputs
    from unswayed.modelfile import read_model
    from unswayed.report.diff import diff_text
    from unswayed.report.outputs import Outputs
    from unswayed.workflows.diff import diff, failed_gates

    outputs = Outputs(json, None, inputs=[old, new, *data, *options.files])
    before, after = read_model(old).model, read_model(new).model
    rows = read_inputs(data, options, jobs, [before.expected_columns, after.expected_columns])
    found = diff(before, after, rows)
    outputs.write(found, diff_text)
    if failures := failed_gates(found, max_lost, max_new_alarms):
        shared.tell(" ".join(failures))
        raise Exit(shared.GATE_FAILED)
    if found.unreadable:
        raise Exit(shared.SOME_UNREADABLE)
