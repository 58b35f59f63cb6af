"""What training and scanning find."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

Source = Literal["given", "held out", "later", "training"]


class Rate(Struct, frozen=True):
    count: int
    total: Annotated[int, Meta(ge=1)]

    @classmethod
    def of(cls, flags: Any) -> "Rate":
        """From an array of truth values."""
        return cls(int(flags.sum()), len(flags))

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
    """A detector's rates on the rows that set its cut-offs in training."""

    source: Source
    training_rows: int
    fpr: Rate
    fnr: Rate
    certified_fnr: Rate | None


class Fit(Struct, frozen=True):
    """A module that was trained under a ball, on the validation rows that chose its epoch."""

    training_rows: int
    epoch: int
    error: Rate
    robust_error: Rate
    judge: str
    """Of the robust error: an attack, which understates it, or bounds, which overstate it."""


class Verdict(Struct, omit_defaults=True):
    id: str
    verdict: Literal["malicious", "benign", "unreadable"]
    score: float | None
    floor: float | None
    certified: bool
    radius: int | Literal["unlimited"] | None = None
    reason: str | None = None
    note: str | None = None
    explanation: list[str] | None = None
