"""The rule `windows-api-paper`: the four patterns of equivalent Windows imports in Wang et al.

An import is named `dll:function`, or `dll:#ordinal` if it is imported by number. In "Robust
Learning against Logical Adversaries", two imports are equivalent if they differ only in the DLL,
the suffix `Ex`, the suffix `A` or `W`, or the suffix `_s`. As in that paper, the attacker may swap
only to names that the model knows.
"""

import re
from collections.abc import Mapping
from typing import Any

from unswayed.threats.naming.base import NAMING_RULES, NamingRule, is_exempt_name
from unswayed.threats.patterns import PatternState, matches

PAPER_SUFFIXES = ("_s", "Ex", "A", "W")

# The number is optional, because some extractors write `dll:` and lose it.
_ORDINAL = re.compile(r"(#[0-9]+)?")
# Suffixes are matched on the reversed name, which takes linear time on any input. The lookahead
# leaves at least one character for the stem.
_REVERSED_SUFFIXES = re.compile(
    f"(?:{'|'.join(suffix[::-1] for suffix in PAPER_SUFFIXES)})*(?=.)", re.DOTALL
)

# Exported models store these sentences, so their wording must not change.
FIRST_STEPS = (
    "A name that starts with @ is its own stem: stop.",
    "Split the name at its last colon into DLL and function. Without a colon it is all function.",
    "If there is a colon, and the function is empty or is # and digits, put the DLL in lower case. "
    "If `ordinals` lists DLL:function, go on with the function given there. If not, DLL:function "
    "is the stem: stop.",
    "While the function ends in one of `suffixes` and is longer than that, cut it off.",
)
LAST_STEP = "The result is the stem. If it starts with @, put a colon before it."


class WindowsApiPaperRule(NamingRule):
    """The rule that ignores an import's DLL and the suffixes `Ex`, `A`, `W` and `_s`.

    The stem of a named import is the bare function. An ordinal means something only within its DLL,
    so its stem keeps the DLL. The `windows-api` rule extends this one through its private methods.
    """

    name = "windows-api-paper"
    priority = 10
    preset: Mapping[str, Any] | None = {"add": {}}
    swap_description = "swap an API for a twin"  # Reports store these words.
    coarser_rules: tuple[str, ...] = ("windows-api",)
    reaches_unseen_names = False

    def stem(self, name: str) -> str:
        if is_exempt_name(name):
            return name
        dll, colon, function = name.rpartition(":")
        if colon and _ORDINAL.fullmatch(function):
            return self._ordinal_stem(dll.lower(), function)
        stem = self._function_stem(function)
        # An attacker who calls a function `@signer=Contoso` must not forge that feature.
        return ":" + stem if is_exempt_name(stem) else stem

    def matches_every_spelling(self, entry: str, stem: str) -> bool:
        """Return whether a name or pattern covers all the spellings of `stem`.

        By convention, a name without a DLL stands for all its spellings, and a pattern without a
        DLL is matched against stems. An entry with a DLL can cover only an ordinal completely,
        because a named function can also be imported from another DLL.
        """
        if is_exempt_name(entry) or is_exempt_name(stem):
            return matches(entry, stem)
        if ":" not in entry:
            return matches(entry, stem) if "*" in entry else self.stem(entry) == stem
        dll, colon, function = stem.rpartition(":")
        is_ordinal = bool(colon and _ORDINAL.fullmatch(function))
        return is_ordinal and _matches_import(entry, dll, function)

    def matches_some_spelling(self, entry: str, stem: str) -> bool:
        if self.matches_every_spelling(entry, stem):
            return True
        if ":" not in entry or is_exempt_name(entry) or is_exempt_name(stem):
            return False
        if any(_matches_import(entry, dll, ordinal) for dll, ordinal in self._ordinals_of(stem)):
            return True
        # Ordinals are settled. A named function may come from any DLL, so the DLL is ignored.
        function_pattern = entry.rpartition(":")[2]
        _, colon, function = stem.rpartition(":")
        if _ORDINAL.fullmatch(function_pattern) or (colon and _ORDINAL.fullmatch(function)):
            return False
        if "*" not in function_pattern:
            return self.stem(":" + function_pattern) == stem
        return self._read_spellings(PatternState.start(function_pattern), function).is_match

    def as_data(self) -> dict[str, Any]:
        return {"steps": [*FIRST_STEPS, LAST_STEP], "ordinals": {}, "suffixes": PAPER_SUFFIXES}

    def _ordinal_stem(self, dll: str, ordinal: str) -> str:
        """Return the stem of an import by ordinal. `dll` is in lower case."""
        return f"{dll}:{ordinal}"

    def _ordinals_of(self, stem: str) -> list[tuple[str, str]]:
        """Return the pairs (DLL, ordinal) that are known to stand for the function `stem`."""
        return []

    def _function_stem(self, function: str) -> str:
        """Return the stem of a function's name, which has no DLL."""
        return function[: len(function) - matched_length(_REVERSED_SUFFIXES, function[::-1])]

    def _read_spellings(self, state: PatternState, stem: str) -> PatternState:
        """Advance a pattern over every function name that has this stem."""
        return state.read_one_of(stem).read_repeatedly(*PAPER_SUFFIXES)


def matched_length(affixes: re.Pattern[str], text: str) -> int:
    """Return how many characters at the start of `text` the regular expression matches."""
    match = affixes.match(text)
    return match.end() if match else 0


def _matches_import(entry: str, dll: str, function: str) -> bool:
    """Return whether an entry `dll:function` matches an import whose DLL is in lower case."""
    dll_pattern, _, function_pattern = entry.rpartition(":")
    return matches(dll_pattern.lower(), dll) and matches(function_pattern, function)


NAMING_RULES.register(WindowsApiPaperRule())
