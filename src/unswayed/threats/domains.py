"""The domain of a feature: whether it is 0 or 1, a number or a category.

The same rule means different things in each domain, so every proof depends on them. A feature that
has no `Domain` is a plain 0/1 feature.
"""

from collections.abc import Mapping
from numbers import Real
from typing import Any, Literal

from msgspec import Struct

Value = float | str | None
"""The value of a feature in one sample: a number, a category, or None if it is missing."""

DomainKind = Literal["binary", "numeric", "categorical"]


class Domain(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """The values that one feature can take. In every domain, a value may also be missing.

    In a matrix, a missing value is NaN, and a category is its position in `categories`, counted
    from 1. The code 0 stands for the number 0, which is the value of a feature that a row omits.

    Attributes
    ----------
    kind : {"binary", "numeric", "categorical"}
        "binary" is a 0/1 feature that is missing in some samples.
    categories : tuple
        The categories, which are strings, or numbers other than 0 that serve as codes. Those of a
        DataFrame may be any objects.
    integer : bool
        Whether the model's input can hold only whole numbers, whatever the threat allows.
    refuses_zero : bool
        Whether the model raises an error for the number 0, as a category that it has not seen.
    """

    kind: DomainKind
    categories: tuple[Any, ...] = ()
    integer: bool = False
    refuses_zero: bool = False

    @property
    def can_be_zero(self) -> bool:
        """Whether the number 0 is a value to move to. Among text categories it is not."""
        are_numbers = all(isinstance(category, Real) for category in self.categories)
        return are_numbers and not self.refuses_zero

    def cell_of(self, value: Any) -> float:
        """Return the cell of a matrix that stands for a number or for one of the categories."""
        is_coded = self.kind == "categorical" and value != 0
        return float(self.categories.index(value) + 1 if is_coded else value)

    def value_of(self, cell: float) -> Any:
        """Return the value that a cell of a matrix stands for."""
        if cell != cell:
            return None
        if self.kind == "categorical" and cell:
            return self.categories[int(cell) - 1]
        return plain_number(cell)


Domains = Mapping[str, Domain]
"""The domain of each feature that is not a plain 0/1 feature, by its name."""

NUMERIC = Domain("numeric")
BINARY_WITH_GAPS = Domain("binary")
MAX_EXACT_INTEGER = 2**53


def plain_number(number: float) -> float:
    """Return a whole number as an int, so that it is written as 3 and not as 3.0."""
    number = float(number)
    return int(number) if number.is_integer() and abs(number) <= MAX_EXACT_INTEGER else number
