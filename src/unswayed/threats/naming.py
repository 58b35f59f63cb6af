"""Naming rules: they give a name its stem, and names with one stem can be swapped.

A stem comes from the rule alone, so a spelling that no training row had still finds its
group. Every stem is its own stem. Each rule merges all that the one before it in NAMINGS does.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from string import digits
from typing import Any

from unswayed.threats.patterns import Match, matches
from unswayed.threats.windows_aliases import TWINS, ordinals

# Stored in model files. Raise it, and keep the old rule, whenever any name's stem changes.
NAMING_VERSION = 1

_ORDINAL = re.compile(r"(#[0-9]+)?")  # some extractors write `dll:` and lose the number
_PAPER_SUFFIXES = ("_s", "Ex", "A", "W")
_SUFFIXES = (*_PAPER_SUFFIXES, "Ex2", "Ex3", "_UTF8", "_l", "_")
_PREFIXES = ("_o_", "K32")
_LEADS = {"Zw": "Nt", "wcs": "str", "_wcs": "_str"}

# Suffixes are matched on the reversed name, which takes linear time on any input.
_PAPER_TAIL = re.compile(f"(?:{'|'.join(s[::-1] for s in _PAPER_SUFFIXES)})*(?=.)", re.S)
_TAIL = re.compile(f"(?:{'|'.join(s[::-1] for s in _SUFFIXES)}|[0-9]+@)*(?=.)", re.S)
_HEAD = re.compile(f"(?:{'|'.join(_PREFIXES)})*(?=.)", re.S)

_FIRST_STEPS = (
    "A name that starts with @ is its own stem: stop.",
    "Split the name at its last colon into DLL and function. Without a colon it is all function.",
    "If there is a colon, and the function is empty or is # and digits, put the DLL in lower case. "
    "If `ordinals` lists DLL:function, go on with the function given there. If not, DLL:function "
    "is the stem: stop.",
    "While the function ends in one of `suffixes` and is longer than that, cut it off.",
)
_FURTHER_STEPS = (
    "In that loop, @ followed by digits is a suffix too. If one such was cut off, and what is left "
    "starts with _ or @ and has more characters, drop its first.",
    "While it starts with one of `prefixes` and is longer than that, cut it off.",
    "If it starts with a key of `leads`, put that key's value in its place.",
    "If it is a key of `twins`, take that key's value.",
)
_LAST_STEP = "The result is the stem. If it starts with @, put a colon before it."


def is_evidence(name: str) -> bool:
    """Names that start with `@` are no imports, and no rule lets an import become one."""
    return name.startswith("@")


class NamingRule:
    """No rule: each name stands for itself."""

    name: str | None = None
    refined_rules: tuple[str, ...] = ()
    """The other rules that merge every pair of names that this one merges."""
    reaches_unseen_names = False
    """Whether a swap can lead to a name that is in no vocabulary."""
    confines_swaps = False
    """Whether a swap may lead only to names that the model knows."""

    def refines(self, other: "NamingRule") -> bool:
        """Return whether each group of this rule lies within one group of `other`."""
        return self.name is None or other.name == self.name or other.name in self.refined_rules

    def can_hide_from(self, other: "NamingRule") -> bool:
        """Return whether a swap under this rule can reach names that `other` does not recognise."""
        return self.reaches_unseen_names and not self.refines(other)

    def stem(self, name: str) -> str:
        return name

    def names_all(self, entry: str, stem: str) -> bool:
        """Whether a name or pattern covers every spelling of `stem`."""
        return matches(entry, stem)

    def names_any(self, entry: str, stem: str) -> bool:
        """Whether a name or pattern covers some spelling of `stem`, seen or not."""
        return self.names_all(entry, stem)

    def as_data(self) -> dict[str, Any]:
        """The rule, for a program in another language: `steps` in words, and what they refer to."""
        return {"steps": ["The stem is the name itself."]}

    def unseen_spellings(self, stem: str) -> Iterator[str]:
        """Made-up spellings, if a swap may lead to a name that the model does not know."""
        yield from ()


class PaperNaming(NamingRule):
    """The paper's four patterns: any DLL, and the suffixes Ex, A or W, and _s."""

    name = "windows-api-paper"
    refined_rules: tuple[str, ...] = ("windows-api",)
    confines_swaps = True

    def stem(self, name: str) -> str:
        if is_evidence(name):
            return name
        dll, colon, function = name.rpartition(":")
        if colon and _ORDINAL.fullmatch(function):
            return self._ordinal_stem(dll.lower(), function)
        stem = self._function_stem(function)
        return ":" + stem if is_evidence(stem) else stem

    def names_all(self, entry: str, stem: str) -> bool:
        if is_evidence(entry) or is_evidence(stem):
            return matches(entry, stem)
        if ":" not in entry:
            return matches(entry, stem) if "*" in entry else self.stem(entry) == stem
        # Only an ordinal is tied to its DLL.
        dll, colon, function = stem.rpartition(":")
        return bool(colon and _ORDINAL.fullmatch(function)) and _names_import(entry, dll, function)

    def names_any(self, entry: str, stem: str) -> bool:
        if self.names_all(entry, stem):
            return True
        if ":" not in entry or is_evidence(entry) or is_evidence(stem):
            return False
        if any(_names_import(entry, *ordinal) for ordinal in self._ordinals_of(stem)):
            return True
        pattern = entry.rpartition(":")[2]
        _, colon, function = stem.rpartition(":")
        if _ORDINAL.fullmatch(pattern) or (colon and _ORDINAL.fullmatch(function)):
            return False
        if "*" not in pattern:
            return self.stem(":" + pattern) == stem
        return self._spell(Match.start(pattern), function).complete

    def as_data(self) -> dict[str, Any]:
        return {"steps": [*_FIRST_STEPS, _LAST_STEP], "ordinals": {}, "suffixes": _PAPER_SUFFIXES}

    def _ordinal_stem(self, dll: str, ordinal: str) -> str:
        return f"{dll}:{ordinal}"

    def _ordinals_of(self, stem: str) -> list[tuple[str, str]]:
        return []

    def _function_stem(self, function: str) -> str:
        return function[: len(function) - _length(_PAPER_TAIL, function[::-1])]

    def _spell(self, match: Match, stem: str) -> Match:
        """Read every function name that has this stem."""
        return match.then(stem).repeat(*_PAPER_SUFFIXES)


class WindowsNaming(PaperNaming):
    """The paper's patterns, further affixes, a table of twins, and known ordinals."""

    name = "windows-api"
    refined_rules = ()
    reaches_unseen_names = True
    confines_swaps = False

    def as_data(self) -> dict[str, Any]:
        return {
            "steps": [*_FIRST_STEPS, *_FURTHER_STEPS, _LAST_STEP],
            "ordinals": {f"{dll}:{number}": name for (dll, number), name in ordinals().items()},
            "suffixes": _SUFFIXES,
            "prefixes": _PREFIXES,
            "leads": _LEADS,
            "twins": TWINS,
        }

    def unseen_spellings(self, stem: str) -> Iterator[str]:
        function = stem.rpartition(":")[2]
        candidates = (f"other.dll:{function}", f"other.dll:_{function}@0", stem.upper())
        return (name for name in candidates if self.stem(name) == stem)

    def _ordinal_stem(self, dll: str, ordinal: str) -> str:
        function = ordinals().get((dll, ordinal))
        return self._function_stem(function) if function else f"{dll}:{ordinal}"

    def _ordinals_of(self, stem: str) -> list[tuple[str, str]]:
        return _ordinals_by_stem().get(stem, [])

    def _function_stem(self, function: str) -> str:
        function = super()._function_stem(function)
        end = len(function) - _length(_TAIL, function[::-1])
        stem, suffixes = function[:end], function[end:]
        if "@" in suffixes and len(stem) > 1 and stem[0] in "_@":
            stem = stem[1:]  # _Sleep@4 and @Sleep@4 are Sleep, decorated
        stem = stem[_length(_HEAD, stem) :]
        for lead, usual in _LEADS.items():
            if stem.startswith(lead):
                stem = usual + stem[len(lead) :]
        return TWINS.get(stem, stem)

    def _spell(self, match: Match, stem: str) -> Match:
        cores = [stem, *_twins_by_stem().get(stem, [])]
        cores += [
            lead + core[len(usual) :]
            for core in cores
            for lead, usual in _LEADS.items()
            if core.startswith(usual)
        ]
        plain, led = (
            start.repeat(*_PREFIXES).then(*cores).repeat(*_SUFFIXES)
            for start in (match, match.then("_", "@"))
        )
        decorated = (plain | led).then("@").then(*digits).repeat(*digits, "@", *_SUFFIXES)
        return plain | decorated


NAMINGS: dict[str | None, NamingRule] = {
    None: NamingRule(),
    "windows-api-paper": PaperNaming(),
    "windows-api": WindowsNaming(),
}


def naming_rule(name: str | None) -> NamingRule:
    """Return the rule that a threat's `naming` key stands for."""
    return NAMINGS[name]


def _length(affixes: re.Pattern[str], text: str) -> int:
    found = affixes.match(text)
    return found.end() if found else 0


def _names_import(entry: str, dll: str, function: str) -> bool:
    dll_pattern, _, function_pattern = entry.rpartition(":")
    return matches(dll_pattern.lower(), dll) and matches(function_pattern, function)


@cache
def _twins_by_stem() -> dict[str, list[str]]:
    by_stem = defaultdict(list)
    for twin, stem in TWINS.items():
        by_stem[stem].append(twin)
    return by_stem


@cache
def _ordinals_by_stem() -> dict[str, list[tuple[str, str]]]:
    by_stem = defaultdict(list)
    for ordinal, function in ordinals().items():
        by_stem[NAMINGS["windows-api"].stem(function)].append(ordinal)
    return by_stem
