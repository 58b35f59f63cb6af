"""Advice on rules for a person: costs as text, and suggestions as TOML."""

import re
from collections.abc import Iterator

from unswayed.results.rules import Link, Merged, Outcome, RuleCost, RulesReport, Suggestions
from unswayed.util.text import format_count, format_list, printable, quoted

_MOST_RULES, _MOST_SHOWN = 12, 5
_TREATMENTS = {
    "free": "free: every step can be undone (Theorem 2)",
    "monotone": "not free: it needs monotonicity or adversarial training",
    "unknown": "unknown: its rewrites link too many names to tell",
}


def rules_text(report: RulesReport) -> str:
    measured = report.with_all
    tested = measured.certified_fnr.total + measured.fpr.total
    lines = [
        report.threat,
        f"{report.malicious:,} malicious and {report.benign:,} benign rows. Certified detectors "
        f"are cut at {100 * report.target_fpr:g}% FPR, and tested on {tested:,} held-out rows.",
        f"With all rules: {_rates(measured)}.",
    ]
    for cost in report.rules[:_MOST_RULES]:
        lines += ["", cost.rule, *(f"  {t:<12} {text}" for t, text in _facts(cost, measured))]
    if (more := len(report.rules) - _MOST_RULES) > 0:
        lines += ["", f"--json also has {format_count(more, 'more rewrite')}."]
    low, high = measured.certified_fnr.interval
    noise = f"Sampling alone puts the certified FNR at {low:.1%} to {high:.1%} (95% confidence)."
    return "\n".join(map(printable, [*lines, "", *_reach(report), "", noise, *report.notes]))


def _facts(cost: RuleCost, with_all: Outcome) -> Iterator[tuple[str, str]]:
    groups = f" in {format_count(len(cost.groups), 'group')}" if cost.groups else ""
    features = format_count(len(cost.features), "feature")
    yield "touches", f"{features}{groups}, and {format_count(cost.rows, 'malicious row')}"
    if cost.features:
        yield "", format_list(cost.features, 3)
    is_mixed = 0 < cost.free_features < len(cost.features)
    exception = f", except in {format_count(cost.free_features, 'feature')}" if is_mixed else ""
    yield "normalising", _TREATMENTS[cost.treatment] + exception
    yield "merges" if cost.kind in ("naming", "swap") else "would merge", _merged(cost.merged)
    for group in cost.groups[:3]:
        if group.merged != Merged():
            yield "", f"{_merged(group.merged)} through {format_list(group.names, 3)}"
    title = "without it" if cost.left_out == "rule" else "no rewrites"
    yield title, f"{_rates(cost.without)}: {100 * cost.certified_fnr_change:+.1f} points"
    yield "", f"{format_count(with_all.exposed - cost.without.exposed, 'exposed row')} fewer"


def _rates(outcome: Outcome) -> str:
    return f"certified FNR {outcome.certified_fnr.value:.1%} at {outcome.fpr.value:.1%} FPR"


def _merged(merged: Merged) -> str:
    if merged == Merged():
        return "no rows of opposite labels"
    return f"{merged.malicious:,} malicious and {format_count(merged.benign, 'benign row')}"


def _reach(report: RulesReport) -> Iterator[str]:
    if not report.exposed:
        yield "No malicious row is exposed: none can reach a benign row."
        return
    yield (
        f"Exposed: {format_count(len(report.exposed), 'malicious row')} can reach a benign row, "
        "so no "
        "detector certifies them without a false alarm."
    )
    yield f"  {format_list([row.id for row in report.exposed], 3)}"
    yield "The benign rows behind most of that. Check their labels:"
    yield f"  {'reached by':>10}  {'of them new':>11}  {'features':>8}  id"
    for cause in report.causes[:_MOST_SHOWN]:
        yield f"  {cause.reached_by:>10,}  {cause.more:>11,}  {cause.features:>8,}  {cause.id}"


def suggestions_toml(suggestions: Suggestions) -> str:
    lines = [
        "# Guesses from names and rows. Nothing has been applied.",
        "# Copy the groups that you know to be true to the top of your threat file.",
        "swap = [",
    ]
    for group in suggestions.groups:
        lines += [f"    # {_evidence(link)}" for link in group.links[:_MOST_SHOWN]]
        lines.append(f"    # Merges {_merged(group.merged)}.")
        lines += [f"    [{', '.join(map(_toml_string, group.names))}],", ""]
    return "\n".join([*lines[: -1 if suggestions.groups else None], "]"])


def _evidence(link: Link) -> str:
    one, other = map(quoted, link.names)
    spelling = ""
    if link.affixes:
        spelling = f" {link.alike:,} pairs are spelt {' and '.join(map(quoted, link.affixes))};"
    return (
        f"{one}, {other}:{spelling} one replaces the other in {link.replaced:,} of "
        f"{format_count(link.changed, 'change')} between near rows."
    )


def _toml_string(text: str) -> str:
    return '"' + re.sub(r"[^ !#-\[\]-~]", lambda c: f"\\U{ord(c[0]):08X}", text) + '"'
