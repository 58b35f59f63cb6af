"""What a detector was trained and cut on. Its file keeps this."""

from msgspec import Struct

from unswayed.results.detection import Rate


class DatasetSummary(Struct, frozen=True):
    malicious: int
    benign: int
    files: list[str]
    period: tuple[str, str] | None = None
    """The first and the last time, where rows were split by it."""


class InputProfile(Struct, frozen=True):
    """Rows of the kind that a model has met."""

    unknown: float
    """The mean share of a new row's features that the model lacks."""
    fewest: int
    most: int
    """At either end, 1% of rows have fewer or more features."""


class ValidationScores(Struct, frozen=True):
    """Of malicious validation rows, before any cut. They tell what another cut would miss."""

    parts: dict[str, list[float]]
    floors: list[float] | None


class Fingerprints(Struct, frozen=True):
    """The 32-bit fingerprints of one class's training and validation rows, up to `limit`."""

    values: list[int]
    limit: int
    rows: int
    """How many rows have one of these values."""
    singletons: int
    """How many of those rows have no copy."""


class History(Struct, frozen=True):
    training: DatasetSummary
    validation: DatasetSummary
    usual: InputProfile
    malware: ValidationScores
    seen: tuple[Fingerprints, Fingerprints] | None = None
    """Benign, then malicious. Files before format 7 have none."""


class Calibration(Struct, frozen=True):
    """New cut-offs. `fpr` is measured on their rows, and the FNRs on the kept validation scores."""

    target_fpr: float
    confidence: float | None
    files: list[str]
    repeats: int
    usual: InputProfile
    fpr_before: Rate
    fpr: Rate
    fnr: Rate | None
    certified_fnr: Rate | None
    on_seen_rows: bool = False
    """Whether the model was trained on these rows, which voids `confidence`."""
