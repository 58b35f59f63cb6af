import sys
from collections import Counter
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from unswayed.cli import shared


def scan(
    model: shared.Model,
    inputs: Annotated[list[Path], Argument(metavar="INPUT...", help=shared.INPUTS)],
    json: Annotated[bool, Option("--json", help="Print a line of JSON for each input.")] = False,
    explain: Annotated[
        bool, Option("--explain", help="Name a few features that alone carry each certificate.")
    ] = False,
    fail_on_malicious: Annotated[
        bool, Option("--fail-on-malicious", help="Exit with 1 if any input is malicious.")
    ] = False,
    jobs: shared.Jobs = None,
    label_column: shared.LabelColumn = None,
    id_column: shared.IdColumn = None,
    positive: shared.Positive = None,
    absent: shared.Absent = None,
    ignore_column: shared.IgnoreColumn = None,
) -> None:
    """Give each program or row a verdict, certified where possible."""
    from unswayed.data.inputs import read_inputs
    from unswayed.data.rows import ReadOptions
    from unswayed.modelfile import read_model
    from unswayed.report.machine import json_lines
    from unswayed.report.text import VERDICT_HEADER, scan_summary, verdict_text
    from unswayed.workflows.scan import scan

    options = ReadOptions.of(label_column, id_column, positive, absent, ignore_column, labels=False)
    counts: Counter[str] = Counter()
    for verdicts in scan(read_model(model), read_inputs(inputs, options, jobs), explain):
        if json:
            sys.stdout.write(json_lines(verdicts).decode())
        else:
            print(*([] if counts else [VERDICT_HEADER]), *map(verdict_text, verdicts), sep="\n")
        counts.update(verdict.verdict for verdict in verdicts)
        counts["certified"] += sum(verdict.certified for verdict in verdicts)
    sys.stdout.flush()
    shared.tell(scan_summary(counts))
    if fail_on_malicious and counts["malicious"]:
        raise Exit(shared.GATE_FAILED)
    if counts["unreadable"]:
        raise Exit(shared.SOME_UNREADABLE)
