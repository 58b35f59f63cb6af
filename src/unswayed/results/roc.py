"""What a detector, and its cores for other budgets, would do at other false-positive rates."""

from msgspec import Struct

from unswayed.results.detection import Rate, Validation


class Curve(Struct, frozen=True):
    """The share of malware that is flagged, and certified, at each of the page's rates."""

    title: str
    is_own: bool
    clean: list[float]
    certified: list[float] | None


class SizeBand(Struct, frozen=True):
    fewest: int
    most: int
    false_alarms: Rate


class RocReport(Struct, frozen=True):
    threat: str
    validation: Validation
    rates: list[float]
    least_supported_rate: float
    curves: list[Curve]
    sizes: list[SizeBand]
