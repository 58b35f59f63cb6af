"""Show as text how the verdicts of a new detector differ from those of an old one."""

from collections import defaultdict

from unswayed.results.diff import GROUPS, ChangeCounts, Diff, VerdictChange
from unswayed.util.text import escape_unprintable, format_count

_MAX_IDS_LISTED = 10


def diff_text(diff: Diff) -> str:
    """Return a table of counts, the samples that changed, and the totals that gates test."""
    if diff.new_threat == diff.old_threat:
        threats = [diff.old_threat]
    else:
        threats = [f"Old: {diff.old_threat}", f"New: {diff.new_threat}"]
    lines = [
        *threats,
        "",
        *_count_table(diff),
        *_changed_samples(diff.changes),
        "",
        f"Lost a malicious verdict or its certificate (unless labelled benign): {diff.lost:,}.",
        f"Newly flagged (unless labelled malicious): {diff.new_alarms:,}.",
    ]
    return "\n".join(map(escape_unprintable, lines))


def _count_table(diff: Diff) -> list[str]:
    """Return, for each label, how many samples each detector flags and certifies."""
    lines = [f"{'':<26}{'old':>9}{'new':>9}{'gained':>9}{'lost':>9}"]
    for group, totals in diff.groups.items():
        lines += [
            format_count(totals.rows, f"{group} sample"),
            _count_line("false positives" if group == "benign" else "flagged", totals.flagged),
            _count_line("certified", totals.certified),
        ]
    return lines


def _count_line(title: str, counts: ChangeCounts) -> str:
    cells = (counts.old, counts.new, counts.gained, counts.lost)
    return f"  {title:<24}" + "".join(f"{cell:>9,}" for cell in cells)


def _changed_samples(changes: list[VerdictChange]) -> list[str]:
    """List the first few ids for each kind of change, with changes for the worse first."""
    ids_by_kind = defaultdict(list)
    for change in sorted(changes, key=lambda change: not (change.is_lost or change.is_new_alarm)):
        ids_by_kind[GROUPS[change.label], change.old, change.new].append(change.id)
    lines = []
    for (group, old, new), ids in ids_by_kind.items():
        samples = format_count(len(ids), f"{group} sample")
        lines += ["", f"The verdict on {samples} went from {old} to {new}:"]
        lines += [f"  {sample_id}" for sample_id in ids[:_MAX_IDS_LISTED]]
        if len(ids) > _MAX_IDS_LISTED:
            lines.append(f"  and {len(ids) - _MAX_IDS_LISTED:,} more, which --json lists")
    return lines
