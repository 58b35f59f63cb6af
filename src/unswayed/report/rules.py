"""Show the results of `rules`: the cost of each rule as text, and suggested swap groups as TOML."""

import re
from collections.abc import Iterator

from unswayed.results.rules import (
    AliasEvidence,
    MergedCounts,
    RuleCost,
    RulesReport,
    Suggestions,
    ThreatOutcome,
    Treatment,
)
from unswayed.util.text import escape_unprintable, format_count, format_list, quote

_MAX_RULES = 12
_MAX_CAUSES = 5
_MAX_LINKS = 5
_MAX_EXAMPLES = 3

_TREATMENTS: dict[Treatment, str] = {
    "free": "is enough, because every change can be undone",
    "monotone": "is not enough, so the rule needs a monotone model or adversarial training",
    "unknown": "may or may not be enough, because its rewrites link too many names to tell",
}
_LEGEND = [
    "The certified FNR is the share of malicious samples whose detection is not guaranteed.",
    "Normalising treats a sample as the same before and after a change. It is enough if a model "
    "that does so can be as accurate under attack as any other.",
    "Samples are merged if normalising makes them identical to a sample of the other class.",
    "A malicious sample is exposed if the attacker can make it identical to a benign one.",
]

# Everything but printable ASCII, and also the quotation mark and the backslash.
_NEEDS_TOML_ESCAPE = re.compile(r"[^ !#-\[\]-~]")


def rules_text(report: RulesReport) -> str:
    """Return the cost of each rule, followed by the samples that no detector can certify."""
    with_all = report.with_all
    n_tested = with_all.certified_fnr.total + with_all.fpr.total
    lines = [
        report.threat,
        f"There are {report.malicious:,} malicious and {report.benign:,} benign samples. Certified "
        f"detectors were trained for an FPR of {100 * report.target_fpr:g}%, and tested on "
        f"{n_tested:,} held-out samples.",
        f"With all rules: {_describe_rates(with_all)}.",
    ]
    for cost in report.rules[:_MAX_RULES]:
        lines += ["", cost.rule]
        lines += [f"  {title:<12} {text}" for title, text in _facts_about(cost, with_all)]
    n_unlisted = len(report.rules) - _MAX_RULES
    if n_unlisted > 0:
        lines += ["", f"--json also lists {format_count(n_unlisted, 'more rule')}."]
    lower, upper = with_all.certified_fnr.interval
    lines += [
        "",
        *_exposure_lines(report),
        "",
        *_LEGEND,
        f"With all rules, the 95% confidence interval of the certified FNR is {lower:.1%} to "
        f"{upper:.1%}, so small differences may be noise.",
        *report.notes,
    ]
    return "\n".join(map(escape_unprintable, lines))


def suggestions_toml(suggestions: Suggestions) -> str:
    """Return the suggested groups as a threat file's `swap` key, with the evidence in comments."""
    lines = [
        "# These swap groups are guesses from the names and the samples. None has been applied.",
        "# Copy the groups that you know to be true to the top of your threat file.",
        "swap = [",
    ]
    for index, group in enumerate(suggestions.groups):
        if index:
            lines.append("")
        lines += [f"    # {_describe_link(link)}" for link in group.links[:_MAX_LINKS]]
        lines.append(f"    # This group would merge {_describe_merged(group.merged)}.")
        lines.append(f"    [{', '.join(map(_toml_string, group.names))}],")
    lines.append("]")
    return "\n".join(lines)


def _facts_about(cost: RuleCost, with_all: ThreatOutcome) -> Iterator[tuple[str, str]]:
    """Yield the title and the text of each line about a rule. An empty title continues the last."""
    features = format_count(len(cost.features), "feature")
    if cost.groups:
        features += f" in {format_count(len(cost.groups), 'swap group')}"
    yield "affects", f"{features}, and {format_count(cost.rows, 'malicious sample')}"
    if cost.features:
        yield "", format_list(cost.features, _MAX_EXAMPLES)

    treatment = _TREATMENTS[cost.treatment]
    if 0 < cost.free_features < len(cost.features):
        treatment += f", except in {format_count(cost.free_features, 'feature')}"
    yield "normalising", treatment

    # A detector does normalise swaps. For the other rules, the count is hypothetical.
    is_swap = cost.kind in ("naming", "swap")
    yield ("merges" if is_swap else "would merge"), _describe_merged(cost.merged)
    for group in cost.groups[:_MAX_EXAMPLES]:
        if group.merged != MergedCounts():
            names = format_list(group.names, _MAX_EXAMPLES)
            yield "", f"{_describe_merged(group.merged)} through {names}"

    title = "without it" if cost.left_out == "rule" else f"no {cost.kind}s"
    points = 100 * cost.certified_fnr_change
    yield title, f"{_describe_rates(cost.without)}, a change of {points:+.1f} points"
    yield "", format_count(with_all.exposed - cost.without.exposed, "fewer exposed sample")


def _describe_rates(outcome: ThreatOutcome) -> str:
    return f"certified FNR {outcome.certified_fnr.value:.1%} at {outcome.fpr.value:.1%} FPR"


def _describe_merged(merged: MergedCounts) -> str:
    if merged == MergedCounts():
        return "no samples of different classes"
    return f"{merged.malicious:,} malicious and {format_count(merged.benign, 'benign sample')}"


def _exposure_lines(report: RulesReport) -> list[str]:
    """Describe the malicious samples that the attacker can make identical to benign ones."""
    if not report.exposed:
        return ["No malicious sample is exposed: none can be made identical to a benign sample."]
    lines = [
        f"Exposed: the attacker can make {format_count(len(report.exposed), 'malicious sample')} "
        "identical to a benign sample, so no detector can certify them without a false positive.",
        f"  {format_list([sample.id for sample in report.exposed], _MAX_EXAMPLES)}",
        "These benign samples account for most of them, so check their labels:",
        f"  {'reached by':>10}  {'not in a row above':>18}  {'features':>8}  id",
    ]
    for cause in report.causes[:_MAX_CAUSES]:
        lines.append(
            f"  {cause.reached_by:>10,}  {cause.more:>18,}  {cause.features:>8,}  {cause.id}"
        )
    return lines


def _describe_link(link: AliasEvidence) -> str:
    """Give the evidence that two names are aliases."""
    evidence = []
    if link.affixes:
        patterns = " and ".join(map(quote, link.affixes))
        evidence.append(f"{link.alike:,} pairs of names are spelt {patterns}")
    evidence.append(
        f"one replaces the other in {link.replaced:,} of "
        f"{format_count(link.changed, 'change')} between similar samples"
    )
    return f"{', '.join(map(quote, link.names))}: {'; '.join(evidence)}."


def _toml_string(text: str) -> str:
    """Quote a name for TOML, with escapes for anything that could end it or steer a terminal."""
    escaped = _NEEDS_TOML_ESCAPE.sub(lambda match: f"\\U{ord(match[0]):08X}", text)
    return f'"{escaped}"'
