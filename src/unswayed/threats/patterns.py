"""Patterns in which only `*` is special, because real names hold `?` and `[`."""

from collections.abc import Iterable
from dataclasses import dataclass


def matches(pattern: str, text: str) -> bool:
    """Leftmost search for each piece: unlike a regular expression, it never backtracks."""
    if "*" not in pattern:
        return pattern == text
    first, *middle, last = pattern.split("*")
    if not text.startswith(first):
        return False
    position = len(first)
    for piece in middle:
        position = text.find(piece, position)
        if position < 0:
            return False
        position += len(piece)
    return text.endswith(last, position)


@dataclass(frozen=True)
class Match:
    """A pattern part-way through a set of texts: the positions that any of them leads to.

    This decides whether a pattern matches some spelling of a name, of which there is no end.
    """

    pattern: str
    positions: frozenset[int]

    @classmethod
    def start(cls, pattern: str) -> "Match":
        return cls(pattern, frozenset())._at([0])

    @property
    def complete(self) -> bool:
        return len(self.pattern) in self.positions

    def then(self, *texts: str) -> "Match":
        """Read any one of `texts`."""
        reached: set[int] = set()
        for text in texts:
            match = self
            for character in text:
                if match.positions:
                    match = match._step(character)
            reached |= match.positions
        return self._at(reached)

    def repeat(self, *texts: str) -> "Match":
        """Read any number of `texts`, in any order."""
        longer = self | self.then(*texts)
        return self if longer == self else longer.repeat(*texts)

    def __or__(self, other: "Match") -> "Match":
        return self._at(self.positions | other.positions)

    def _step(self, character: str) -> "Match":
        return self._at(
            p if self.pattern[p] == "*" else p + 1
            for p in self.positions
            if self.pattern[p : p + 1] in ("*", character)
        )

    def _at(self, positions: Iterable[int]) -> "Match":
        reached = set()
        for position in positions:
            reached.add(position)
            while self.pattern.startswith("*", position):
                position += 1
                reached.add(position)
        return Match(self.pattern, frozenset(reached))
