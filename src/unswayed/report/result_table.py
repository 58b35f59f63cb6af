"""An experiment's table for people: as text, and as a page."""

from unswayed.report.comparison import spread_text
from unswayed.results.comparison import MeanStd
from unswayed.results.result_table import ResultTable

# The title, and what a row stands for.
_HEADINGS = {
    "comparison": ("Accuracy of each method under each attack, in percent", "method"),
    "sweep": ("Accuracy against 1/λ, in percent", "1/λ"),
    "tightness": ("How tight the upper bound is", "λ"),
    "masking": ("Accuracy of defences that mask their gradients, in percent", "defence"),
}
_PLAIN_COLUMNS = {"R_φ": ".5f", "Δ_LHS": ".5f", "Δ_RHS": ".5f", "Δ": ".5f", "seconds": ",.0f"}


def result_table_text(figures: ResultTable) -> str:
    grid = _grid(figures)
    first, *widths = (max(map(len, column)) for column in zip(*grid, strict=True))
    lines = ["  ".join([name.ljust(first), *map(str.rjust, row, widths)]) for name, *row in grid]
    title = _HEADINGS[figures.kind][0]
    return "\n".join([figures.threat, figures.method, "", title, *lines, "", *figures.notes])


def result_table_page(figures: ResultTable) -> str:
    from unswayed.report.page import render
    from unswayed.report.plots import sweep_plot

    header, *lines = _grid(figures)
    return render(
        "figures.html",
        title=_HEADINGS[figures.kind][0],
        figures=figures,
        header=header,
        lines=lines,
        plot=sweep_plot(figures.table) if figures.kind == "sweep" else None,
    )


def _grid(figures: ResultTable) -> list[list[str]]:
    columns = list(dict.fromkeys(column for row in figures.table.values() for column in row))
    lines = [
        [name, *(_cell(column, row.get(column)) for column in columns)]
        for name, row in figures.table.items()
    ]
    return [[_HEADINGS[figures.kind][1], *columns], *lines]


def _cell(column: str, spread: MeanStd | None) -> str:
    if spread is None:
        return "-"
    if column in _PLAIN_COLUMNS:
        return format(spread.mean, _PLAIN_COLUMNS[column])
    return spread_text(spread, digits=2 if column.startswith("A_") else 1)
