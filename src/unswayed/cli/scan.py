"""The flags and help of `unswayed scan`."""

from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from unswayed.cli import exit_status, shared
from unswayed.cli.flag_checks import refuse_together
from unswayed.cli.help_format import Heading
from unswayed.cli.tables import reads_tables
from unswayed.errors import UnswayedError

if TYPE_CHECKING:
    from unswayed.data.options import ReadOptions
    from unswayed.results.detection import Verdict

EXAMPLES = """
unswayed scan m.unswayed downloads/ --explain
unswayed scan m.unswayed rows.jsonl -o verdicts.csv
"""


@reads_tables
def scan(
    model: shared.Model,
    inputs: Annotated[list[Path], Argument(metavar="INPUT", help=shared.INPUTS)],
    json: Annotated[
        bool,
        Option(
            "--json", help="Write one line of JSON for each sample.", rich_help_panel=Heading.OUTPUT
        ),
    ] = False,
    explain: shared.Explain = False,
    fail_on_malicious: Annotated[
        bool,
        Option(
            "--fail-on-malicious",
            help="Exit with status 1 if any sample is flagged as malicious.",
            rich_help_panel=Heading.GATES,
        ),
    ] = False,
    csv: Annotated[
        bool,
        Option(
            "--csv",
            help="Write CSV. Text that a spreadsheet would take for a formula is escaped.",
            rich_help_panel=Heading.OUTPUT,
        ),
    ] = False,
    output: Annotated[
        Path | None,
        Option(
            "--output",
            "-o",
            metavar="FILE",
            help="Write to this file instead of standard output. It appears only once it is "
            "complete. The suffix .csv or .jsonl chooses that format.",
            rich_help_panel=Heading.OUTPUT,
        ),
    ] = None,
    trusted_signers: shared.TrustedSigners = None,
    jobs: shared.Jobs = None,
    scheduler: shared.Scheduler = None,
    allow_missing_columns: shared.AllowMissingColumns = False,
    *,
    options: "ReadOptions",
) -> None:
    """Classify programs, apps, mail or table rows as malicious or benign.

    A sample is malicious if its score is above 0. Its floor is a certified lower bound on that
    score, under every change that the model's threat allows. If the floor is also above 0, the
    verdict is certified: no such change can evade it.

    Archives and attachments are opened in memory. A file that cannot be read completely, or that
    the model cannot judge, is reported as unreadable, and never as benign.

    The input - is standard input, which may hold one file's bytes or a table. Each row of JSON
    Lines is answered as soon as it arrives.
    """
    from dataclasses import replace

    from unswayed.extractors.outputs import check_output
    from unswayed.modelfile import read_model
    from unswayed.report.verdicts import LAYOUTS, scan_summary
    from unswayed.util.cluster import connect_cluster
    from unswayed.util.files import STANDARD_STREAM, write_lines_or_stdout
    from unswayed.workflows.scan import scan

    output = output or STANDARD_STREAM
    output_format = _output_format(output, json=json, csv=csv)
    if output_format not in LAYOUTS:
        raise UnswayedError(
            f"{output}: verdicts can be written only as text, .csv or .jsonl. Choose such a name."
        )
    if output != STANDARD_STREAM:
        check_output(output, [model, *inputs, *options.files, *filter(None, [trusted_signers])])
    bundle = read_model(model)
    layout = LAYOUTS[output_format]
    options = replace(options, needs_labels=False)  # so that an odd label cannot stop a scan
    counts = Counter[str]()

    def formatted(batches: Iterable[list["Verdict"]]) -> Iterator[bytes]:
        header = layout.header
        for verdicts in batches:
            yield header + layout.lines(verdicts)
            header = b""
            counts.update(verdict.verdict for verdict in verdicts)
            counts["certified"] += sum(verdict.certified for verdict in verdicts)

    with connect_cluster(scheduler, jobs) as cluster:
        batches = scan(bundle, inputs, options, explain, jobs, cluster, trusted_signers)
        write_lines_or_stdout(output, formatted(batches), flush=True)
    for line in scan_summary(counts):
        shared.tell(line)
    if fail_on_malicious and counts["malicious"]:
        raise Exit(exit_status.GATE_FAILED)
    if counts["unreadable"]:
        raise Exit(exit_status.SOME_UNREADABLE)


def _output_format(output: Path, *, json: bool, csv: bool) -> str:
    """Return the format that the flags choose, or else the one that the output's suffix names."""
    from unswayed.data.readers import format_name

    refuse_together({"--json": json, "--csv": csv})
    if json:
        return "jsonl"
    if csv:
        return "csv"
    return format_name(output) or "text"
