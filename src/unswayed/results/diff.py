"""What changes when one detector replaces another."""

from typing import Literal, get_args

from msgspec import Struct

State = Literal["benign", "malicious", "certified"]
Group = Literal["malicious", "benign", "unlabelled"]
STATES: tuple[State, ...] = get_args(State)
GROUPS: dict[int | None, Group] = {1: "malicious", 0: "benign", None: "unlabelled"}


class Change(Struct, frozen=True):
    id: str
    label: int | None
    old: State
    new: State

    @property
    def is_lost(self) -> bool:
        return self.label != 0 and STATES.index(self.new) < STATES.index(self.old)

    @property
    def is_new_alarm(self) -> bool:
        return self.label != 1 and self.old == "benign"


class Counts(Struct):
    old: int = 0
    new: int = 0
    gained: int = 0
    lost: int = 0

    def add(self, before: bool, after: bool) -> None:
        self.old += before
        self.new += after
        self.gained += after > before
        self.lost += after < before


class Tally(Struct):
    """`flagged` rows get a verdict of malicious, and some of those are `certified`."""

    rows: int
    flagged: Counts
    certified: Counts


class Diff(Struct, frozen=True):
    old_threat: str
    new_threat: str
    groups: dict[Group, Tally]
    lost: int
    """Rows not labelled benign that lose their verdict of malicious, or its certificate."""
    new_alarms: int
    """Rows not labelled malicious that only the new detector flags."""
    unreadable: int
    changes: list[Change]
