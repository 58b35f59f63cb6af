"""What training, scanning and auditing find. Renderers read these and nothing else."""

from collections import Counter
from collections.abc import Iterable
from statistics import fmean, stdev
from typing import Literal, get_args

from msgspec import Struct

Status = Literal["missed", "evaded", "proved", "unknown", "passed", "false_alarm", "skipped"]
Cut = Literal["logit_0", "equal_fpr"]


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


class Rates(Struct, frozen=True):
    """One detector on one split at one cut. `fnr` and `stuck` go by attack."""

    fpr: float
    fnr: dict[str, float]
    stuck: dict[str, int]


class Run(Struct, frozen=True):
    seconds: float
    """Training time for 100 rows: one epoch of a network, or the whole fit of trees."""
    rates: dict[Cut, Rates]


class Spread(Struct, frozen=True):
    """A figure on each split, with their mean and sample standard deviation."""

    mean: float
    sd: float | None
    values: list[float]

    @classmethod
    def of(cls, figures: Iterable[float]) -> "Spread":
        values = list(figures)
        return cls(fmean(values), stdev(values) if len(values) > 1 else None, values)


class Column(Struct, frozen=True):
    fpr: Spread
    fnr: dict[str, Spread]
    stuck: dict[str, int]
    """By attack, the rows of all splits that it could not move for want of a gradient."""

    @classmethod
    def of(cls, splits: list[Rates]) -> "Column":
        return cls(
            Spread.of(rates.fpr for rates in splits),
            {name: Spread.of(rates.fnr[name] for rates in splits) for name in splits[0].fnr},
            {name: sum(rates.stuck[name] for rates in splits) for name in splits[0].stuck},
        )


class Comparison(Struct, frozen=True):
    threat: str
    rows: int
    split: str
    splits: int
    target_fpr: float
    tables: dict[Cut, dict[str, Column]]
    seconds_per_100_rows: dict[str, Spread]

    @classmethod
    def of(
        cls, threat: str, rows: int, split: str, fpr: float, runs: dict[str, list[Run]]
    ) -> "Comparison":
        tables = {
            cut: {name: Column.of([run.rates[cut] for run in own]) for name, own in runs.items()}
            for cut in get_args(Cut)
        }
        seconds = {name: Spread.of(run.seconds for run in own) for name, own in runs.items()}
        return cls(threat, rows, split, max(map(len, runs.values())), fpr, tables, seconds)


def _share(count: int, total: int) -> float | None:
    return count / total if total else None
