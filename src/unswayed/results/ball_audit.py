"""What an audit within a ball finds."""

from collections import Counter
from typing import TYPE_CHECKING, Any, Literal

from msgspec import Struct

from unswayed.results.audit import Bounds, Proof, Status, Stop, sampling_span
from unswayed.results.detection import Rate

Class = int | str


class BallWitness(Struct, dict=True):
    """`input` lies within the ball around `original`, and the model calls it `predicted`."""

    attack: str
    predicted: Class
    distance: float
    if TYPE_CHECKING:  # arrays, which are no fields and so stay out of the JSON
        input: Any = None
        original: Any = None

    @classmethod
    def from_inputs(
        cls, attack: str, predicted: Class, distance: float, moved: Any, original: Any
    ) -> "BallWitness":
        witness = cls(attack, predicted, distance)
        witness.input, witness.original = moved, original
        return witness

    def __reduce__(self) -> tuple[Any, ...]:
        return self.from_inputs, (
            self.attack,
            self.predicted,
            self.distance,
            self.input,
            self.original,
        )


class BallRow(Struct, omit_defaults=True):
    id: str
    label: Class
    status: Status
    witness: BallWitness | None = None
    proof: Proof | None = None


class AttackStats(Struct):
    """An attack is tried on the rows that all before it have left open."""

    attack: str
    tried: int
    evaded: int


class BallSamplingError(Struct, frozen=True):
    error: Bounds
    robust_error: Bounds


class BallReport(Struct, frozen=True):
    kind: Literal["ball"]
    model: str
    threat: str
    error: float
    robust_error: Bounds
    sampling_error: BallSamplingError
    attacks: list[AttackStats]
    masking: list[str]
    """The signs of masked gradients that showed."""
    margin: float
    stopped: Stop | None
    notes: list[str]
    rows: list[BallRow]

    @classmethod
    def from_rows(
        cls,
        model: str,
        threat: str,
        rows: list[BallRow],
        attacks: list[AttackStats],
        masking: list[str],
        margin: float,
        stopped: Stop | None,
        notes: list[str],
    ) -> "BallReport":
        n = Counter(row.status for row in rows)
        lost = n["missed"] + n["evaded"]
        error, lower, upper = (Rate(k, len(rows)) for k in (n["missed"], lost, lost + n["unknown"]))
        sampling = BallSamplingError(sampling_span(error, error), sampling_span(lower, upper))
        rates = error.value, Bounds(lower.value, upper.value), sampling
        return cls("ball", model, threat, *rates, attacks, masking, margin, stopped, notes, rows)

    @property
    def counts(self) -> Counter[Status]:
        return Counter(row.status for row in self.rows)

    def __repr__(self) -> str:
        rates = f"error={self.error}, robust_error={self.robust_error}"
        return f"BallReport({rates}, rows=<{len(self.rows)} rows>)"
