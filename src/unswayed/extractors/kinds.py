"""Deciding which kinds of file a model may judge, or a command is to read.

A model gives a score to any row, even one whose features it has never seen, and that score is
usually benign. So a file of another kind than the training data must be refused, and not scored.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from unswayed.data.rows import Row
from unswayed.errors import UnswayedError, warn
from unswayed.extractors.base import EXTRACTORS, Extractor
from unswayed.util.text import format_count, format_list, join_alternatives, quote


class KindFilter(ABC):
    """Says which extractors' files are wanted."""

    @abstractmethod
    def refusal(self, extractor: Extractor) -> str | None:
        """Return None if its files are wanted, or else the end of "a.apk is unreadable: ..."."""

    def descriptions(self) -> list[str]:
        """Return what messages call each wanted kind, such as "Windows programs"."""
        return [each.description for each in EXTRACTORS if not self.refusal(each)]

    def describe(self) -> str:
        """Return the wanted kinds as one phrase."""
        return join_alternatives(self.descriptions()) or "files of the model's kind"


@dataclass(frozen=True)
class ListedKinds(KindFilter):
    """Refuses the kinds that it has a reason for. Without any, it accepts all."""

    reasons: Mapping[str, str | None] = field(default_factory=dict)
    """The refusal for each extractor, by its name."""

    def refusal(self, extractor: Extractor) -> str | None:
        return self.reasons.get(extractor.name)


ALL_KINDS = ListedKinds()


def only_kind(name: str | None) -> KindFilter:
    """Return the filter for the option --kind, which accepts all kinds if it was not given."""
    if name is None:
        return ALL_KINDS
    chosen = find_kind(name)
    reason = f"only {chosen.description} are read, because of --kind or the threat's preset"
    return ListedKinds({each.name: reason for each in EXTRACTORS if each is not chosen})


def find_kind(name: str) -> Extractor:
    """Return the extractor that --kind names, or raise UnswayedError."""
    extractor = EXTRACTORS.get(name.strip().lower())
    if extractor is None:
        choices = ", ".join(f"{each.name} ({each.description})" for each in EXTRACTORS)
        raise UnswayedError(f"--kind cannot be {quote(name)}. Choose one of {choices}.")
    return extractor


def kind_of_preset(threat: object) -> str | None:
    """Return the name of the extractor that a threat is for, if it is given as such a preset."""
    if not isinstance(threat, str):
        return None
    preset = threat.partition(":")[0].strip().lower()
    return next((each.name for each in EXTRACTORS if each.preset == preset), None)


def common_kinds(filters: Sequence[KindFilter]) -> KindFilter:
    """Return the filter that accepts what all of these accept."""
    return ListedKinds(
        {
            extractor.name: next(filter(None, (each.refusal(extractor) for each in filters)), None)
            for extractor in EXTRACTORS
        }
    )


def extractor_of(record: str | None) -> Extractor | None:
    """Return the extractor of a record such as "pe/1", whatever its version, if it is registered.

    A user's own table may have a key `extractor` that means something else. This gives None for it.
    """
    name, _, version = (record or "").partition("/")
    return EXTRACTORS.get(name) if version.isdecimal() else None


@dataclass(frozen=True, eq=False)
class ModelKinds(KindFilter):
    """Accepts the files and rows that one model can judge. Threads may share it."""

    record: str | None
    """The extractor and version whose features the model is for, if that is known."""
    vocabulary: Collection[str]
    used_features: Collection[str]
    _misfits: dict[str, str | None] = field(default_factory=dict)
    """What each extractor said of the vocabulary. It is asked only once such a file is met."""
    _kinds_met: set[str] = field(default_factory=set)

    def refusal(self, extractor: Extractor) -> str | None:
        return self._refusal(extractor, extractor.record)

    def refusal_of_row(self, row: Row) -> str | None:
        """Return why the model cannot judge a row. One that names no extractor is accepted."""
        if row.extractor is None or row.extractor == self.record:
            return None
        extractor = extractor_of(row.extractor)
        return self._refusal(extractor, row.extractor) if extractor else None

    def checked(self, row: Row) -> Row:
        """Return the row, or an unreadable copy if the model cannot judge it."""
        if row.unreadable:
            return row
        if reason := self.refusal_of_row(row):
            return replace(row, unreadable=reason, features=None, values=None)
        if self.record is None and row.extractor and row.extractor not in self._kinds_met:
            self._kinds_met.add(row.extractor)
            self._warn_of_unreproduced(extractor_of(row.extractor))
        return row

    def _warn_of_unreproduced(self, extractor: Extractor | None) -> None:
        groups = extractor.unreproduced(self.used_features) if extractor else {}
        if extractor and groups:
            names = sorted(name for group in groups.values() for name in group)
            warn(
                f"The model uses {format_count(len(names), 'feature')} that may mean something "
                f"else in {extractor.description} than in its training table, such as "
                f"{format_list(names[:2])}, so its measured error rates do not apply to them. "
                f"Train it again with --kind {extractor.name}, which leaves those out."
            )

    def _refusal(self, extractor: Extractor, record: str) -> str | None:
        if record == self.record:
            return None
        if self.record is None:
            if extractor.name not in self._misfits:
                misfit = extractor.check_vocabulary(self.vocabulary, self.used_features)
                self._misfits[extractor.name] = misfit
            return self._misfits[extractor.name]
        own = extractor_of(self.record)
        if own is None:
            return f"the model needs the extractor {quote(self.record)}, which is not installed"
        if own.name == extractor.name:
            return (
                f"its features are from the extractor {quote(record)}, and the model's "
                f"from {quote(self.record)}; extract and train with the same release"
            )
        return (
            f"the model was trained on {own.description}, and cannot judge {extractor.description}"
        )
