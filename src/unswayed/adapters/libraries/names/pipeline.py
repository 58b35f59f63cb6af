"""A pipeline on feature names, together with the columns in which the audit gives it samples."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True, kw_only=True, eq=False)
class NamedPipeline:
    """Stands in for the user's model, which accepts any name, as one with a fixed list of them."""

    model: Any
    """The object that the user calls."""
    steps: list[Any]
    """Its steps, of which the first is the DictVectorizer or the FeatureHasher."""
    names: list[str]
    """Enough names that any other is of no further use to an attacker."""
    categories: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """Likewise, enough categories for each name that takes one."""
    unverifiable_reason: str | None = None
    """Why nothing may be proved, for example because there are too many such names."""
    notes: tuple[str, ...] = ()

    @property
    def classes_(self) -> Any:
        return self.model.classes_
