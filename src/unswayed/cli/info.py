from typing import Annotated

from typer import Option

from unswayed.cli import shared


def info(
    model: shared.Model,
    json: Annotated[bool, Option("--json", help="Print JSON instead.")] = False,
) -> None:
    """Show a model's threat, rows, rates and what it does not cover."""
    from unswayed.report.info import info_text
    from unswayed.report.json_output import json_document
    from unswayed.workflows.info import read_info

    found = read_info(model)
    print(json_document(found).decode().rstrip() if json else info_text(found))
