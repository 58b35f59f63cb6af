"""Results for a person at a terminal."""

from collections import Counter

from unswayed.errors import printable
from unswayed.results.detection import Fit, Rate, Validation, Verdict

VERDICT_HEADER = f"{'verdict':<10}  {'certified':<9}  {'score':>7}  {'floor':>7}  id"
_SOURCES = {"given": "validation", "held out": "held-out", "training": "training"}


def training_text(method: str, threat: str, validation: Validation) -> str:
    rows = validation.fpr.total + validation.fnr.total
    article = "an" if method.startswith("a") else "a"
    lines = [
        f"Trained {article} {method} detector on {validation.training_rows:,} rows.",
        threat,
        f"On the {rows:,} {_SOURCES[validation.source]} rows that set the cut-off:",
        rate_line("FPR", validation.fpr),
        rate_line("FNR", validation.fnr),
        rate_line("certified FNR", validation.certified_fnr)
        if validation.certified_fnr
        else f"  {'certified FNR':<14}   none: this method certifies nothing",
    ]
    return "\n".join(lines)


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


def rate_line(title: str, rate: Rate) -> str:
    low, high = rate.interval
    interval = f"95% confidence interval {low:.1%} to {high:.1%}"
    return f"  {title:<14} {rate.value:>6.1%}  ({rate.count:,} of {rate.total:,}; {interval})"
