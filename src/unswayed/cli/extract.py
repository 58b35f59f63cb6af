"""The flags and help of `unswayed extract`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from unswayed.cli import exit_status, shared
from unswayed.cli.help_format import Heading
from unswayed.util.text import format_count

EXAMPLES = """
unswayed extract goodware/ --label 0 -o benign.jsonl
unswayed extract malware/ --label 1 -o malicious.jsonl
"""


def extract(
    # A shell may pass thousands of these, and Typer is slow to make a Path of each.
    paths: Annotated[
        list[str],
        Argument(metavar="PATH", help="Windows programs, or folders to search for them."),
    ],
    output: Annotated[
        Path,
        Option(
            "--output",
            "-o",
            metavar="FILE",
            help="The table to write, as JSON Lines.",
            rich_help_panel=Heading.OUTPUT,
        ),
    ],
    label: Annotated[
        int | None,
        Option(
            min=0,
            max=1,
            metavar="0|1",
            help="The label to give every program: 0 for benign, or 1 for malicious.",
            rich_help_panel=Heading.OUTPUT,
        ),
    ] = None,
    jobs: shared.Jobs = None,
    scheduler: shared.Scheduler = None,
) -> None:
    """Read the imports of Windows programs into a table.

    Use this to parse a collection of programs once, and then train or audit on the table. The
    programs are only read, and never run.

    If it is interrupted, run the same command again to resume it.
    """
    from unswayed.util.cluster import connect_cluster
    from unswayed.workflows.extract import extract

    with connect_cluster(scheduler, jobs) as cluster:
        counts = extract(list(map(Path, paths)), output, label, jobs, cluster)
    read = format_count(counts["read"], "file")
    shared.tell(f"Wrote {output}: {read} read, {counts['unreadable']:,} unreadable.")
    if counts["unreadable"]:
        raise Exit(exit_status.SOME_UNREADABLE)
