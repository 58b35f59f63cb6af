"""An audit within a ball for people: as text, and as a page."""

from collections.abc import Iterator
from textwrap import wrap

from unswayed.report.audit import claims, span_text
from unswayed.report.text import rate_line
from unswayed.results.audit import Bounds, Status
from unswayed.results.ball_audit import BallReport, BallRow
from unswayed.results.detection import Rate
from unswayed.util.text import format_count, printable

_MEANINGS: dict[Status, str] = {
    "proved": "nothing in their ball changes the class",
    "evaded": "a checked point in their ball gets another class",
    "missed": "wrong as they stand",
    "unknown": "neither proved nor evaded",
}
_MASKED = (
    "Signs of masked gradients: {}. The true robust error may be far above what attacks found. "
    "Wrap what has no gradient in unswayed.attacks.BPDA, and audit again."
)
_WITNESSES_SHOWN, _WIDTH = 8, 100


def verdict(report: BallReport) -> str:
    n, rows = report.counts, format_count(len(report.rows), "row")
    if not (right := len(report.rows) - n["missed"]):
        return f"The model gets none of the {rows} right."
    ending = claims(n, right, "turns {} of those", "right")
    return f"The model gets {right:,} of {rows} right; {ending}."


def ball_text(report: BallReport) -> str:
    n, robust = report.counts, span_text(report.robust_error)
    sampling = span_text(report.sampling_error.robust_error)
    lines = [
        verdict(report),
        report.threat,
        f"Model: {report.model}.",
        "",
        rate_line("error", Rate(n["missed"], len(report.rows))),
        f"  {'robust error':<14} {robust:>6}  (with sampling error {sampling})",
        f"Of {format_count(len(report.rows), 'row')}:",
        *(f"  {n[status]:>7,} {status:<8} {meaning}" for status, meaning in _MEANINGS.items()),
    ]
    if tried := [found for found in report.attacks if found.tried]:
        lines.append("Evaded by each attack, of the rows still open:")
        lines += [f"  {found.evaded:>7,} of {found.tried:<7,} {found.attack}" for found in tried]
    remarks = [
        line for remark in [*_alerts(report), *_caveats(report)] for line in wrap(remark, _WIDTH)
    ]
    return "\n".join(map(printable, [*lines, *[""] * bool(remarks), *remarks]))


def ball_page(report: BallReport) -> str:
    from unswayed.report.page import render
    from unswayed.report.plots import picture

    n, errors = report.counts, report.sampling_error
    rates = [
        ("Wrong as they stand (error)", Bounds(report.error, report.error), errors.error),
        ("Wrong under attack (robust error)", report.robust_error, errors.robust_error),
    ]
    evaded = [(row, row.witness) for row in report.rows if row.witness][:_WITNESSES_SHOWN]
    examples = [
        (printable(str(row.label)), printable(str(witness.predicted)), picture(witness))
        for row, witness in evaded
        if witness.input.ndim == 3
    ]
    return render(
        "ball.html",
        script="rows.js",
        verdict=verdict(report),
        threat=printable(report.threat),
        model=printable(report.model),
        notes=list(map(printable, _alerts(report))),
        caveats=list(_caveats(report)),
        rates=[(title, span_text(b), span_text(e)) for title, b, e in rates],
        statuses=[(status, n[status], meaning) for status, meaning in _MEANINGS.items()],
        attacks=[found for found in report.attacks if found.tried],
        examples=examples,
        choices=list(n.items()),
        table={"names": [], "rows": list(map(_line, report.rows))},
    )


def _alerts(report: BallReport) -> list[str]:
    return [_MASKED.format("; ".join(report.masking))] * bool(report.masking) + report.notes


def _caveats(report: BallReport) -> Iterator[str]:
    if report.margin:
        yield f"Bounds keep the true class ahead by more than {report.margin:.1e}."


def _line(row: BallRow) -> list[str]:
    evidence = f"class {row.label}"
    if witness := row.witness:
        evidence += f" becomes {witness.predicted} at {witness.distance:.4g} ({witness.attack})"
    elif row.proof:
        evidence += ", by a bound"
    return [row.id, row.status, printable(evidence)]
