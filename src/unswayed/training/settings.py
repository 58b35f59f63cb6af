"""The choices that a fit takes, checked once for the command, the class and the model file."""

from msgspec import Struct

from unswayed.errors import UnswayedError, listed, quoted
from unswayed.models.scorer import METHODS, Method


class Settings(Struct, frozen=True, forbid_unknown_fields=True):
    method: Method = "certified"
    fpr: float = 0.05
    free_share: float = 0.1
    seed: int = 0

    def __post_init__(self) -> None:
        if self.method not in METHODS:
            raise UnswayedError(
                f"The method {quoted(self.method)} is not one of {listed(METHODS)}."
            )
        if not 0 < self.fpr < 1:
            raise UnswayedError(f"fpr must lie between 0 and 1 (5% is 0.05), and is {self.fpr}.")
        if not 0 <= self.free_share < 1:
            raise UnswayedError(
                f"The free share must be at least 0 and under 1, and is {self.free_share}."
            )
