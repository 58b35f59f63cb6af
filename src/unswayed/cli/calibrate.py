"""The flags and help of `unswayed calibrate`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from unswayed.cli import exit_status, shared
from unswayed.cli.help_format import Heading
from unswayed.cli.tables import reads_tables

if TYPE_CHECKING:
    from unswayed.data.options import ReadOptions

EXAMPLES = r"""
unswayed calibrate m.unswayed our-software/ --fpr 0.01 -o ours.unswayed
unswayed calibrate m.unswayed benign.jsonl --fpr 0.001 --confidence 0.95 \
    -o ours.unswayed
unswayed calibrate m.unswayed packages/ --fpr 0.05 --confidence 0.95 \
    --group-by 1 -o ours.unswayed
"""


@reads_tables
def calibrate(
    model: shared.Model,
    benign: Annotated[list[Path], Argument(metavar="BENIGN", help=shared.INPUTS)],
    fpr: Annotated[
        float,
        Option(
            metavar="RATE",
            help="Set the threshold to flag at most this share of the benign samples.",
            rich_help_panel=Heading.THRESHOLD,
        ),
    ],
    output: shared.Output,
    confidence: Annotated[
        float | None,
        Option(
            metavar="LEVEL",
            help="Set a stricter threshold, so that the false-positive rate on new files is below "
            "--fpr with this probability, such as 0.95.",
            rich_help_panel=Heading.THRESHOLD,
        ),
    ] = None,
    group_by: Annotated[
        str | None,
        Option(
            metavar="LEVEL|NAME",
            help="Treat the samples of one source, such as a package, as one group, and apply "
            "--fpr to the mean rate per group. Give 1 if each subfolder is a source, 2 for the "
            "folders below those, 0 for the folders that you name, or a table's column.",
            rich_help_panel=Heading.THRESHOLD,
        ),
    ] = None,
    jobs: shared.Jobs = None,
    allow_missing_columns: shared.AllowMissingColumns = False,
    *,
    options: "ReadOptions",
) -> None:
    """Set a detector's threshold on your own benign files.

    Use this before you deploy a detector, because its false-positive rate depends on the files
    that it scans. Nothing is retrained.

    Give benign files that the model was not trained on, from as many sources as you can. Samples
    that are labelled malicious are left out.
    """
    from unswayed.report.info import calibration_text
    from unswayed.workflows.calibrate import calibrate

    result = calibrate(
        model,
        benign,
        output,
        fpr=fpr,
        confidence=confidence,
        group_by=group_by,
        options=options,
        jobs=jobs,
    )
    assert result.bundle.calibration
    print(calibration_text(result.bundle.calibration))
    shared.tell(f"Wrote {output}.")
    if result.n_unreadable:
        raise Exit(exit_status.SOME_UNREADABLE)
