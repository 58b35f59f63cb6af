"""The `[[change]]` table of a threat, which moves numbers and categories."""

from collections.abc import Callable
from math import inf

from msgspec import Struct, field
from msgspec.structs import force_setattr

from unswayed.errors import UnswayedError
from unswayed.threats.naming.exact import EXACT_NAMES
from unswayed.threats.rules import Rule
from unswayed.util.text import format_list


class Change(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """A `[[change]]` table of a threat: how far the values of some features may move.

    A category that the rule names may become any other, whatever `up` and `down` say. A missing
    value may become any number that `range` and `integer` allow.

    Attributes
    ----------
    features : tuple of str
        The names and patterns of the features that may change.
    exceptions : tuple of str
        The names and patterns of those that may not. The key in a threat file is `except`.
    up, down : float
        How far a value may rise, and how far it may fall. Either may be infinite.
    range : (float, float)
        The lowest and the highest value that a feature may be given.
    integer : bool
        Whether a feature may only be given whole numbers.
    """

    features: tuple[str, ...] = ("*",)
    exceptions: tuple[str, ...] = field(default=(), name="except")
    # JSON has no infinity, so a model file stores it as null.
    up: float | None = 0.0
    down: float | None = 0.0
    range: tuple[float | None, float | None] = (-inf, inf)
    integer: bool = False

    def __post_init__(self) -> None:
        force_setattr(self, "up", self.max_rise)
        force_setattr(self, "down", self.max_fall)
        force_setattr(self, "range", self.limits)
        # These messages become part of a longer sentence that names the file.
        for key, distance in ("up", self.max_rise), ("down", self.max_fall):
            if not distance >= 0:
                raise UnswayedError(
                    f"`{key}` is a distance, so it must be 0 or more, and is {distance:g}"
                )
        lowest, highest = self.limits
        if not (lowest <= highest and lowest < inf and highest > -inf):
            raise UnswayedError(
                f"`range` must be two numbers in increasing order, not [{lowest:g}, {highest:g}]"
            )

    @property
    def max_rise(self) -> float:
        """The value of `up`."""
        return inf if self.up is None else self.up

    @property
    def max_fall(self) -> float:
        """The value of `down`."""
        return inf if self.down is None else self.down

    @property
    def limits(self) -> tuple[float, float]:
        """The two ends of `range`."""
        lowest, highest = self.range
        return -inf if lowest is None else lowest, inf if highest is None else highest

    def name_predicate(self) -> Callable[[str], bool]:
        """Return a function that tells whether this rule names a feature.

        Names are compared as they are spelt, because naming rules apply only to 0/1 features.
        """
        return Rule(self.features, self.exceptions).stem_predicate(EXACT_NAMES)

    def describe(self) -> str:
        """Return this rule's part of `Threat.describe`."""
        names = "any feature" if "*" in self.features else format_list(self.features)
        exceptions = f" except {format_list(self.exceptions)}" if self.exceptions else ""
        terms = [
            f"{word} without limit" if distance == inf else f"{word} by at most {distance:g}"
            for word, distance in (("up", self.max_rise), ("down", self.max_fall))
            if distance
        ]
        if self.limits != (-inf, inf):
            terms.append("within {:g} to {:g}".format(*self.limits))
        if self.integer:
            terms.append("to whole numbers")
        details = f" ({', '.join(terms)})" if terms else ""
        return f"change {names or 'nothing'}{exceptions}{details}"
