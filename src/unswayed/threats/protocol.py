"""The members of `Threat` that the witness checker and the rewrite search use.

`Threat` calls `replay.py` and `rewriting.py`, and both need to ask questions of the threat in turn.
They take this protocol so that they do not have to import `Threat`, which is its only
implementation and documents each member.
"""

from collections.abc import Container, Iterable
from typing import Protocol

from unswayed.threats.rules import Rewrite, Rule


class DiscreteThreat(Protocol):
    """A threat that adds, removes, swaps and rewrites 0/1 features."""

    @property
    def naming(self) -> str | None: ...

    @property
    def add(self) -> Rule | None: ...

    @property
    def remove(self) -> Rule | None: ...

    @property
    def rewrite(self) -> tuple[Rewrite, ...]: ...

    @property
    def rewritten_groups(self) -> list[tuple[frozenset[str], frozenset[str]]]: ...

    def normal_form(self, name: str) -> str: ...

    def stems(self, name: str) -> list[str]: ...

    def can_add(self, name: str) -> bool: ...

    def can_remove(self, name: str) -> bool: ...

    def has_second_spelling(self, name: str) -> bool: ...

    def after_rewrites(self, spent: int = 0) -> "DiscreteThreat": ...

    def allows(
        self, before: Iterable[str], after: Iterable[str], known: Container[str] | None = None
    ) -> bool: ...
