"""The Lp-ball threat, under which an attacker may perturb a numeric input up to a given radius."""

import re
from math import inf, isfinite
from typing import Any, Literal

from msgspec import Struct

from unswayed.errors import UnswayedError
from unswayed.util.text import quote

Norm = Literal["linf", "l2"]
DEFAULT_BOUNDS = 0.0, 1.0

# This also matches unsupported norms such as `l1`, so that the error can list the supported ones.
_PRESET = re.compile(r"\s*l_?(?P<order>inf|\d+)\s*[:=](?P<radius>.*)", re.IGNORECASE | re.DOTALL)


class Ball(Struct, frozen=True, forbid_unknown_fields=True):
    """The `[ball]` table of a threat.

    Attributes
    ----------
    norm : {"linf", "l2"}
        The norm in which a perturbation is measured.
    radius : float
        The largest norm that a perturbation may have.
    bounds : (float, float) or None
        The lowest and highest value that any element of an input may have, whether it is perturbed
        or not. None means that there is no limit.
    """

    norm: Norm
    radius: float
    bounds: tuple[float, float] | None = DEFAULT_BOUNDS

    def __post_init__(self) -> None:
        # These messages become part of a longer sentence that names the file.
        if not (isfinite(self.radius) and self.radius >= 0):
            raise UnswayedError(
                f"the radius must be a finite number of at least 0, not {self.radius}"
            )
        if self.bounds and not (all(map(isfinite, self.bounds)) and self.span > 0):
            raise UnswayedError(
                f"bounds must be two finite numbers in increasing order, not {self.bounds}"
            )

    @property
    def span(self) -> float:
        """The distance between the bounds, which is infinite if there are none."""
        return self.bounds[1] - self.bounds[0] if self.bounds else inf

    def describe(self) -> str:
        """Return the words that follow "An attacker may" in `Threat.describe`."""
        within = ", within {:g} to {:g}".format(*self.bounds) if self.bounds else ""
        if self.norm == "linf":
            return f"change each value of any input by up to {self.radius:g}{within}"
        return f"move any input by a Euclidean distance of up to {self.radius:g}{within}"


def parse_ball_preset(text: str) -> dict[str, Any] | None:
    """Convert a preset such as `linf:0.3` or `l2:128/255` to the keys of a threat file.

    Returns None if the text does not start with a norm, and raises UnswayedError if it does but
    has no valid radius.
    """
    match = _PRESET.fullmatch(text)
    if not match:
        return None
    numerator, slash, denominator = match["radius"].partition("/")
    try:
        radius = float(numerator) / (float(denominator) if slash else 1)
    except (ValueError, ZeroDivisionError):
        raise UnswayedError(
            f"The threat {quote(text)} has no valid radius. Write it like linf:0.3 or linf:8/255."
        ) from None
    return {"ball": {"norm": f"l{match['order'].lower()}", "radius": radius}}
