"""What a model shows about the values in its input columns."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True, kw_only=True)
class ColumnKinds:
    """The columns, by index, that a model does not treat as plain 0/1 features."""

    numeric: Collection[int] = frozenset()
    """The columns in which the model has clearly seen numbers other than 0 and 1."""
    integer: Collection[int] = frozenset()
    """The columns in which the model cannot be given a fraction."""
    categories: Mapping[int, Sequence[Any]] = field(default_factory=dict)
    """For each column that the model treats as categorical, all the categories that it tells apart
    from an unseen one, as the user's samples spell them."""
    refuses_unseen: Collection[int] = frozenset()
    """The categorical columns in which an unseen category makes the model raise an error."""
    objects: Collection[int] = frozenset()
    """The categorical columns whose numbers the model takes only as Python objects."""
    expects_none: Collection[int] = frozenset()
    """The columns in which the model knows a missing value as None, and treats NaN otherwise."""
    text: Collection[int] = frozenset()
    """The columns that the model splits into words."""
