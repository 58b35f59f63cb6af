from pathlib import Path
from typing import Annotated

from typer import Option

from unswayed.cli import shared
from unswayed.errors import UnswayedError
from unswayed.util.text import printable


def export(
    model: shared.Model,
    onnx: Annotated[bool, Option("--onnx", help="The format, and so far the only one.")] = False,
    output: Annotated[
        Path | None,
        Option("--output", "-o", metavar="FILE", help="Default: the model's name, in .onnx."),
    ] = None,
) -> None:
    """Write a detector for use without Python. Its normal form goes beside it."""
    from unswayed.workflows.export import export

    if not onnx:
        raise UnswayedError("Name the format to write: --onnx.")
    output = output or model.with_name(f"{model.stem}.onnx")
    beside, terms = export(model, output)
    print(*map(printable, terms), sep="\n")
    shared.tell(f"Wrote {output} and {beside}.")
