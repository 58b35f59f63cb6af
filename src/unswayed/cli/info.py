"""The flags and help of `unswayed info`."""

from typing import Annotated

from typer import Option

from unswayed.cli import shared
from unswayed.cli.help_format import Heading

EXAMPLES = """
unswayed info m.unswayed
"""


def info(
    model: shared.Model,
    json: Annotated[
        bool, Option("--json", help="Print JSON instead of text.", rich_help_panel=Heading.OUTPUT)
    ] = False,
) -> None:
    """Describe a model, and the limits of its guarantee.

    Use this to see a model file's threat, the data that it was trained and calibrated on, its error
    rates, and the changes that its certificates do not cover.
    """
    from unswayed.report.info import info_text
    from unswayed.util.json_encoding import json_document
    from unswayed.workflows.info import read_info

    model_info = read_info(model)
    print(json_document(model_info).decode().rstrip() if json else info_text(model_info))
