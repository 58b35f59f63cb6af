"""An audit for people: as text, and as a page."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import count
from textwrap import wrap
from typing import Any

from unswayed.report.text import rate_line
from unswayed.results.audit import AuditReport, Bounds, Edit, Move, Status, Witness
from unswayed.results.detection import Rate
from unswayed.util.text import format_count, format_list, printable, quoted

_MEANINGS: dict[Status, str] = {
    "proved": "no allowed change gets them past the model",
    "evaded": "a checked change gets them past it",
    "missed": "called benign as they stand",
    "unknown": "neither proved nor evaded",
}
_ADVICE: dict[Move, str] = {
    "add": "What is added passes for a sign of innocence. Dropping those features tends to move "
    "the attack to the next ones; a certified verdict withstands all that the threat allows. "
    "If one cannot be forged, make it an exception in the threat.",
    "remove": "Verdicts rest on what is removed, though an attacker can do without it. Add "
    "features that the malware needs, and train a certified detector under this threat.",
    "swap": "The model tells twins apart. Put unswayed.Normalizer in front of it and fit it again, "
    "or train a certified detector.",
    "rewrite": "Verdicts rest on what a rewrite clears, and not on what it leaves behind. A "
    "certified detector under this threat counts either.",
}
_PAST = {"add": "added", "remove": "removed", "swap": "swapped", "rewrite": "rewritten"}
_SCOPE = "A proof says nothing of changes outside the threat, such as packing."
_FEATURES_IN_TEXT, _WIDTH = 5, 100


def verdict(report: AuditReport) -> str:
    n, malicious = report.counts, _malicious(report)
    caught = malicious - n["missed"]
    if not malicious:
        return "No row is labelled malicious, so only false alarms were measured."
    if not caught:
        return f"The model catches none of the {format_count(malicious, 'malicious row')}."
    ending = claims(n, caught, "gets {} of those past it", "caught")
    return f"The model catches {caught:,} of {format_count(malicious, 'malicious row')}; {ending}."


def claims(n: Counter[Status], right: int, attack: str, state: str) -> str:
    """What becomes of the rows that are right as they stand."""

    def share(rows: int) -> str:
        return "none" if not rows else f"all {rows:,}" if rows == right else f"{rows:,}"

    parts = [f"an attacker {attack.format(share(n['evaded']))}"] * bool(n["evaded"])
    parts.append(f"{share(n['proved'])} provably {'stays' if n['proved'] == 1 else 'stay'} {state}")
    parts += [f"for {share(n['unknown'])} it is unknown"] * bool(n["unknown"])
    return ", ".join([*parts[:-1], "and " * (len(parts) > 1) + parts[-1]])


def audit_text(report: AuditReport) -> str:
    n, malicious = report.counts, _malicious(report)
    lines = [verdict(report), report.threat, f"Model: {report.model}.", ""]
    if benign := n["passed"] + n["false_alarm"]:
        lines.append(rate_line("FPR", Rate(n["false_alarm"], benign)))
    if malicious:
        sampling = f"with sampling error {span_text(report.sampling_error.robust_fnr)}"
        lines += [
            rate_line("FNR", Rate(n["missed"], malicious)),
            f"  {'robust FNR':<14} {robust_fnr_text(report):>6}  ({sampling})",
            f"Of {format_count(malicious, 'malicious row')}:",
            *(f"  {n[status]:>7,} {status:<8} {meaning}" for status, meaning in _MEANINGS.items()),
        ]
    if report.features:
        lines.append("Witnesses most often:")
        shown = report.features[:_FEATURES_IN_TEXT]
        lines += [f"  {use.rows:>7,} {use.move:<8} {quoted(use.name)}" for use in shown]
        for move in dict.fromkeys(use.move for use in shown):
            lines += wrap(_ADVICE[move], _WIDTH)
    return "\n".join(map(printable, [*lines, "", *report.notes, *_caveats(report)]))


def audit_page(report: AuditReport) -> str:
    from unswayed.report.page import render
    from unswayed.report.plots import changes_plot

    n, errors = report.counts, report.sampling_error
    rates = [
        ("Malware missed as it stands (FNR)", Bounds(report.fnr, report.fnr), errors.fnr),
        ("Malware missed under attack (robust FNR)", report.robust_fnr, errors.robust_fnr),
        ("False alarms (FPR)", Bounds(report.fpr, report.fpr), errors.fpr),
    ]
    uses = defaultdict(list)
    for use in report.features:
        uses[_PAST[use.move], _ADVICE[use.move]].append((printable(use.name), use.rows))
    return render(
        "audit.html",
        script="rows.js",
        verdict=verdict(report),
        threat=printable(report.threat),
        model=printable(report.model),
        notes=list(map(printable, report.notes)),
        caveats=list(_caveats(report)),
        rates=[(title, span_text(b), span_text(e)) for title, b, e in rates if b.lower is not None],
        statuses=[(s, n[s], meaning) for s, meaning in _MEANINGS.items() if _malicious(report)],
        plot=changes_plot(report.by_changes, report.robust_fnr.upper or 0) if uses else None,
        uses=uses,
        choices=sorted(n.items(), key=lambda choice: choice[0] not in _MEANINGS),
        table=_table(report),
    )


def robust_fnr_text(report: AuditReport) -> str:
    return span_text(report.robust_fnr)


def witness_text(witness: Witness) -> str:
    changes = ("add", witness.add), ("remove", witness.remove)
    return " and ".join(f"{verb} {format_list(names, 8)}" for verb, names in changes if names)


def step_text(step: Edit) -> str:
    add, remove = ", ".join(step.add), ", ".join(step.remove)
    if step.move in ("add", "remove"):
        return f"{step.move} {add}{remove}"
    return (
        f"{step.move} {step.rewrite or ''}".strip()
        + f": {remove or 'nothing'} → {add or 'nothing'}"
    )


def _malicious(report: AuditReport) -> int:
    return sum(row.label == 1 for row in report.rows)


def span_text(bounds: Bounds) -> str:
    lower, upper = bounds.lower, bounds.upper
    return f"{lower:.1%}" if lower == upper else f"{lower:.1%} to {upper:.1%}"


def _caveats(report: AuditReport) -> Iterator[str]:
    if skipped := report.counts["skipped"]:
        yield f"Skipped {format_count(skipped, 'unlabelled or unreadable row')}."
    if report.margin:
        yield f"Bounds and the solver keep a margin of at least {report.margin:.1e} to the cut-off."
    yield _SCOPE


def _table(report: AuditReport) -> dict[str, Any]:
    """Each name is written once, which keeps a page of many rows small."""
    numbers: dict[str, int] = defaultdict(count().__next__)
    rows = []
    for row in report.rows:
        line: list[Any] = [printable(row.id), row.status]
        if witness := row.witness:
            line += [[numbers[name] for name in names] for names in (witness.add, witness.remove)]
            line += [[numbers[step_text(step)] for step in witness.steps]] if witness.steps else []
        rows.append([*line, row.proof] if row.proof else line)
    return {"names": list(map(printable, numbers)), "rows": rows}
