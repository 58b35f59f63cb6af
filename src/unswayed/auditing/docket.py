"""The flagged malicious rows of an audit: which are open, and how much time each has left."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from numbers import Real

import numpy as np

from unswayed.attacks.space import Indices
from unswayed.errors import UnswayedError
from unswayed.progress import progress
from unswayed.results.audit import Proof, Witness

ROW_SECONDS, AUDIT_SECONDS = 10.0, 600.0


@dataclass(frozen=True)
class Limits:
    """In seconds."""

    row: float = ROW_SECONDS
    audit: float = AUDIT_SECONDS

    def __post_init__(self) -> None:
        for seconds in self.row, self.audit:
            if not (isinstance(seconds, Real) and float(seconds) >= 0):
                raise UnswayedError(f"A time limit is a number of seconds from 0, not {seconds!r}.")


@dataclass(frozen=True)
class Turn:
    """Some open rows, and the time at which work on them must stop."""

    rows: Indices
    end: float

    @property
    def seconds_left(self) -> float:
        return self.end - time.monotonic()

    def is_late(self) -> bool:
        return self.seconds_left <= 0


class Docket:
    def __init__(self, count: int, limits: Limits) -> None:
        self.outcomes: dict[int, Proof | Witness] = {}
        self.is_open = np.ones(count, bool)
        self._seconds_left = np.full(count, float(limits.row))
        self._end = time.monotonic() + limits.audit

    def close(self, row: int, outcome: Proof | Witness) -> None:
        self.outcomes[int(row)] = outcome
        self.is_open[row] = False

    def turns(self, title: str | None, size: int) -> Iterator[Turn]:
        """The rows that are open when their turn comes. They share the time that it takes."""
        pending = np.flatnonzero(self.is_open)
        with progress(title, "rows", len(pending)) as advance:
            for first in range(0, len(pending), size):
                rows = pending[first : first + size]
                rows = rows[self.is_open[rows] & (self._seconds_left[rows] > 0)]
                if (start := time.monotonic()) >= self._end:
                    return
                if len(rows):
                    yield Turn(rows, min(self._end, start + self._seconds_left[rows].sum()))
                    self._seconds_left[rows] -= (time.monotonic() - start) / len(rows)
                advance(min(size, len(pending) - first))

    @property
    def is_late(self) -> bool:
        return time.monotonic() >= self._end

    @property
    def timed_out(self) -> int:
        """How many open rows have used up their own time."""
        return int(np.sum(self.is_open & (self._seconds_left <= 0)))
