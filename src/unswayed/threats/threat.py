"""The threat: one object that the normaliser, the searches, the trainers and the proofs read."""

import os
import tomllib
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Mapping
from functools import cached_property, lru_cache
from itertools import chain
from pathlib import Path
from typing import Any, Literal

import msgspec

from unswayed.errors import UnswayedError
from unswayed.results.audit import Edit
from unswayed.threats.ball import Ball, ball_preset
from unswayed.threats.explicit import is_explicit_relation
from unswayed.threats.naming import NAMINGS, NamingRule, is_evidence, naming_rule
from unswayed.threats.replay import replay
from unswayed.threats.rewriting import MAX_REWRITE_STATES, Rewriter
from unswayed.threats.rules import Rewrite, Rule
from unswayed.util.files import StrPath, read_lines
from unswayed.util.limits import MAX_RULES, MAX_THREAT_BYTES, check_nesting, check_size
from unswayed.util.text import format_count, format_list, quoted

PRESETS: dict[str, dict[str, Any]] = {
    "add": {"add": {}},
    "windows-api-paper": {"naming": "windows-api-paper", "add": {}},
    "windows-api": {"naming": "windows-api", "add": {}},
}
_KEYS = (
    "The keys are naming and swap; [add] and [remove], which take features, except and budget; and "
    "[[rewrite]], in double brackets, which takes the lists from and to."
)
_BALL_KEYS = "A ball has a norm (linf or l2), a radius, and optionally bounds, such as [-1, 1]."
_NO_RELATION = (
    "A ball moves numbers, and this works on features that are present or absent. Use a logical "
    "threat, such as add. Balls go with image arrays and torch modules."
)
_NO_RULES = (
    "This needs a threat's rules. A list of pairs or a successor function goes with `audit` and "
    "`unswayed.theory`, where NormalizeAndPredict trains under it."
)
_CACHED_NAMES = 1 << 17


class Threat(
    msgspec.Struct, frozen=True, dict=True, forbid_unknown_fields=True, omit_defaults=True
):
    """What an attacker may change: a logical relation or a ball. Make one with `Threat.load`."""

    naming: Literal["windows-api-paper", "windows-api"] | None = None
    swap: tuple[tuple[str, ...], ...] = ()
    add: Rule | None = None
    remove: Rule | None = None
    ball: Ball | None = None
    rewrite: tuple[Rewrite, ...] = ()

    def __post_init__(self) -> None:
        if self.ball and (self.naming or self.swap or self.add or self.remove or self.rewrite):
            raise UnswayedError("a ball cannot be mixed with rules on features")
        rules = [rule for rule in (self.add, self.remove) if rule]
        patterns = sum("*" in entry for rule in rules for entry in rule.features + rule.exceptions)
        if len(self.swap) + len(self.rewrite) + patterns > MAX_RULES:
            raise UnswayedError(f"over {MAX_RULES:,} swap lists, rewrites and patterns, the limit")
        for names in self.swap if self.naming else ():
            if len(set(map(is_evidence, names))) > 1:
                raise UnswayedError(f"a swap may not mix imports and @ names: {format_list(names)}")

    @classmethod
    def load(cls, source: "ThreatLike") -> "Threat":
        """Take a preset's name, a TOML file's path, a mapping with the file's keys, or a Threat."""
        if isinstance(source, Threat):
            return source
        if is_explicit_relation(source):
            raise UnswayedError(_NO_RULES)
        if isinstance(source, Mapping):
            return _parse(source, "threat")
        if isinstance(source, str) and source.lower() in PRESETS:
            return _parse(PRESETS[source.lower()], source)
        if isinstance(source, str) and (keys := ball_preset(source)):
            return _parse(keys, source)
        if not isinstance(source, str | os.PathLike) or not Path(source).exists():
            presets = format_list([*PRESETS, "linf:E", "l2:E"])
            raise UnswayedError(
                f"The threat {quoted(source)} is neither a file nor a preset ({presets})."
            )
        return _parse(_read_toml(Path(source)), source)

    def as_relation(self) -> "Threat":
        if self.ball:
            raise UnswayedError(_NO_RELATION)
        return self

    def as_ball(self) -> Ball:
        if not self.ball:
            raise UnswayedError("This needs a ball for its threat, such as linf:0.3 or l2:0.5.")
        return self.ball

    def normal_form(self, name: str) -> str:
        """The one name that stands for everything `name` can be swapped for: its group."""
        return self._normal_form(name)

    def can_add(self, name: str) -> bool:
        """Whether the group of `name` can be added."""
        return any(map(self._adds, self.stems(name)))

    def can_remove(self, name: str) -> bool:
        """Whether the group of `name` can be removed."""
        return any(map(self._removes, self.stems(name)))

    def allows(
        self, before: Iterable[str], after: Iterable[str], known: Container[str] | None = None
    ) -> bool:
        """Whether an attacker can turn the row `before` into `after`.

        `known` are the model's names, to which `windows-api-paper` confines a swap. Where
        rewrites lead to too many rows to tell, this raises UnswayedError.
        """
        if self.rewrite:
            return self._allows_with_rewrites(before, set(after), known)
        old, new = self.by_group(before), self.by_group(after)
        for groups, rule, can_move in (
            (new.keys() - old.keys(), self.add, self.can_add),
            (old.keys() - new.keys(), self.remove, self.can_remove),
        ):
            if not all(map(can_move, groups)):
                return False
            if rule and rule.budget is not None and len(groups) > rule.budget:
                return False
        if known is None or not naming_rule(self.naming).confines_swaps:
            return True
        endless = self.add is not None and self.add.budget is None
        for group in old.keys() & new.keys():
            only_added = new[group] > old[group] and endless and self.can_add(group)
            is_known = all(name in known or name in self._listed for name in new[group])
            if not (new[group] == old[group] or only_added or is_known):
                return False
        return True

    def replay(
        self,
        row: Iterable[str],
        steps: Iterable[Edit | Mapping[str, Any]],
        known: Container[str] | None = None,
    ) -> list[str]:
        """The row after a witness's steps. Raises UnswayedError at one that is not allowed."""
        try:
            edits = msgspec.convert(list(steps), list[Edit])
        except msgspec.ValidationError as error:
            raise UnswayedError(f"These are no steps of a witness: {error}.") from error
        return replay(self, row, edits, known)

    def has_second_spelling(self, name: str) -> bool:
        """If so, a rewrite may leave the group set: the attacker holds two spellings."""
        return len(self.stems(name)) > 1 or bool(self.naming and not is_evidence(name))

    @cached_property
    def rewritten_groups(self) -> list[tuple[frozenset[str], frozenset[str]]]:
        """For each rewrite, the groups of its `from` and of its `to`."""
        form = self.normal_form
        return [
            (frozenset(map(form, r.source)), frozenset(map(form, r.target))) for r in self.rewrite
        ]

    @cached_property
    def touched_groups(self) -> list[str]:
        """Those on either side of some rewrite, sorted."""
        return sorted({group for rule in self.rewritten_groups for group in chain(*rule)})

    @property
    def listed_names(self) -> list[str]:
        """Those that swaps and rewrites spell out."""
        return list(chain(*self.swap, *(r.source + r.target for r in self.rewrite)))

    @cached_property
    def only_swaps(self) -> "Threat":
        return Threat(self.naming, self.swap)

    def after_rewrites(self, spent: int = 0) -> "Threat":
        """The plain moves that are left when rewrites have used so much of the budget to add."""
        if spent not in self._plain:
            add = self.add
            if add and add.budget is not None:
                add = msgspec.structs.replace(add, budget=add.budget - spent)
            self._plain[spent] = Threat(self.naming, self.swap, add, self.remove)
        return self._plain[spent]

    @property
    def needs_names(self) -> bool:
        """False where all features are treated alike."""
        rules = [rule for rule in (self.add, self.remove) if rule]
        picks = any(rule.exceptions or "*" not in rule.features for rule in rules)
        return bool(self.naming or self.swap or self.rewrite or picks)

    def describe(self) -> str:
        """The threat in plain words."""
        if self.ball:
            return f"An attacker may {self.ball.describe()}."
        rules = {"add": self.add, "remove": self.remove}
        moves = [rule.describe(verb) for verb, rule in rules.items() if rule]
        if self.naming:
            moves.append(f"swap an API for a twin ({self.naming})")
        if self.swap:
            moves.append(f"swap within {format_count(len(self.swap), 'listed group')}")
        if len(self.rewrite) > 2:
            moves.append(f"apply {format_count(len(self.rewrite), 'rewrite')}")
        else:
            moves += [f"rewrite {rewrite.describe()}" for rewrite in self.rewrite]
        return f"An attacker may {', and '.join(moves) or 'change nothing'}."

    def __reduce__(self) -> tuple[Any, ...]:
        return Threat, msgspec.structs.astuple(self)  # no caches

    def _allows_with_rewrites(
        self, before: Iterable[str], after: set[str], known: Container[str] | None
    ) -> bool:
        spellings = [n for n in after if known is None or n in known]
        rest, found, is_complete = Rewriter(self, spellings).states(before)
        if any(self.after_rewrites(b.spent).allows(rest | b.names, after, known) for b in found):
            return True
        if not is_complete:
            raise UnswayedError(
                f"Rewrites lead from this row to over {MAX_REWRITE_STATES:,} others, too many "
                "to try. "
                "Check a witness's steps with `replay`."
            )
        return False

    @cached_property
    def _plain(self) -> dict[int, "Threat"]:
        return {}

    @property
    def _rule(self) -> NamingRule:
        # Every question about a name comes by here: a ball must not pass for "nothing may change".
        return NAMINGS[self.as_relation().naming]

    @cached_property
    def _listed(self) -> frozenset[str]:
        return frozenset(name for names in self.swap for name in names)

    @cached_property
    def _merged(self) -> dict[str, list[str]]:
        """For each stem of a `swap` list, the sorted stems of its group. Overlaps merge."""
        groups: dict[str, list[str]] = {}
        for names in self.swap:
            parts = [groups.setdefault(s, [s]) for s in map(self._rule.stem, names)]
            largest = max(parts, key=len, default=[])
            for part in parts:
                if groups[part[0]] is not largest:
                    largest += part
                    groups.update(dict.fromkeys(part, largest))
        for group in {id(group): group for group in groups.values()}.values():
            group.sort()
        return groups

    @cached_property
    def _normal_form(self) -> Callable[[str], str]:
        return lru_cache(_CACHED_NAMES)(lambda name: self.stems(name)[0])

    @cached_property
    def _adds(self) -> Callable[[str], bool]:
        return lru_cache(_CACHED_NAMES)((self.add or Rule(())).tester(self._rule))

    @cached_property
    def _removes(self) -> Callable[[str], bool]:
        return lru_cache(_CACHED_NAMES)((self.remove or Rule(())).tester(self._rule))

    def stems(self, name: str) -> list[str]:
        """The stems that make up the group of `name`: several where `swap` lists join them."""
        stem = self._rule.stem(name)
        return self._merged.get(stem) or [stem]

    def by_group(self, names: Iterable[str]) -> Mapping[str, set[str]]:
        groups = defaultdict(set)
        for name in names:
            groups[self.normal_form(name)].add(name)
        return groups


ThreatLike = Threat | StrPath | Mapping[str, Any]


def _read_toml(path: Path) -> dict[str, Any]:
    check_size(path, MAX_THREAT_BYTES, "a threat")
    text = "".join(read_lines(path, MAX_THREAT_BYTES))
    check_nesting(text, path, has_dotted_keys=True)
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise UnswayedError(f"{path}: this is not valid TOML: {error}.") from error


def _parse(document: Mapping[str, Any], source: StrPath) -> Threat:
    if isinstance(ball := document.get("ball"), Mapping) and "norm" in ball:
        document = {
            **document,
            "ball": {**ball, "norm": str(ball["norm"]).lower().replace("_", "")},
        }
    try:
        return msgspec.convert(document, Threat)
    except msgspec.ValidationError as error:
        cause = str(error).replace("$.", "").replace("Object contains unknown field", "unknown key")
        hint = (
            f"naming is one of {format_list(list(NAMINGS)[1:])}." if "`naming`" in cause else _KEYS
        )
        hint = _BALL_KEYS if "ball" in document else hint
        raise UnswayedError(f"{source}: {cause}. {hint}") from error
