"""The table of an experiment under a ball."""

from typing import Literal

from msgspec import Struct

from unswayed.results.comparison import MeanStd


class ResultTable(Struct, frozen=True):
    kind: Literal["comparison", "sweep", "tightness", "masking"]
    threat: str
    method: str
    """What was trained and tested on, in words."""
    table: dict[str, dict[str, MeanStd]]
    """By row, then by column. Accuracies are fractions."""
    notes: list[str]
