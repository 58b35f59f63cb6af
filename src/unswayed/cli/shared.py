"""Exit statuses, messages, and the options that several commands take."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from unswayed.errors import printable

GATE_FAILED, BAD_INPUT, SOME_UNREADABLE, INTERRUPTED, PIPE_CLOSED = 1, 2, 3, 130, 141
THREATS = "add, windows-api, windows-api-paper, or a TOML file."

Model = Annotated[Path, Argument(metavar="MODEL", help="A model file from `train`.")]
Tables = Annotated[
    list[Path],
    Argument(metavar="DATA...", help="Labelled JSON Lines, CSV or TSV files, plain or compressed."),
]
NeededThreat = Annotated[str, Option(metavar="T", help=f"What may change: {THREATS}")]
JsonFile = Annotated[
    Path | None, Option(metavar="FILE", help="Write the result as JSON; - is standard output.")
]
HtmlFile = Annotated[Path | None, Option(metavar="FILE", help="Write a self-contained page.")]
Seed = Annotated[int, Option(metavar="N", help="Decides every random choice.")]
Epochs = Annotated[int | None, Option(min=1, metavar="N", help="For a network. Default: 20.")]
Device = Annotated[
    str, Option(metavar="NAME", help="Where a network trains: auto, cpu, cuda or cuda:N.")
]
Jobs = Annotated[
    int | None,
    Option(min=1, metavar="N", help="Processes that parse programs. Default: one for each core."),
]
LabelColumn = Annotated[
    str | None, Option(metavar="NAME", help="The label's column, if it has no usual name.")
]
IdColumn = Annotated[
    str | None, Option(metavar="NAME", help="The id's column, if it has no usual name.")
]
Positive = Annotated[
    list[str] | None,
    Option(metavar="LABEL", help="The label that means malicious, such as S. Repeatable."),
]
Absent = Annotated[
    list[str] | None, Option(metavar="TEXT", help="A cell to read as 0, such as '?'. Repeatable.")
]
IgnoreColumn = Annotated[
    list[str] | None, Option(metavar="NAME", help="A column that is no feature. Repeatable.")
]


def tell(message: str) -> None:
    from tqdm import tqdm

    tqdm.write(printable(message), file=sys.stderr)  # clears a progress bar first
