"""From Windows programs to a file of rows."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from unswayed.data.inputs import warn_if_unreadable
from unswayed.data.programs import FEW_IMPORTS, find_programs, read_programs
from unswayed.errors import UnswayedError, counted, warn
from unswayed.files import check_output, write_lines
from unswayed.progress import progress
from unswayed.report.machine import json_lines


def extract(
    paths: Sequence[Path], output: Path, label: int | None, jobs: int | None
) -> Counter[str]:
    """An unreadable file keeps its row, with the reason, so that no later step can lose it."""
    programs = [program for path in paths for program in find_programs(path)]
    if not programs:
        raise UnswayedError("There is no Windows program in the folders given.")
    check_output(output, programs)
    counts: Counter[str] = Counter()

    def lines() -> Iterator[bytes]:
        with progress("Extracting", "files", len(programs)) as advance:
            for row in read_programs(programs, jobs):
                row.label = label
                counts["unreadable" if row.unreadable else "read"] += 1
                counts["thin"] += bool(row.note)
                warn_if_unreadable(row)
                advance(1)
                yield json_lines([row])

    write_lines(output, lines())
    if counts["thin"]:
        warn(
            f"{counted(counts['thin'], 'file')} had under {FEW_IMPORTS} imports (packed or .NET?). "
            "A verdict on such a row rests on little; each has a note."
        )
    return counts
