"""Two detectors on the same rows."""

from collections.abc import Iterable, Iterator
from itertools import tee

from unswayed.data.rows import Row
from unswayed.data.stream import Encoder
from unswayed.errors import UnswayedError, warn
from unswayed.extractors.inputs import warn_if_unreadable
from unswayed.models.detector_model import DetectorModel
from unswayed.results.diff import GROUPS, STATES, Change, Counts, Diff, State, Tally
from unswayed.util.progress import progress


def diff(old: DetectorModel, new: DetectorModel, rows: Iterable[Row]) -> Diff:
    if old.threat != new.threat:
        warn("The threats differ, so a certificate of one model is not one of the other.")
    tallies = {group: Tally(0, Counts(), Counts()) for group in GROUPS.values()}
    changes, unreadable = [], 0
    first, second = tee(rows)
    with progress("Comparing", "inputs") as advance:
        for (row, before), (_, after) in zip(
            _states(old, first), _states(new, second), strict=True
        ):
            advance(1)
            if row.unreadable:
                warn_if_unreadable(row)
                unreadable += 1
                continue
            tally = tallies[GROUPS[row.label]]
            tally.rows += 1
            tally.flagged.add(before != "benign", after != "benign")
            tally.certified.add(before == "certified", after == "certified")
            if before != after:
                changes.append(Change(row.id, row.label, before, after))
    if not (tallies := {group: tally for group, tally in tallies.items() if tally.rows}):
        raise UnswayedError("There is nothing to compare: the inputs hold no readable row.")
    lost, alarms = sum(c.is_lost for c in changes), sum(c.is_new_alarm for c in changes)
    threats = old.threat.describe(), new.threat.describe()
    return Diff(*threats, tallies, lost, alarms, unreadable, changes)


def failed_gates(found: Diff, most_lost: int | None, most_alarms: int | None) -> list[str]:
    failures = []
    for option, count, most, idle in (
        ("--max-lost", found.lost, most_lost, "benign"),
        ("--max-new-alarms", found.new_alarms, most_alarms, "malicious"),
    ):
        if most is not None and set(found.groups) == {idle}:
            raise UnswayedError(f"{option} cannot fail: every row is labelled {idle}. Add others.")
        if most is not None and count > most:
            failures.append(f"The gate failed: {count:,} is above {option} {most}.")
    return failures


def _states(scorer: DetectorModel, rows: Iterable[Row]) -> Iterator[tuple[Row, State]]:
    encoder = Encoder(scorer.encoder.column_of, len(scorer.features))
    for number, (batch, X) in enumerate(encoder.batches(rows, keep_names=True)):
        if not number and not scorer.encoder.warn_if_unrelated(encoder.keys()):
            scorer.expected_columns.check_names(encoder.keys())
        scores, floors = scorer.scores_and_floors(X)
        strength = (scores > 0).astype(int) + (floors is not None and floors > 0)
        yield from zip(batch, map(STATES.__getitem__, strength), strict=True)
