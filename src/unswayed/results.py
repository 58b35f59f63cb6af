"""What training, scanning and auditing find. Renderers read these and nothing else."""

from collections import Counter
from collections.abc import Iterable
from typing import Literal

from msgspec import Struct

Status = Literal["missed", "evaded", "proved", "unknown", "passed", "false_alarm", "skipped"]


class Rate(Struct, frozen=True):
    count: int
    total: int

    @property
    def value(self) -> float:
        return self.count / self.total

    @property
    def interval(self) -> tuple[float, float]:
        """The exact 95% interval (Clopper and Pearson), which takes rows as independent."""
        from scipy.special import betaincinv

        k, n = self.count, self.total
        low = betaincinv(k, n - k + 1, 0.025) if k > 0 else 0
        high = betaincinv(k + 1, n - k, 0.975) if k < n else 1
        return float(low), float(high)


class Validation(Struct, frozen=True):
    """A detector's rates on the rows that set its cut-offs."""

    source: Literal["given", "held out", "training"]
    training_rows: int
    fpr: Rate
    fnr: Rate
    certified_fnr: Rate | None


class Verdict(Struct, omit_defaults=True):
    id: str
    verdict: Literal["malicious", "benign", "unreadable"]
    score: float | None
    floor: float | None
    certified: bool
    reason: str | None = None
    note: str | None = None
    explanation: list[str] | None = None


class Witness(Struct, frozen=True):
    """The row without `remove` and with `add` is reachable, and is called benign."""

    add: list[str]
    remove: list[str]

    def applied_to(self, names: Iterable[str]) -> list[str]:
        return sorted(set(names).difference(self.remove).union(self.add))


class AuditedRow(Struct, omit_defaults=True):
    id: str
    label: int | None
    status: Status
    witness: Witness | None = None


class Bounds(Struct, frozen=True):
    lower: float | None
    upper: float | None


class AuditReport(Struct, frozen=True):
    """Rates are fractions, and None where no row counts towards them."""

    kind: Literal["relation"]
    threat: str
    fpr: float | None
    fnr: float | None
    robust_fnr: Bounds
    rows: list[AuditedRow]

    @classmethod
    def of(cls, threat: str, rows: list[AuditedRow]) -> "AuditReport":
        n = Counter(row.status for row in rows)
        lost = n["missed"] + n["evaded"]
        malicious = lost + n["unknown"] + n["proved"]
        return cls(
            kind="relation",
            threat=threat,
            fpr=_share(n["false_alarm"], n["false_alarm"] + n["passed"]),
            fnr=_share(n["missed"], malicious),
            robust_fnr=Bounds(_share(lost, malicious), _share(lost + n["unknown"], malicious)),
            rows=rows,
        )

    @property
    def counts(self) -> Counter[Status]:
        return Counter(row.status for row in self.rows)

    def __repr__(self) -> str:
        rates = f"fpr={self.fpr}, fnr={self.fnr}, robust_fnr={self.robust_fnr}"
        return f"AuditReport({rates}, rows=<{len(self.rows)} rows>)"


def _share(count: int, total: int) -> float | None:
    return count / total if total else None
