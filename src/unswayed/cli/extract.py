from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from unswayed.cli import shared
from unswayed.util.text import format_count


def extract(
    paths: Annotated[
        list[Path], Argument(metavar="PATH", help="Windows programs, or folders of them.")
    ],
    output: Annotated[Path, Option("--output", "-o", metavar="FILE", help="The rows to write.")],
    label: Annotated[
        int | None, Option(min=0, max=1, metavar="0|1", help="0 for benign, 1 for malicious.")
    ] = None,
    jobs: shared.Jobs = None,
    scheduler: shared.Scheduler = None,
) -> None:
    """Read the imports of Windows programs into JSON Lines. Nothing is run.

    An interrupted run resumes when run again.
    """
    from unswayed.util.cluster import connected
    from unswayed.workflows.extract import extract

    with connected(scheduler, jobs) as cluster:
        counts = extract(paths, output, label, jobs, cluster)
    read = format_count(counts["read"], "file")
    shared.tell(f"Wrote {output}: {read} read, {counts['unreadable']:,} unreadable.")
    if counts["unreadable"]:
        raise Exit(shared.SOME_UNREADABLE)
