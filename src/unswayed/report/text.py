"""Results for a person at a terminal."""

from collections import Counter

from unswayed.results.detection import Fit, Rate, Validation, Verdict
from unswayed.util.text import printable

VERDICT_HEADER = f"{'verdict':<10}  {'certified':<9}  {'score':>7}  {'floor':>7}  {'radius':>9}  id"
SOURCES = {"given": "validation", "held out": "held-out", "later": "latest", "training": "training"}


def training_text(method: str, threat: str, validation: Validation) -> str:
    article = "an" if method.startswith("a") else "a"
    title = f"Trained {article} {method} detector on {validation.training_rows:,} rows."
    return "\n".join([title, threat, *validation_lines(validation)])


def validation_lines(validation: Validation) -> list[str]:
    rows = validation.fpr.total + validation.fnr.total
    return [
        f"On the {rows:,} {SOURCES[validation.source]} rows that set the cut-off:",
        rate_line("FPR", validation.fpr),
        *rate_lines(validation.fnr, validation.certified_fnr),
    ]


def rate_lines(fnr: Rate, certified_fnr: Rate | None) -> list[str]:
    nothing = f"  {'certified FNR':<14}   none: this method certifies nothing"
    certified = rate_line("certified FNR", certified_fnr) if certified_fnr else nothing
    return [rate_line("FNR", fnr), certified]


def fit_text(model: str, threat: str, fit: Fit) -> str:
    caveat = (
        "The robust error is what interval bounds leave open. `audit` gives checked proofs."
        if fit.judge == "bounds"
        else f"The robust error is at least that: it is what {fit.judge} finds. `audit` finds more."
    )
    lines = [
        f"Trained {model} on {fit.training_rows:,} images, and kept epoch {fit.epoch}.",
        threat,
        f"On the {fit.error.total:,} validation images that chose the epoch:",
        rate_line("error", fit.error),
        rate_line("robust error", fit.robust_error),
    ]
    return "\n".join([*lines, caveat])


def verdict_text(verdict: Verdict) -> str:
    score, floor = ("-" if v is None else f"{v:+.3f}" for v in (verdict.score, verdict.floor))
    certified = ("yes" if verdict.certified else "no") if verdict.verdict == "malicious" else "-"
    radius = "-" if verdict.radius is None else verdict.radius
    figures = f"{score:>7}  {floor:>7}  {radius:>9}"
    lines = [f"{verdict.verdict:<10}  {certified:<9}  {figures}  {verdict.id}"]
    lines += [f"    {remark}" for remark in (verdict.reason, verdict.note) if remark]
    if verdict.explanation is not None:
        lines.append(f"    certified by: {', '.join(verdict.explanation) or 'what it lacks'}")
    return "\n".join(map(printable, lines))


def scan_summary(counts: Counter[str]) -> str:
    return (
        f"{counts['malicious']:,} malicious ({counts['certified']:,} certified), "
        f"{counts['benign']:,} benign, {counts['unreadable']:,} unreadable."
    )


def rate_line(title: str, rate: Rate) -> str:
    low, high = rate.interval
    digits = 1 if high > 0.01 else 2 if high > 0.001 else 3
    interval = f"95% confidence interval {low:.{digits}%} to {high:.{digits}%}"
    return (
        f"  {title:<14} {rate.value:>6.{digits}%}  ({rate.count:,} of {rate.total:,}; {interval})"
    )
