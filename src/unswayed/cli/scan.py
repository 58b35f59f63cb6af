from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from unswayed.cli import shared
from unswayed.cli.tables import reads_tables
from unswayed.errors import UnswayedError

if TYPE_CHECKING:
    from unswayed.data.rows import ReadOptions


@reads_tables
def scan(
    model: shared.Model,
    inputs: Annotated[list[Path], Argument(metavar="INPUT", help=shared.INPUTS)],
    json: Annotated[bool, Option("--json", help="Print a line of JSON for each input.")] = False,
    explain: Annotated[
        bool, Option("--explain", help="Name a few features that alone carry each certificate.")
    ] = False,
    fail_on_malicious: Annotated[
        bool, Option("--fail-on-malicious", help="Exit with 1 if any input is malicious.")
    ] = False,
    csv: Annotated[
        bool, Option("--csv", help="Print CSV, in which no cell becomes a formula.")
    ] = False,
    output: Annotated[
        Path | None,
        Option(
            "--output",
            "-o",
            metavar="FILE",
            help="Write to a file, whole or not at all. A name in .csv or .jsonl picks the form.",
        ),
    ] = None,
    jobs: shared.Jobs = None,
    scheduler: shared.Scheduler = None,
    allow_missing_columns: shared.AllowMissingColumns = False,
    *,
    options: "ReadOptions",
) -> None:
    """Give each program or row a verdict, certified where possible."""
    from dataclasses import replace

    from unswayed.data.destinations import check_output
    from unswayed.data.readers import format_of
    from unswayed.modelfile import read_model
    from unswayed.report.text import scan_summary
    from unswayed.report.verdicts import LAYOUTS
    from unswayed.util.cluster import connected
    from unswayed.util.files import STANDARD_STREAM, deliver_lines
    from unswayed.workflows.scan import scan

    shared.refuse_together({"--json": json, "--csv": csv})
    output = output or STANDARD_STREAM
    kind = "jsonl" if json else "csv" if csv else format_of(output) or "text"
    if kind not in LAYOUTS:
        raise UnswayedError(f"{output}: verdicts are text, .csv or .jsonl. Choose such a name.")
    if output != STANDARD_STREAM:
        check_output(output, [model, *inputs, *options.files])
    stored, layout, counts = read_model(model), LAYOUTS[kind], Counter[str]()

    def lines() -> Iterator[bytes]:
        for verdicts in scan(
            stored, inputs, replace(options, labels=False), explain, jobs, cluster
        ):
            yield (b"" if counts else layout.header) + layout.lines(verdicts)
            counts.update(verdict.verdict for verdict in verdicts)
            counts["certified"] += sum(verdict.certified for verdict in verdicts)

    with connected(scheduler, jobs) as cluster:
        deliver_lines(output, lines())
    shared.tell(scan_summary(counts))
    if fail_on_malicious and counts["malicious"]:
        raise Exit(shared.GATE_FAILED)
    if counts["unreadable"]:
        raise Exit(shared.SOME_UNREADABLE)
