"""Wildcard patterns for feature names.

Only `*` is special, and it matches any text. We do not use `fnmatch`, because real names contain
`?` and `[`.
"""

from collections.abc import Iterable
from dataclasses import dataclass


def matches(pattern: str, text: str) -> bool:
    """Return whether the pattern matches the whole text.

    Each fragment between two stars is matched at its leftmost position. Unlike a regular
    expression, this never backtracks, so a hostile name cannot make it slow.
    """
    if "*" not in pattern:
        return pattern == text
    first, *middle, last = pattern.split("*")
    if not text.startswith(first):
        return False
    position = len(first)
    for fragment in middle:
        position = text.find(fragment, position)
        if position < 0:
            return False
        position += len(fragment)
    return text.endswith(last, position)


@dataclass(frozen=True)
class PatternState:
    """The positions that a pattern can be at after reading any one of a set of texts.

    A name can have infinitely many spellings, so they cannot be matched one by one. This class runs
    the pattern as a nondeterministic finite automaton, which reads all of them together. To ask
    whether `*W` matches `Open` followed by any number of the suffixes `Ex` and `W`:

    >>> PatternState.start("*W").read_one_of("Open").read_repeatedly("Ex", "W").is_match
    True
    """

    pattern: str
    positions: frozenset[int]

    @classmethod
    def start(cls, pattern: str) -> "PatternState":
        """Return the state before any text has been read."""
        return cls(pattern, frozenset())._at([0])

    @property
    def is_match(self) -> bool:
        """Whether the pattern matches at least one of the texts that have been read."""
        return len(self.pattern) in self.positions

    def read_one_of(self, *texts: str) -> "PatternState":
        """Return the state after reading any one of `texts`."""
        reached: set[int] = set()
        for text in texts:
            state = self
            for character in text:
                if state.positions:
                    state = state._read_character(character)
            reached |= state.positions
        return self._at(reached)

    def read_repeatedly(self, *texts: str) -> "PatternState":
        """Return the state after reading any number of `texts` in any order, or none of them."""
        extended = self | self.read_one_of(*texts)
        return self if extended == self else extended.read_repeatedly(*texts)

    def __or__(self, other: "PatternState") -> "PatternState":
        return self._at(self.positions | other.positions)

    def _read_character(self, character: str) -> "PatternState":
        """Return the next state. A star consumes the character and stays at its position."""
        return self._at(
            position if self.pattern[position] == "*" else position + 1
            for position in self.positions
            if self.pattern[position : position + 1] in ("*", character)
        )

    def _at(self, positions: Iterable[int]) -> "PatternState":
        """Return the state at these positions and past any stars, since a star may be empty."""
        reached = set()
        for position in positions:
            reached.add(position)
            while self.pattern.startswith("*", position):
                position += 1
                reached.add(position)
        return PatternState(self.pattern, frozenset(reached))
