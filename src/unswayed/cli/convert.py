from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from unswayed.cli import shared
from unswayed.cli.tables import reads_tables
from unswayed.util.text import format_count

if TYPE_CHECKING:
    from unswayed.data.rows import ReadOptions


@reads_tables
def convert(
    data: Annotated[list[Path], Argument(metavar="DATA", help=f"Rows as {shared.FORMATS}")],
    output: Annotated[
        Path,
        Option(
            "--output",
            "-o",
            metavar="FILE",
            help="Its suffix picks the format: .jsonl, .csv, .tsv, .parquet, .svm, .npz or .xlsx. "
            "- prints JSON Lines.",
        ),
    ],
    *,
    options: "ReadOptions",
) -> None:
    """Write rows in another format."""
    from unswayed.workflows.convert import convert

    counts = convert(data, output, options)
    shared.tell(f"Wrote {format_count(counts['written'], 'row')} to {output}.")
    if counts["unreadable"]:
        raise Exit(shared.SOME_UNREADABLE)
