"""The rows that an attacker must turn: which are open, and how much time each has left."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from numbers import Real
from typing import Any, Generic, TypeVar

import numpy as np

from unswayed.errors import UnswayedError
from unswayed.results.audit import Proof, Stop
from unswayed.util.arrays import IndexArray
from unswayed.util.progress import progress
from unswayed.util.text import format_count

ROW_SECONDS, AUDIT_SECONDS = 10.0, 600.0
_UNKNOWN = "Rows that were still open are unknown."
INTERRUPTED = f"The audit was interrupted. {_UNKNOWN}"
Evidence = TypeVar("Evidence")


@dataclass(frozen=True)
class TimeLimits:
    """In seconds."""

    row: float = ROW_SECONDS
    audit: float = AUDIT_SECONDS

    def __post_init__(self) -> None:
        for seconds in self.row, self.audit:
            if not (isinstance(seconds, Real) and float(seconds) >= 0):
                raise UnswayedError(f"A time limit is a number of seconds from 0, not {seconds!r}.")


@dataclass(frozen=True)
class TimedBatch:
    """Some open rows, and the time at which work on them must stop."""

    rows: IndexArray
    end: float

    @property
    def seconds_left(self) -> float:
        return self.end - time.monotonic()

    def timed_out(self) -> bool:
        return self.seconds_left <= 0


class AuditTracker(Generic[Evidence]):
    def __init__(self, count: int, limits: TimeLimits) -> None:
        self.outcomes: dict[int, Proof | Evidence] = {}
        self.is_open = np.ones(count, bool)
        self.is_solved = np.zeros(count, bool)
        """More time would not change the solver's answer."""
        self.hit_branch_limit = np.zeros(count, bool)
        """Rewrites lead to too many rows to try."""
        self._seconds_left = np.full(count, float(limits.row))
        self._parent_row = np.arange(count)
        self._excused = 0.0
        self._limits = limits
        self._start = time.monotonic()
        self._end = self._start + limits.audit

    def resolve(self, row: int, outcome: Proof | Evidence) -> None:
        self.outcomes[int(row)] = outcome
        self.is_open[row] = False

    @property
    def proved(self) -> IndexArray:
        rows = (row for row, outcome in self.outcomes.items() if isinstance(outcome, str))
        return np.array(sorted(rows), np.intp)

    def reopen(self, rows: IndexArray) -> None:
        for row in rows.tolist():
            del self.outcomes[row]
        self.is_open[rows] = True

    def subset(self, rows: IndexArray) -> "AuditTracker[Evidence] | None":
        """Some open rows, numbered from 0, to work on elsewhere. None if the time is up."""
        part = AuditTracker[Evidence](len(rows), self._limits)
        if part._start >= self._end:
            return None
        part.is_solved, part.hit_branch_limit = self.is_solved[rows], self.hit_branch_limit[rows]
        part._seconds_left, part._end = self._seconds_left[rows], self._end
        return part

    def merge(self, rows: IndexArray, part: "AuditTracker[Evidence]") -> None:
        self.is_solved[rows], self.hit_branch_limit[rows] = part.is_solved, part.hit_branch_limit
        self._seconds_left[rows] = part._seconds_left
        for place, outcome in part.outcomes.items():
            self.resolve(rows[place], outcome)

    def __getstate__(self) -> dict[str, Any]:
        """Machines share the time of day, and no monotonic clock."""
        state = {key: value for key, value in vars(self).items() if key != "__orig_class__"}
        return state | {"_end": self._end - time.monotonic() + time.time()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _end=state["_end"] - time.time() + time.monotonic())

    def branches(self, owners: IndexArray) -> "AuditTracker[Evidence]":
        """Cases that spend their owners' time. Evidence against one closes all of its owner's."""
        branches = _Branches[Evidence](len(owners), self._limits)
        branches._seconds_left, branches._end = self._seconds_left, self._end
        branches._parent_row = owners
        return branches

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Work within a turn that is not that of the turn's rows."""
        start = time.monotonic()
        yield
        self._excused += time.monotonic() - start

    def batches(self, title: str | None, size: int) -> Iterator[TimedBatch]:
        """The rows that are open when their turn comes. They share the time that it takes."""
        pending = np.flatnonzero(self.is_open)
        with progress(title, "rows", len(pending)) as advance:
            for first in range(0, len(pending), size):
                rows = pending[first : first + size]
                rows = rows[self.is_open[rows] & (self._seconds_left[self._parent_row[rows]] > 0)]
                if (start := time.monotonic()) >= self._end:
                    return
                if len(rows):
                    payers, self._excused = np.unique(self._parent_row[rows]), 0.0
                    yield TimedBatch(rows, min(self._end, start + self._seconds_left[payers].sum()))
                    taken = time.monotonic() - start - self._excused
                    self._seconds_left[payers] -= taken / len(payers)
                advance(min(size, len(pending) - first))

    def stop_reason(self, interrupted: bool) -> tuple[Stop | None, list[str]]:
        """Why the audit stopped early, if it did, and a note on what was cut short."""
        if interrupted:
            return "interrupted", [INTERRUPTED]
        if time.monotonic() >= self._end and self.is_open.any():
            limit = f"{self._limits.audit:g} s"
            return "time_limit", [f"The audit reached its time limit of {limit}. {_UNKNOWN}"]
        if count := int(np.sum(self.is_open & (self._seconds_left <= 0))):
            rows = format_count(count, "distinct row")
            return None, [f"{rows} reached the time limit of {self._limits.row:g} s for a row."]
        return None, []


class _Branches(AuditTracker[Evidence]):
    def resolve(self, row: int, outcome: Proof | Evidence) -> None:
        if self.is_open[row]:
            super().resolve(row, outcome)
        if not isinstance(outcome, str):
            self.is_open[self._parent_row == self._parent_row[row]] = False
