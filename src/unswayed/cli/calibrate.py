"""The flags of `unswayed calibrate`. `workflows/calibrate.py` does the work."""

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
    from unswayed.report.info import calibration_text
    from unswayed.workflows.calibrate import calibrate

    result = calibrate(
        model, benign, output, fpr=fpr, confidence=confidence, options=options, jobs=jobs
    )
    assert result.bundle.calibration
    print(calibration_text(result.bundle.calibration))
    shared.tell(f"Wrote {output}.")
    if result.n_unreadable:
        raise Exit(shared.SOME_UNREADABLE)
