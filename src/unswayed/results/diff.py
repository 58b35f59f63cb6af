"""The result of `diff`: which verdicts change when a new detector replaces an old one."""

from typing import Literal, get_args

from msgspec import Struct

State = Literal["benign", "malicious", "certified"]
"""A detector's verdict on a sample. "certified" is a malicious verdict that is also certified."""

STATES: tuple[State, ...] = get_args(State)
"""The states, from the weakest detection to the strongest."""

Group = Literal["malicious", "benign", "unlabelled"]

GROUPS: dict[int | None, Group] = {1: "malicious", 0: "benign", None: "unlabelled"}
"""The name of the group of samples that have each label."""


class VerdictChange(Struct, frozen=True):
    """A sample on which the two detectors disagree."""

    id: str
    label: int | None
    old: State
    new: State

    @property
    def is_lost(self) -> bool:
        """Whether a sample that may be malicious loses its verdict or its certificate."""
        return self.label != 0 and STATES.index(self.new) < STATES.index(self.old)

    @property
    def is_new_alarm(self) -> bool:
        """Whether a sample that may be benign is flagged by the new detector only."""
        return self.label != 1 and self.old == "benign"


class ChangeCounts(Struct):
    """How many samples have some property, such as being flagged, under each detector."""

    old: int = 0
    new: int = 0
    gained: int = 0
    """The samples that have it under the new detector only."""
    lost: int = 0
    """The samples that have it under the old detector only."""

    def add(self, before: bool, after: bool) -> None:
        """Count one sample, given whether it has the property under the old and the new one."""
        self.old += before
        self.new += after
        self.gained += after and not before
        self.lost += before and not after


class LabelCounts(Struct):
    """The counts for the samples that have one label."""

    rows: int
    flagged: ChangeCounts
    """The samples with a malicious verdict."""
    certified: ChangeCounts
    """Those of the flagged samples whose verdict is certified."""


class Diff(Struct, frozen=True):
    """The differences between two detectors' verdicts on the same samples."""

    old_threat: str
    new_threat: str
    groups: dict[Group, LabelCounts]
    lost: int
    """The samples not labelled benign that lose their malicious verdict or its certificate."""
    new_alarms: int
    """The samples not labelled malicious that only the new detector flags."""
    unreadable: int
    """The inputs that were left out because they could not be read."""
    changes: list[VerdictChange]
