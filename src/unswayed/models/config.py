"""The choices that a fit takes, checked once for the command, the class and the model file."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal, get_args

from msgspec import Struct

from unswayed.errors import UnswayedError
from unswayed.models.detector_model import METHODS, Method
from unswayed.util.checks import check_count, check_number, check_share
from unswayed.util.files import is_stream
from unswayed.util.text import format_list, quoted

Kind = Literal["trees", "mlp"]
EPOCHS = 20
TREE_METHODS = ("certified", "natural", "normalized")


class DetectorConfig(Struct, frozen=True, forbid_unknown_fields=True):
    method: Method = "certified"
    fpr: float = 0.05
    free_share: float = 0.1
    seed: int = 0
    model: Kind | None = None
    epochs: int | None = None
    beta: float | None = None
    min_count: int = 1

    @property
    def kind(self) -> Kind:
        return self.model or ("trees" if self.method in TREE_METHODS else "mlp")

    def __post_init__(self) -> None:
        for name, value, known in (
            ("method", self.method, METHODS),
            ("model", self.kind, get_args(Kind)),
        ):
            if value not in known:
                raise UnswayedError(
                    f"The {name} {quoted(value)} is not one of {format_list(known, 9)}, which "
                    "serve "
                    "under a logical threat."
                )
        if self.kind == "trees" and self.method not in TREE_METHODS:
            raise UnswayedError(f"The method {self.method} needs gradients. Use the model mlp.")
        if self.kind == "trees" and self.epochs is not None:
            raise UnswayedError("Trees have no epochs. Leave them out, or use the model mlp.")
        if self.epochs is not None and self.epochs < 1:
            raise UnswayedError(f"There must be at least one epoch, not {self.epochs}.")
        if self.beta is not None and self.method != "trades":
            raise UnswayedError(f"The method {self.method} has no beta. Leave it out.")
        check_number("beta", self.beta or 0, may_be_zero=True)
        check_share("fpr", self.fpr)
        check_count("min_count", self.min_count)
        if not 0 <= self.free_share < 1:
            raise UnswayedError(
                f"The free share must be at least 0 and under 1, and is {self.free_share}."
            )


@dataclass
class Runtime:
    """Where a network trains, and where it keeps its progress. The model records neither."""

    device: str = "auto"
    checkpoint: Path | None = None
    writes: bool = True
    """False in all but the first of the processes that torchrun starts."""
    seconds: float = 0
    """Grows by the time that training takes, before an interruption too."""

    @classmethod
    def beside(cls, output: Path, device: str, writes: bool) -> "Runtime":
        return cls(device, None if is_stream(output) else output, writes)

    def checkpoint_of(self, part: str) -> Path | None:
        return self.checkpoint and Path(f"{self.checkpoint}.{part}.checkpoint")

    def discard_checkpoints(self) -> None:
        for path in filter(None, map(self.checkpoint_of, ("core", "free"))):
            path.unlink(missing_ok=True)
