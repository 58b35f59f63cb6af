from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from unswayed.cli import shared
from unswayed.cli.tables import reads_tables

if TYPE_CHECKING:
    from unswayed.data.rows import ReadOptions


@reads_tables
def calibrate(
    model: shared.Model,
    benign: Annotated[list[Path], Argument(metavar="BENIGN", help=shared.INPUTS)],
    fpr: Annotated[float, Option(metavar="R", help="The false-positive rate to cut at.")],
    output: shared.Output,
    confidence: Annotated[
        float | None,
        Option(metavar="C", help="Keep the true rate under --fpr with this chance, such as 0.95."),
    ] = None,
    jobs: shared.Jobs = None,
    allow_missing_columns: shared.AllowMissingColumns = False,
    *,
    options: "ReadOptions",
) -> None:
    """Cut a detector again on your own benign files. Nothing is trained."""
    from unswayed.data.destinations import check_output
    from unswayed.extractors.inputs import read_inputs
    from unswayed.modelfile import read_model, write_model
    from unswayed.report.info import calibration_text
    from unswayed.training.calibration import calibrate
    from unswayed.util.files import base_names

    check_output(output, [model, *benign, *options.files])
    paths = list({path.resolve(): path for path in benign}.values())
    stored = read_model(model)
    rows = read_inputs(paths, options, jobs, [stored.model.expected_columns])
    stored, unreadable = calibrate(stored, rows, fpr, confidence, base_names(paths))
    write_model(stored, output)
    assert stored.calibration
    print(calibration_text(stored.calibration))
    shared.tell(f"Wrote {output}.")
    if unreadable:
        raise Exit(shared.SOME_UNREADABLE)
