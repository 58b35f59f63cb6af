"""The difference between two detectors, for a person."""

from collections import defaultdict

from unswayed.results.diff import GROUPS, Diff
from unswayed.util.text import format_count, printable

_ROWS_SHOWN = 10


def diff_text(diff: Diff) -> str:
    lines = [diff.old_threat]
    if diff.new_threat != diff.old_threat:
        lines = [f"Old: {diff.old_threat}", f"New: {diff.new_threat}"]
    lines += ["", f"{'':<26}{'old':>9}{'new':>9}{'gained':>9}{'lost':>9}"]
    for group, tally in diff.groups.items():
        lines.append(format_count(tally.rows, f"{group} row"))
        flagged = "false alarms" if group == "benign" else "flagged"
        for title, counts in (flagged, tally.flagged), ("certified", tally.certified):
            cells = counts.old, counts.new, counts.gained, counts.lost
            lines.append(f"  {title:<24}" + "".join(f"{cell:>9,}" for cell in cells))

    kinds = defaultdict(list)
    for change in sorted(diff.changes, key=lambda c: not (c.is_lost or c.is_new_alarm)):
        kinds[GROUPS[change.label], change.old, change.new].append(change.id)
    for (group, old, new), ids in kinds.items():
        lines += ["", f"{format_count(len(ids), f'{group} row')}, from {old} to {new}:"]
        lines += [f"  {id_}" for id_ in ids[:_ROWS_SHOWN]]
        if len(ids) > _ROWS_SHOWN:
            lines.append(f"  and {len(ids) - _ROWS_SHOWN:,} more, which --json lists")
    summary = f"Lost a verdict or a certificate: {diff.lost:,}. New alarms: {diff.new_alarms:,}."
    return "\n".join(map(printable, [*lines, "", summary]))
