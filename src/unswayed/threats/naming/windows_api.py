"""The rule `windows-api`, which merges more Windows imports than `windows-api-paper` does.

It adds further prefixes and suffixes, name decoration, a table of aliases and the well-known
ordinals. The attacker may also swap to names that the model has never seen.
"""

import re
from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
from string import digits
from typing import Any

from unswayed.threats.naming.base import NAMING_RULES, is_exempt_name
from unswayed.threats.naming.windows_aliases import ALIASES, ordinals
from unswayed.threats.naming.windows_api_paper import (
    FIRST_STEPS,
    LAST_STEP,
    PAPER_SUFFIXES,
    WindowsApiPaperRule,
    matched_length,
)
from unswayed.threats.patterns import PatternState

_SUFFIXES = (*PAPER_SUFFIXES, "Ex2", "Ex3", "_UTF8", "_l", "_")
_PREFIXES = ("_o_", "K32")
# These are replaced and not removed: ZwClose becomes NtClose, and wcslen becomes strlen.
_REPLACED_PREFIXES = {"Zw": "Nt", "wcs": "str", "_wcs": "_str"}

# As in the paper's rule, suffixes are matched on the reversed name. `[0-9]+@` is the reverse of
# the decoration that compilers append to a function's name, as in `_Sleep@4`.
_REVERSED_SUFFIXES = re.compile(
    f"(?:{'|'.join(suffix[::-1] for suffix in _SUFFIXES)}|[0-9]+@)*(?=.)", re.DOTALL
)
_LEADING_PREFIXES = re.compile(f"(?:{'|'.join(_PREFIXES)})*(?=.)", re.DOTALL)
# A function that starts and ends with none of these is no ordinal, and has no affix to lose.
_SPECIAL_STARTS = ("@", "#", *_PREFIXES, *_REPLACED_PREFIXES)
_SPECIAL_ENDS = (*_SUFFIXES, *digits)

# Exported models store these sentences, so their wording must not change.
_FURTHER_STEPS = (
    "In that loop, @ followed by digits is a suffix too. If one such was cut off, and what is left "
    "starts with _ or @ and has more characters, drop its first.",
    "While it starts with one of `prefixes` and is longer than that, cut it off.",
    "If it starts with a key of `leads`, put that key's value in its place.",
    "If it is a key of `twins`, take that key's value.",
)


class WindowsApiRule(WindowsApiPaperRule):
    """The paper's patterns, together with further affixes, aliases and known ordinals."""

    name = "windows-api"
    priority = 20
    coarser_rules = ()
    reaches_unseen_names = True

    def stem(self, name: str) -> str:
        # Opening a model asks for the stems of all its names, and most need only this shortcut.
        function = name.rpartition(":")[2]
        is_special = function.startswith(_SPECIAL_STARTS) or function.endswith(_SPECIAL_ENDS)
        if is_special or not function or is_exempt_name(name):
            return super().stem(name)
        return ALIASES.get(function, function)

    def unseen_spellings(self, stem: str) -> Iterable[str]:
        function = stem.rpartition(":")[2]
        # The last one is for an ordinal, which can be respelt only by the case of its DLL.
        candidates = (f"other.dll:{function}", f"other.dll:_{function}@0", stem.upper())
        return (name for name in candidates if self.stem(name) == stem)

    def as_data(self) -> dict[str, Any]:
        return {
            "steps": [*FIRST_STEPS, *_FURTHER_STEPS, LAST_STEP],
            "ordinals": {f"{dll}:{number}": name for (dll, number), name in ordinals().items()},
            "suffixes": _SUFFIXES,
            "prefixes": _PREFIXES,
            "leads": _REPLACED_PREFIXES,
            "twins": ALIASES,
        }

    def _ordinal_stem(self, dll: str, ordinal: str) -> str:
        function = ordinals().get((dll, ordinal))
        return self._function_stem(function) if function else f"{dll}:{ordinal}"

    def _ordinals_of(self, stem: str) -> list[tuple[str, str]]:
        return self._ordinals_by_stem.get(stem, [])

    def _function_stem(self, function: str) -> str:
        # Starting from the paper's stem guarantees that the paper's rule refines this one.
        function = super()._function_stem(function)
        end = len(function) - matched_length(_REVERSED_SUFFIXES, function[::-1])
        stem = function[:end]
        is_decorated = "@" in function[end:]
        if is_decorated and len(stem) > 1 and stem[0] in "_@":
            stem = stem[1:]  # `_Sleep@4` and `@Sleep@4` are decorated forms of `Sleep`.
        if stem.startswith(_SPECIAL_STARTS):
            stem = stem[matched_length(_LEADING_PREFIXES, stem) :]
            for prefix, replacement in _REPLACED_PREFIXES.items():
                if stem.startswith(prefix):
                    stem = replacement + stem[len(prefix) :]
        return ALIASES.get(stem, stem)

    def _read_spellings(self, state: PatternState, stem: str) -> PatternState:
        """Advance a pattern over every function name that `_function_stem` reduces to `stem`."""
        roots = [stem, *self._aliases_by_stem.get(stem, [])]
        roots += [
            prefix + root[len(replacement) :]
            for root in roots
            for prefix, replacement in _REPLACED_PREFIXES.items()
            if root.startswith(replacement)
        ]

        def read_function(start: PatternState) -> PatternState:
            return start.read_repeatedly(*_PREFIXES).read_one_of(*roots).read_repeatedly(*_SUFFIXES)

        undecorated = read_function(state)
        before_decoration = undecorated | read_function(state.read_one_of("_", "@"))
        decorated = (
            before_decoration.read_one_of("@")
            .read_one_of(*digits)
            .read_repeatedly(*digits, "@", *_SUFFIXES)
        )
        return undecorated | decorated

    @cached_property
    def _aliases_by_stem(self) -> dict[str, list[str]]:
        by_stem = defaultdict(list)
        for alias, stem in ALIASES.items():
            by_stem[stem].append(alias)
        return by_stem

    @cached_property
    def _ordinals_by_stem(self) -> dict[str, list[tuple[str, str]]]:
        by_stem = defaultdict(list)
        for dll_and_ordinal, function in ordinals().items():
            by_stem[self.stem(function)].append(dll_and_ordinal)
        return by_stem


NAMING_RULES.register(WindowsApiRule())
