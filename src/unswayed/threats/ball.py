"""The second kind of threat: every input may move anywhere within a distance of itself."""

import re
from math import isfinite
from typing import Any, Literal

from msgspec import Struct

from unswayed.errors import UnswayedError
from unswayed.util.text import quoted

Norm = Literal["linf", "l2"]
_PRESET = re.compile(r"\s*l_?(inf|\d+)\s*[:=](.*)", re.I | re.S)


class Ball(Struct, frozen=True, forbid_unknown_fields=True):
    norm: Norm
    radius: float
    bounds: tuple[float, float] | None = (0.0, 1.0)
    """The range of every value of an input, moved or not."""

    def __post_init__(self) -> None:
        if not (isfinite(self.radius) and self.radius >= 0):
            raise UnswayedError(f"the radius must be a number from 0, not {self.radius}")
        if self.bounds and not (all(map(isfinite, self.bounds)) and self.span > 0):
            raise UnswayedError(f"bounds must be two finite numbers, rising, not {self.bounds}")

    @property
    def span(self) -> float:
        return self.bounds[1] - self.bounds[0] if self.bounds else float("inf")

    def describe(self) -> str:
        within = ", within {:g} to {:g}".format(*self.bounds) if self.bounds else ""
        if self.norm == "linf":
            return f"change each value of any input by up to {self.radius:g}{within}"
        return f"move any input by a Euclidean distance of up to {self.radius:g}{within}"


def ball_preset(text: str) -> dict[str, Any] | None:
    """The keys that `linf:0.3` or `l2:128/255` stands for. None if the text names no ball."""
    if not (match := _PRESET.fullmatch(text)):
        return None
    above, slash, below = match[2].partition("/")
    try:
        radius = float(above) / (float(below) if slash else 1)
    except (ValueError, ZeroDivisionError):
        raise UnswayedError(
            f"The threat {quoted(text)} has no radius. Write it like linf:0.3 or linf:8/255."
        ) from None
    return {"ball": {"norm": f"l{match[1].lower()}", "radius": radius}}
