from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from unswayed.cli import shared
from unswayed.cli.tables import reads_tables

if TYPE_CHECKING:
    from unswayed.data.rows import ReadOptions


@reads_tables
def demo(
    out: Annotated[Path, Option(metavar="DIR", help="Where to leave the files.")] = Path(
        "unswayed-demo"
    ),
    data: Annotated[
        Path | None, Option(metavar="FILE", help="A real table, in place of synthetic rows.")
    ] = None,
    download: Annotated[
        bool, Option("--download", help="Fetch MalBehavD, a real table of API names.")
    ] = False,
    mirror: Annotated[
        str | None,
        Option(metavar="URL", help="Another address for --download. Its hash is pinned."),
    ] = None,
    threat: Annotated[
        str | None,
        Option(metavar="T", help=f"{shared.THREATS} Default: windows-api, or add with --data."),
    ] = None,
    seed: shared.Seed = 0,
    *,
    options: "ReadOptions",
) -> None:
    """Watch an ordinary detector flip where a certified one cannot."""
    from unswayed.workflows.demo import demo

    for line in demo(out, data, download, mirror, threat, options, seed):
        print(line, flush=True)
