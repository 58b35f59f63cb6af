"""The rule of a threat that has no `naming` key: every name stands only for itself."""

from typing import Any

from unswayed.threats.naming.base import NamingRule
from unswayed.threats.patterns import matches


class ExactNames(NamingRule):
    """The rule that merges no names. It is not registered, since no `naming` key selects it."""

    name = ""

    def stem(self, name: str) -> str:
        return name

    def matches_some_spelling(self, entry: str, stem: str) -> bool:
        return matches(entry, stem)

    def matches_every_spelling(self, entry: str, stem: str) -> bool:
        return matches(entry, stem)

    def as_data(self) -> dict[str, Any]:
        return {"steps": ["The stem is the name itself."]}

    def refines(self, other: NamingRule) -> bool:
        """Return True: a rule that merges nothing refines every rule."""
        return True


EXACT_NAMES = ExactNames()
