"""The rule `text`, under which an attacker may respell any word.

A respelling changes letter case or accents, uses compatibility forms or look-alike characters, or
inserts invisible ones. `text_closure.py` derives the stems from Unicode's data.
"""

from collections.abc import Iterable
from typing import Any

from unswayed.threats.naming.base import NAMING_RULES, NamingRule, is_exempt_name
from unswayed.threats.naming.text_characters import UNKNOWN_CHARACTER, assigned_characters
from unswayed.threats.naming.text_closure import closure

_INVISIBLE = "\N{ZERO WIDTH SPACE}"
_AT_SIGN = "\N{FULLWIDTH COMMERCIAL AT}"
# A skeleton has two letters in place of each of these. A stem puts the one letter back.
_RESTORED_LETTERS = "mo"

# Exported models store these sentences, so their wording must not change.
_STEPS = (
    "A name that starts with @ is its own stem.",
    "Replace each character that is a key of `characters` by its value, each other character whose "
    "code point is in none of the inclusive ranges of `known` by U+FFFD, and keep the rest.",
    "For each key of `pairs` in turn, replace it by its value, from left to right.",
    "If the result starts with @, replace that character by U+FF20. If it is empty, it is U+200B.",
)


class TextRule(NamingRule):
    """Merges the respellings of a word. Stems are for comparing, and are often not words."""

    name = "text"
    priority = 40
    preset = {"add": {}}  # noqa: RUF012
    swap_description = "respell any word"
    moves_counts = True

    def stem(self, name: str) -> str:
        if is_exempt_name(name):
            return name
        skeleton = closure().skeleton
        stem = skeleton(name)
        for letter in _RESTORED_LETTERS:
            stem = stem.replace(skeleton(letter), letter)
        if is_exempt_name(stem):
            return _AT_SIGN + stem[1:]
        return stem or _INVISIBLE

    def unseen_spellings(self, stem: str) -> Iterable[str]:
        if is_exempt_name(stem):
            return ()
        return (stem[:1] + _INVISIBLE * count + stem[1:] for count in (1, 2, 3))

    def as_data(self) -> dict[str, Any]:
        skeleton = closure().skeleton
        changed = {}
        known: list[list[int]] = []
        for character in assigned_characters():
            code = ord(character)
            result = skeleton(character)
            if result == UNKNOWN_CHARACTER:
                continue
            if result != character:
                changed[character] = result
            if known and known[-1][1] == code - 1:
                known[-1][1] = code
            else:
                known.append([code, code])
        return {
            "steps": _STEPS,
            "characters": changed,
            "known": known,
            "pairs": {skeleton(letter): letter for letter in _RESTORED_LETTERS},
        }


NAMING_RULES.register(TextRule())
