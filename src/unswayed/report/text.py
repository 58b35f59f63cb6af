"""Results for a person at a terminal."""

from collections import Counter
from collections.abc import Iterable

from unswayed.errors import counted, listed, printable
from unswayed.results import AuditReport, Rate, Validation, Verdict, Witness

VERDICT_HEADER = f"{'verdict':<10}  {'certified':<9}  {'score':>7}  {'floor':>7}  id"
_SOURCES = {"given": "validation", "held out": "held-out", "training": "training"}


def validation_text(validation: Validation) -> str:
    rows = validation.fpr.total + validation.fnr.total
    lines = [
        f"On the {rows:,} {_SOURCES[validation.source]} rows that set the cut-off:",
        _rate("FPR", validation.fpr),
        _rate("FNR", validation.fnr),
        _rate("certified FNR", validation.certified_fnr)
        if validation.certified_fnr
        else f"  {'certified FNR':<14}   none: this method certifies nothing",
    ]
    return "\n".join(lines)


def verdict_text(verdict: Verdict) -> str:
    score, floor = ("-" if v is None else f"{v:+.3f}" for v in (verdict.score, verdict.floor))
    certified = ("yes" if verdict.certified else "no") if verdict.verdict == "malicious" else "-"
    lines = [f"{verdict.verdict:<10}  {certified:<9}  {score:>7}  {floor:>7}  {verdict.id}"]
    lines += [f"    {remark}" for remark in (verdict.reason, verdict.note) if remark]
    if verdict.explanation is not None:
        lines.append(f"    certified by: {', '.join(verdict.explanation) or 'what it lacks'}")
    return "\n".join(map(printable, lines))


def scan_summary(counts: Counter[str]) -> str:
    return (
        f"{counts['malicious']:,} malicious ({counts['certified']:,} certified), "
        f"{counts['benign']:,} benign, {counts['unreadable']:,} unreadable."
    )


def audit_text(report: AuditReport) -> str:
    n = report.counts
    malicious = n["missed"] + n["evaded"] + n["proved"] + n["unknown"]
    benign = n["passed"] + n["false_alarm"]
    lines = [report.threat]
    if benign:
        lines.append(_rate("FPR", Rate(n["false_alarm"], benign)))
    if malicious:
        lines += [
            _rate("FNR", Rate(n["missed"], malicious)),
            f"  {'robust FNR':<14} {robust_fnr_text(report):>6}",
            f"Of {counted(malicious, 'malicious row')}:",
            f"  {n['proved']:>7,} proved   no allowed change gets them past the model",
            f"  {n['evaded']:>7,} evaded   a checked change gets them past it",
            f"  {n['missed']:>7,} missed   called benign as they stand",
            f"  {n['unknown']:>7,} unknown  neither proved nor evaded",
        ]
    if used := _most_used(row.witness for row in report.rows if row.witness):
        lines.append(f"Witnesses most often {used}.")
    if n["skipped"]:
        lines.append(f"Skipped {counted(n['skipped'], 'unlabelled or unreadable row')}.")
    lines.append("A proof says nothing of changes outside the threat, such as packing.")
    return "\n".join(lines)


def robust_fnr_text(report: AuditReport) -> str:
    lower, upper = report.robust_fnr.lower, report.robust_fnr.upper
    return f"{lower:.1%}" if lower == upper else f"{lower:.1%} to {upper:.1%}"


def witness_text(witness: Witness) -> str:
    changes = ("add", witness.add), ("remove", witness.remove)
    return " and ".join(f"{verb} {listed(names, 8)}" for verb, names in changes if names)


def _rate(title: str, rate: Rate) -> str:
    low, high = rate.interval
    interval = f"95% confidence interval {low:.1%} to {high:.1%}"
    return f"  {title:<14} {rate.value:>6.1%}  ({rate.count:,} of {rate.total:,}; {interval})"


def _most_used(witnesses: Iterable[Witness]) -> str:
    added: Counter[str] = Counter()
    removed: Counter[str] = Counter()
    for witness in witnesses:
        added.update(witness.add)
        removed.update(witness.remove)
    add, remove = ([name for name, _ in names.most_common(3)] for names in (added, removed))
    return witness_text(Witness(add, remove))
