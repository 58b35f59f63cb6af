"""What an audit finds."""

from collections import Counter
from collections.abc import Iterable
from typing import Literal

from msgspec import Struct

from unswayed.results.detection import Rate

Status = Literal["missed", "evaded", "proved", "unknown", "passed", "false_alarm", "skipped"]
Proof = Literal["bound", "enumeration", "solver"]
Move = Literal["add", "remove", "swap", "rewrite"]
Stop = Literal["time_limit", "interrupted"]
_FEATURES_LISTED = 20


class Edit(Struct, frozen=True, omit_defaults=True):
    """One step of an attacker: the row loses `remove` and gains `add`."""

    move: Move
    add: list[str]
    remove: list[str]
    rewrite: int | None = None
    """Which of the threat's rewrites, counted from 1."""


class Witness(Struct, frozen=True, omit_defaults=True):
    """The row without `remove` and with `add` is reachable, and is called benign."""

    add: list[str]
    remove: list[str]
    steps: list[Edit] | None = None
    """In order, under a threat with rewrites."""

    @classmethod
    def between(cls, before: Iterable[str], after: Iterable[str], steps: list[Edit]) -> "Witness":
        old, new = set(before), set(after)
        return cls(sorted(new - old), sorted(old - new), steps)

    def applied_to(self, names: Iterable[str]) -> list[str]:
        return sorted(set(names).difference(self.remove).union(self.add))


class AuditedRow(Struct, omit_defaults=True):
    id: str
    label: int | None
    status: Status
    witness: Witness | None = None
    changes: int | None = None
    """How many groups the witness adds, removes or swaps; with rewrites, its steps."""
    proof: Proof | None = None


class Bounds(Struct, frozen=True):
    lower: float | None
    upper: float | None


class SamplingError(Struct, frozen=True):
    """95% confidence intervals. The last runs from the lower bound's to the upper bound's."""

    fpr: Bounds
    fnr: Bounds
    robust_fnr: Bounds


class Step(Struct, frozen=True):
    """With so many changes, at least this share of the malicious rows gets through."""

    changes: int
    robust_fnr: float


class FeatureUse(Struct, frozen=True):
    name: str
    move: Move
    rows: int


class AuditReport(Struct, frozen=True):
    """Rates are fractions, and None where no row counts towards them."""

    kind: Literal["relation"]
    model: str
    threat: str
    fpr: float | None
    fnr: float | None
    robust_fnr: Bounds
    sampling_error: SamplingError
    by_changes: list[Step]
    features: list[FeatureUse]
    """Those that witnesses use most."""
    margin: float
    """A proof from our reading of the model keeps its score more than this above the cut."""
    stopped: Stop | None
    notes: list[str]
    rows: list[AuditedRow]

    @classmethod
    def from_rows(
        cls,
        model: str,
        threat: str,
        rows: list[AuditedRow],
        uses: Counter[tuple[str, Move]],
        margin: float,
        stopped: Stop | None,
        notes: list[str],
    ) -> "AuditReport":
        n = Counter(row.status for row in rows)
        lost = n["missed"] + n["evaded"]
        malicious = lost + n["unknown"] + n["proved"]
        fpr = Rate(n["false_alarm"], n["false_alarm"] + n["passed"])
        fnr, lower, upper = (Rate(k, malicious) for k in (n["missed"], lost, lost + n["unknown"]))
        most_used = sorted(uses.items(), key=lambda use: (-use[1], use[0]))[:_FEATURES_LISTED]
        return cls(
            kind="relation",
            model=model,
            threat=threat,
            fpr=_value(fpr),
            fnr=_value(fnr),
            robust_fnr=Bounds(_value(lower), _value(upper)),
            sampling_error=SamplingError(
                sampling_span(fpr, fpr), sampling_span(fnr, fnr), sampling_span(lower, upper)
            ),
            by_changes=_steps(rows, fnr),
            features=[FeatureUse(name, move, count) for (name, move), count in most_used],
            margin=margin,
            stopped=stopped,
            notes=notes,
            rows=rows,
        )

    @property
    def counts(self) -> Counter[Status]:
        return Counter(row.status for row in self.rows)

    def __repr__(self) -> str:
        rates = f"fpr={self.fpr}, fnr={self.fnr}, robust_fnr={self.robust_fnr}"
        return f"AuditReport({rates}, rows=<{len(self.rows)} rows>)"


def _value(rate: Rate) -> float | None:
    return rate.value if rate.total else None


def sampling_span(low: Rate, high: Rate) -> Bounds:
    return Bounds(low.interval[0], high.interval[1]) if low.total else Bounds(None, None)


def _steps(rows: list[AuditedRow], fnr: Rate) -> list[Step]:
    sizes = Counter(row.changes for row in rows if row.changes)
    steps, lost = [], fnr.count
    for changes in [0, *sorted(sizes)] if fnr.total else ():
        lost += sizes[changes]
        steps.append(Step(changes, lost / fnr.total))
    return steps
