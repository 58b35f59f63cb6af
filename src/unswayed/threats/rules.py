"""The rules `[add]`, `[remove]` and `[[rewrite]]`: which stems they move, and how many."""

from collections.abc import Callable, Iterable, Iterator
from typing import Annotated

from msgspec import Meta, Struct, field

from unswayed.errors import UnswayedError
from unswayed.threats.naming import NamingRule
from unswayed.util.text import format_list


class Rule(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    features: tuple[str, ...] = ("*",)
    exceptions: tuple[str, ...] = field(default=(), name="except")
    budget: Annotated[int, Meta(ge=0)] | None = None

    def describe(self, verb: str) -> str:
        names = "any feature" if "*" in self.features else format_list(self.features) or "nothing"
        exceptions = f" except {format_list(self.exceptions)}" if self.exceptions else ""
        budget = "" if self.budget is None else f" (at most {self.budget})"
        return f"{verb} {names}{exceptions}{budget}"

    def tester(self, naming: NamingRule) -> Callable[[str], bool]:
        """The rule moves a stem if some spelling of it is listed, and not all are excepted."""
        moved = Entries(self.features if self.budget != 0 else (), naming)
        kept = Entries(self.exceptions, naming)
        return lambda stem: (
            any(naming.names_any(e, stem) for e in moved.near(stem))
            and not any(naming.names_all(e, stem) for e in kept.near(stem))
        )


class Rewrite(Struct, frozen=True, forbid_unknown_fields=True):
    """Where all of `source` are set, clear them and set `target`."""

    source: Annotated[tuple[str, ...], Meta(min_length=1, max_length=16)] = field(name="from")
    target: tuple[str, ...] = field(name="to")

    def __post_init__(self) -> None:
        if patterns := [name for name in (*self.source, *self.target) if "*" in name]:
            raise UnswayedError(f"a rewrite takes names, and {format_list(patterns)} is a pattern")

    def describe(self) -> str:
        return f"{format_list(self.source)} to {format_list(self.target) or 'nothing'}"


class Entries:
    """Names and patterns, indexed so that a list of thousands of exact names stays cheap."""

    def __init__(self, entries: Iterable[str], naming: NamingRule) -> None:
        self._patterns: list[str] = []
        self._exact: dict[str, list[str]] = {}
        for entry in entries:
            if "*" in entry:
                self._patterns.append(entry)
            else:
                self._exact.setdefault(naming.stem(entry), []).append(entry)

    def near(self, stem: str) -> Iterator[str]:
        """The entries that might name `stem`."""
        yield from self._exact.get(stem, ())
        yield from self._patterns
