"""A comparison in the layout of the paper's Table 2: detectors by attacks."""

from collections.abc import Iterator
from dataclasses import dataclass

from unswayed.results.comparison import Column, Comparison, Cut, MeanStd
from unswayed.util.text import format_count, format_percent

ATTACKS = {
    "none": "no attack",
    "rfgsm_k": "rfgsm_k",
    "Meta": "Meta",
    "GreedyByGroup": "GreedyByGroup",
    "audit": "audit, at least",
    "audit_upper": "audit, at most",
}
_SPLITS = {
    "normal_form": "equal normal forms kept together",
    "balanced": "balanced and at random, so repeated rows may be both trained and tested on",
    "time": "by time: the earliest rows train and the latest test",
}


@dataclass(frozen=True)
class Grid:
    title: str
    lines: list[tuple[str, list[str]]]


def comparison_text(comparison: Comparison) -> str:
    names, grids = list(comparison.seconds_per_100_rows), list(_grids(comparison))
    every = [names, *(cells for grid in grids for _, cells in grid.lines)]
    widths = [max(map(len, column)) for column in zip(*every, strict=True)]
    lines = [comparison.threat, _method(comparison)]
    for grid in grids:
        lines += ["", grid.title]
        for title, cells in [("", names), *grid.lines]:
            lines.append("  ".join([title.ljust(20), *map(str.rjust, cells, widths)]))
    return "\n".join([*lines, "", *_notes(comparison)])


def comparison_page(comparison: Comparison) -> str:
    from unswayed.report.page import render
    from unswayed.report.plots import comparison_plot

    return render(
        "comparison.html",
        threat=comparison.threat,
        method=_method(comparison),
        names=list(comparison.seconds_per_100_rows),
        grids=list(_grids(comparison)),
        notes=list(_notes(comparison)),
        plot_title=_title(comparison, "equal_fpr"),
        plot=comparison_plot(comparison.tables["equal_fpr"], ATTACKS),
    )


def _method(comparison: Comparison) -> str:
    return (
        f"{format_count(comparison.rows, 'row')}; {format_count(comparison.splits, 'split')} of "
        "60/20/20, "
        f"{_SPLITS[comparison.split]}. Percent of test rows, mean ± standard deviation."
    )


def _title(comparison: Comparison, cut: Cut) -> str:
    if cut == "logit_0":
        return "Cut at logit 0, as in the paper"
    return f"Cut at {format_percent(comparison.target_fpr)} FPR on validation rows"


def _grids(comparison: Comparison) -> Iterator[Grid]:
    for cut, table in comparison.tables.items():
        columns = table.values()
        lines = [
            (f"FNR, {title}", [_fnr(column, attack) for column in columns])
            for attack, title in ATTACKS.items()
            if any(attack in column.fnr for column in columns)
        ]
        fprs = [spread_text(column.fpr) for column in columns]
        yield Grid(_title(comparison, cut), [*lines, ("FPR", fprs)])
    seconds = [f"{spread.mean:.3f}" for spread in comparison.seconds_per_100_rows.values()]
    yield Grid(
        "Training time (an epoch; for trees, the whole fit)", [("seconds per 100 rows", seconds)]
    )


def _fnr(column: Column, attack: str) -> str:
    if attack not in column.fnr:
        return "-"
    return "*" * bool(_doubtful(column).get(attack)) + spread_text(column.fnr[attack])


def _doubtful(column: Column) -> dict[str, int]:
    """Rows without a gradient, by attack. They do not matter where proofs meet its figure."""
    upper = column.fnr["audit_upper"].mean
    return {name: rows for name, rows in column.stuck.items() if column.fnr[name].mean < upper}


def spread_text(spread: MeanStd, digits: int = 1) -> str:
    figures = [spread.mean] + ([] if spread.sd is None else [spread.sd])
    return " ± ".join(f"{100 * figure:.{digits}f}" for figure in figures)


def _notes(comparison: Comparison) -> Iterator[str]:
    yield 'An attack shows only how much is lost at least. "Audit, at most" is proved.'
    for name, column in comparison.tables["logit_0"].items():
        if stuck := max(_doubtful(column).values(), default=0):
            yield (
                f"* {name} has no gradient at {format_count(stuck, 'row')}, where the attack "
                "could not "
                "move. That is no sign of robustness: read the audit."
            )
