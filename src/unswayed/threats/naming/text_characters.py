"""Facts about single characters, which are the same under every version of Python.

A model stores stems, so the stem of a word must not depend on the interpreter's Unicode version.
Scripts and categories therefore come from one release of `confusable_homoglyphs`, whose characters
(those of Unicode 15.1) are the only ones that a stem can hold. Unicode's stability policy fixes the
case folding and the decomposition of a character once it is assigned. Decompositions are taken
from `unicodedata2`, because Python 3.11 does not know all of these characters.
"""

import sys
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

UNKNOWN_CHARACTER = "\N{REPLACEMENT CHARACTER}"
"""Stands for every character that is unassigned, for private use, or newer than the data."""

# Unicode's default ignorable code points that are not format characters (category Cf): the grapheme
# joiner, Hangul fillers, Khmer inherent vowels, variation selectors, and reserved ranges.
_IGNORABLE_RANGES = (
    (0x034F, 0x034F),
    (0x115F, 0x1160),
    (0x17B4, 0x17B5),
    (0x180B, 0x180F),
    (0x2065, 0x2065),
    (0x3164, 0x3164),
    (0xFE00, 0xFE0F),
    (0xFFA0, 0xFFA0),
    (0xFFF0, 0xFFF8),
    (0xE0000, 0xE0FFF),
)
MAX_CACHED_CHARACTERS = 1 << 16


class Properties(NamedTuple):
    """A character's script, such as "LATIN", and its general category, such as "Nd".

    The category of a letter that has a case is "L". That of an unknown character is "Zzzz".
    """

    script: str
    category: str


@lru_cache(MAX_CACHED_CHARACTERS)
def properties_of(character: str) -> Properties:
    from confusable_homoglyphs.categories import aliases_categories

    return Properties(*aliases_categories(character))


def is_invisible(character: str) -> bool:
    """Return whether a character takes no room: a format or control character, or an ignorable."""
    if properties_of(character).category in ("Cf", "Cc"):
        return character not in "\t\n\r"
    code = ord(character)
    return any(first <= code <= last for first, last in _IGNORABLE_RANGES)


def assigned_characters() -> Iterator[str]:
    """Yield, in order, every character whose plain form may be other than `UNKNOWN_CHARACTER`."""
    import unicodedata2

    ignorable = {chr(code) for first, last in _IGNORABLE_RANGES for code in range(first, last + 1)}
    for character in map(chr, range(sys.maxunicode + 1)):
        if character in ignorable or unicodedata2.category(character) not in ("Cn", "Co", "Cs"):
            yield character


def is_accent(character: str) -> bool:
    """Return whether a character is a combining mark that stems leave out.

    Those are the marks that belong to no one script, and all that normalisation may reorder.
    """
    import unicodedata2

    script, category = properties_of(character)
    return category.startswith("M") and bool(
        script == "INHERITED" or unicodedata2.combining(character)
    )


@lru_cache(MAX_CACHED_CHARACTERS)
def plain_form(character: str) -> str:
    """Return a character in lower case and fully decomposed, or "" if it is invisible."""
    import unicodedata2

    # Upper case comes first, since case folding alone keeps the dotless i apart from I.
    folded = unicodedata2.normalize("NFKD", character).upper().casefold()
    parts = (part for part in unicodedata2.normalize("NFKD", folded) if not is_invisible(part))
    return "".join(
        UNKNOWN_CHARACTER if properties_of(part).category == "Zzzz" else part for part in parts
    )


def look_alike_pairs() -> list[tuple[str, str]]:
    """Return each entry of Unicode's confusables.txt as a sorted pair of strings."""
    from confusable_homoglyphs.confusables import confusables_data

    # The library has each entry in both directions, and puts marks around right-to-left text.
    mark = "\N{LEFT-TO-RIGHT MARK}"
    pairs = (
        (text.strip(mark), other["c"].strip(mark))
        for text, others in confusables_data.items()
        for other in others
    )
    return sorted({pair for pair in pairs if pair[0] < pair[1]})
