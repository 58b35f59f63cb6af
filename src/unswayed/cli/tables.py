"""The options that say how to read a table, which every command that reads one takes."""

import inspect
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

from typer import Option


def _table_options(
    *,
    label_column: Annotated[
        str | None, Option(metavar="NAME", help="The label's column, if it has no usual name.")
    ] = None,
    id_column: Annotated[
        str | None, Option(metavar="NAME", help="The id's column, if it has no usual name.")
    ] = None,
    positive: Annotated[
        list[str] | None,
        Option(metavar="LABEL", help="The label that means malicious, such as S. Repeatable."),
    ] = None,
    negative: Annotated[
        list[str] | None,
        Option(
            metavar="LABEL",
            help="The label that means benign. Rows with a label that neither this nor --positive "
            "explains are left unlabelled. Repeatable.",
        ),
    ] = None,
    absent: Annotated[
        list[str] | None,
        Option(metavar="TEXT", help="A cell to read as 0, such as '?'. Repeatable."),
    ] = None,
    ignore_column: Annotated[
        list[str] | None, Option(metavar="NAME", help="A column that is no feature. Repeatable.")
    ] = None,
    binarize: Annotated[
        bool, Option("--binarize", help="Read a count, or any number above 0, as present.")
    ] = False,
    feature_names: Annotated[
        Path | None,
        Option(
            metavar="FILE",
            help="Names for numbered columns (svmlight, .npz, an audited model): one a line, or "
            "a .json list.",
        ),
    ] = None,
    labels: Annotated[
        Path | None, Option(metavar="FILE", help="Labels for an .npz: one a line, or a .npy.")
    ] = None,
) -> None:
    """These are the keywords of `ReadOptions.of`."""


def reads_tables(command: Callable[..., None]) -> Callable[..., None]:
    """The options above take the place of the command's `options`, and arrive in it.

    So does `allow_missing_columns`, which only the commands that take a model declare.
    """
    added = inspect.signature(_table_options).parameters
    own = [p for p in inspect.signature(command).parameters.values() if p.name != "options"]

    @wraps(command)
    def with_options(**arguments: Any) -> None:
        from unswayed.data.rows import ReadOptions

        options = ReadOptions.of(
            **{name: arguments.pop(name) for name in added},
            allow_missing_columns=arguments.get("allow_missing_columns", False),
        )
        command(**arguments, options=options)

    signature = inspect.Signature([*own, *added.values()])
    with_options.__signature__ = signature  # type: ignore[attr-defined]
    with_options.__annotations__ = {p.name: p.annotation for p in signature.parameters.values()}
    return with_options
