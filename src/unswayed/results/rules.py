"""What each rule of a threat costs on a table, and swap groups that the table suggests."""

from typing import Literal

from msgspec import Struct

from unswayed.results.detection import Rate

Kind = Literal["naming", "swap", "add", "remove", "rewrite"]
Treatment = Literal["free", "monotone", "unknown"]


class Merged(Struct, frozen=True):
    """Rows that come to equal a row of the other label."""

    malicious: int = 0
    benign: int = 0


class Outcome(Struct, frozen=True):
    """Under one threat: a certified detector on held-out rows, and the table's exposed rows."""

    certified_fnr: Rate
    fpr: Rate
    exposed: int


class Group(Struct, frozen=True):
    names: list[str]
    rows: int
    merged: Merged


class RuleCost(Struct, frozen=True):
    kind: Kind
    rule: str
    features: list[str]
    rows: int
    """The malicious rows that it can change in one step."""
    treatment: Treatment
    free_features: int
    """Those of `features` whose move can be undone."""
    merged: Merged
    without: Outcome
    left_out: Literal["rule", "kind"]
    """What `without` lacks: this rule, or all rules of its kind."""
    certified_fnr_change: float
    groups: list[Group]


class Exposed(Struct, frozen=True):
    """A malicious row that can reach a benign one."""

    id: str
    reaches: str
    benign_rows: int


class Cause(Struct, frozen=True):
    """`more` of the rows that reach this benign row reach none that is listed before it."""

    id: str
    features: int
    reached_by: int
    more: int


class RulesReport(Struct, frozen=True):
    threat: str
    malicious: int
    benign: int
    target_fpr: float
    with_all: Outcome
    rules: list[RuleCost]
    exposed: list[Exposed]
    causes: list[Cause]
    notes: list[str]


class Link(Struct, frozen=True):
    """Why two names may be twins."""

    names: tuple[str, str]
    affixes: tuple[str, str] | None
    """Where the names alone differ, if the same difference recurs."""
    alike: int
    """Pairs of names with that difference."""
    replaced: int
    """Pairs of near rows of which each has only one of the two."""
    changed: int
    """Pairs of near rows that differ in either."""


class Suggestion(Struct, frozen=True):
    names: list[str]
    links: list[Link]
    merged: Merged


class Suggestions(Struct, frozen=True):
    groups: list[Suggestion]
