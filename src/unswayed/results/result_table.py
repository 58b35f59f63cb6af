"""The result of `compare` or `experiment` on images: one table of figures, with notes."""

from typing import Literal

from msgspec import Struct

from unswayed.results.comparison import MeanStd

ExperimentKind = Literal["comparison", "sweep", "tightness", "masking"]


class ResultTable(Struct, frozen=True):
    """The figures of one experiment under an Lp-ball threat."""

    kind: ExperimentKind
    threat: str
    method: str
    """What was trained, and on how many images it was trained and tested, in words."""
    table: dict[str, dict[str, MeanStd]]
    """The figures by row, and then by column. Accuracies are fractions."""
    notes: list[str]
