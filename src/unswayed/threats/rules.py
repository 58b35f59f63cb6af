"""The `[add]`, `[remove]` and `[[rewrite]]` tables of a discrete threat."""

from collections.abc import Callable, Iterable, Iterator
from typing import Annotated

from msgspec import Meta, Struct, field

from unswayed.errors import UnswayedError
from unswayed.threats.naming import NamingRule
from unswayed.util.text import format_list

# Each group in `from` may stay set or not, so the outcomes double with each name. Hence the limit.
_RewriteSource = Annotated[tuple[str, ...], Meta(min_length=1, max_length=16)]


class Rule(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """The `[add]` or `[remove]` table of a threat: which features may change, and how many.

    Attributes
    ----------
    features : tuple of str
        The names and patterns of the features that may change.
    exceptions : tuple of str
        The names and patterns of those that may not. The key in a threat file is `except`.
    budget : int or None
        The largest number of swap groups that may change. None means that there is no limit.
    """

    features: tuple[str, ...] = ("*",)
    exceptions: tuple[str, ...] = field(default=(), name="except")
    budget: Annotated[int, Meta(ge=0)] | None = None

    def describe(self, verb: str) -> str:
        """Return this rule's part of `Threat.describe`, starting with `verb`."""
        names = "any feature" if "*" in self.features else format_list(self.features)
        exceptions = f" except {format_list(self.exceptions)}" if self.exceptions else ""
        budget = "" if self.budget is None else f" (at most {self.budget})"
        return f"{verb} {names or 'nothing'}{exceptions}{budget}"

    def stem_predicate(self, naming: NamingRule) -> Callable[[str], bool]:
        """Return a function that tells whether this rule lets an attacker change a stem.

        The attacker chooses the spelling. So it is enough that `features` matches one spelling of
        the stem, whereas an exception protects the stem only if it matches every spelling.
        """
        features = EntryIndex(self.features if self.budget != 0 else (), naming)
        exceptions = EntryIndex(self.exceptions, naming)

        def can_change(stem: str) -> bool:
            is_listed = features.matches_some_spelling(stem)
            return is_listed and not exceptions.matches_every_spelling(stem)

        return can_change


class Rewrite(Struct, frozen=True, forbid_unknown_fields=True):
    """A `[[rewrite]]` table of a threat: a one-way substitution of some features for others.

    Attributes
    ----------
    source : tuple of str
        The names that a sample must all have, and that the rewrite removes. The key in a threat
        file is `from`.
    target : tuple of str
        The names that the rewrite adds. The key in a threat file is `to`.
    """

    source: _RewriteSource = field(name="from")
    target: tuple[str, ...] = field(name="to")

    def __post_init__(self) -> None:
        patterns = [name for name in (*self.source, *self.target) if "*" in name]
        if patterns:
            raise UnswayedError(
                f"a rewrite takes only exact names, but {format_list(patterns)} is a pattern"
            )

    def describe(self) -> str:
        """Return the words that follow "rewrite" in `Threat.describe`."""
        return f"{format_list(self.source)} to {format_list(self.target) or 'nothing'}"


class EntryIndex:
    """A rule's names and patterns, indexed by stem so that thousands of names stay quick."""

    def __init__(self, entries: Iterable[str], naming: NamingRule) -> None:
        self._naming = naming
        self._patterns: list[str] = []
        self._names_by_stem: dict[str, list[str]] = {}
        for entry in entries:
            if "*" in entry:
                self._patterns.append(entry)
            else:
                self._names_by_stem.setdefault(naming.stem(entry), []).append(entry)

    def candidates(self, stem: str) -> Iterator[str]:
        """Yield the entries that might match `stem`: the names with that stem, and all patterns."""
        yield from self._names_by_stem.get(stem, ())
        yield from self._patterns

    def matches_some_spelling(self, stem: str) -> bool:
        """Return whether some entry covers at least one spelling of `stem`."""
        matches = self._naming.matches_some_spelling
        return any(matches(entry, stem) for entry in self.candidates(stem))

    def matches_every_spelling(self, stem: str) -> bool:
        """Return whether some entry covers all the spellings of `stem`."""
        matches = self._naming.matches_every_spelling
        return any(matches(entry, stem) for entry in self.candidates(stem))
