"""Show an audit's report as text or as an HTML page.

Both kinds of report, for a discrete threat and for an Lp-ball threat, have the one layout that
this module defines. The few sections that differ between them come from `audit_sections`.
"""

from collections import Counter

from unswayed.report.audit_sections import AuditSections, describe_new_values, sections_for
from unswayed.report.rates import rate_line, titled_line
from unswayed.results.audit import AuditReport, AuditReportBase, Bounds, Status, Witness
from unswayed.results.detection import Rate
from unswayed.util.text import escape_unprintable, format_count, format_list

_MAX_WITNESS_FEATURES = 8


def audit_text(report: AuditReportBase) -> str:
    """Return a report of either kind as text for a terminal."""
    sections = sections_for(report)
    lines = [
        sections.summary(),
        report.threat,
        f"Model: {report.model}.",
        "",
        *_rate_and_status_lines(report, sections),
        *sections.finding_lines(),
    ]
    remarks = [*sections.warnings(), *report.notes, *sections.caveats()]
    if remarks:
        lines += ["", *remarks]
    return "\n".join(map(escape_unprintable, lines))


def audit_page(report: AuditReportBase) -> str:
    """Return a report of either kind as a self-contained HTML page."""
    from unswayed.report.page import render

    sections = sections_for(report)
    counts = report.counts
    meanings = sections.status_meanings
    return render(
        "audit.html",
        script="sample_table.js",
        kind=sections.kind,
        summary=sections.summary(),
        threat=escape_unprintable(report.threat),
        model=escape_unprintable(report.model),
        warnings=[escape_unprintable(text) for text in [*sections.warnings(), *report.notes]],
        rates=[
            (rate.title, _range_text(rate.measured), _range_text(rate.confidence_interval))
            for rate in sections.page_rates()
            if rate.measured.lower is not None
        ],
        n_attacked=sections.n_attacked,
        attacked_noun=sections.attacked_noun,
        statuses=[(status, counts[status], meaning) for status, meaning in meanings.items()],
        findings=sections.page_findings(),
        status_filters=_attacked_statuses_first(counts, sections),
        table=sections.sample_table(),
        caveats=sections.caveats(),
    )


def robust_fnr_text(report: AuditReport) -> str:
    """Return the robust FNR as a percentage, or as a range if some samples are unknown."""
    return _range_text(report.robust_fnr)


def witness_text(witness: Witness) -> str:
    """Describe a witness's changes, as in "add 'a', 'b' and remove 'c'"."""
    changes = {"add": witness.add, "remove": witness.remove, "set": describe_new_values(witness)}
    return " and ".join(
        f"{verb} {format_list(names, _MAX_WITNESS_FEATURES)}"
        for verb, names in changes.items()
        if names
    )


def _rate_and_status_lines(report: AuditReportBase, sections: AuditSections) -> list[str]:
    """Return the rates without and under attack, and the number of samples with each status."""
    counts = report.counts
    lines = []
    n_benign = counts["passed"] + counts["false_alarm"]
    if n_benign:
        lines.append(rate_line("FPR", Rate(counts["false_alarm"], n_benign)))
    if not sections.n_attacked:
        return lines
    robust_rate = _range_text(report.robust_rate)
    interval = f"95% confidence interval {_range_text(sections.robust_confidence_interval)}"
    lines += [
        rate_line(report.rate_name, Rate(counts["missed"], sections.n_attacked)),
        titled_line(f"robust {report.rate_name}", f"{robust_rate:>6}  (under attack; {interval})"),
        f"Of {format_count(sections.n_attacked, sections.attacked_noun)}:",
    ]
    for status, meaning in sections.status_meanings.items():
        lines.append(f"  {counts[status]:>7,} {status:<8} {meaning}")
    return lines


def _attacked_statuses_first(
    counts: Counter[Status], sections: AuditSections
) -> list[tuple[Status, int]]:
    """Order the statuses for the page's filter, with those of benign and skipped samples last."""
    return sorted(counts.items(), key=lambda item: item[0] not in sections.status_meanings)


def _range_text(bounds: Bounds) -> str:
    if bounds.lower == bounds.upper:
        return f"{bounds.lower:.1%}"
    return f"{bounds.lower:.1%} to {bounds.upper:.1%}"
