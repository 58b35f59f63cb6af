"""Splitting a text into words, in the same places however the text is respelt.

The rule `text` gives all the spellings of a word one stem. That would be of no use if a respelling
could move the end of a word. So the part that a character plays is decided by its skeleton, which
it shares with all its look-alikes: `|` is a letter, like `l`, and a letter that looks like an
apostrophe separates words. The words themselves keep their spelling, in lower case, so that people
can read them and they match the names in a table of words.
"""

import re
from collections.abc import Iterable
from functools import lru_cache

import unicodedata2

from unswayed.threats.naming.text_characters import (
    UNKNOWN_CHARACTER,
    plain_form,
    properties_of,
)
from unswayed.threats.naming.text_closure import TranslationTable, closure

MAX_WORD_LENGTH = 64
"""A word whose skeleton is longer than this, such as a line of base64, is not a feature."""

# Each character has one of these roles.
_LETTER = "w"
# Korean has spaces, but one of its vowels looks like a Chinese character, which ends a Latin word.
_KOREAN_LETTER = "k"
_ACCENT = "a"
_SEPARATOR = " "
_WHOLE_WORD = "x"
# In Thai and its neighbours, a consonant and the vowels around it are never parted by a word's end.
_CONSONANT = "c"
_VOWEL_BEFORE = "b"
_VOWEL_AFTER = "v"
_WORD = re.compile("w[wa]*|k[ka]*|xa*|b[ba]*(?:c[va]*)?|[cv][va]*")

_SCRIPTS_OF_SINGLE_CHARACTERS = frozenset(["HAN", "HIRAGANA", "KATAKANA", "BOPOMOFO", "YI"])
_SCRIPTS_OF_SYLLABLES = frozenset(
    ["THAI", "LAO", "KHMER", "MYANMAR", "TAI_LE", "NEW_TAI_LUE", "TAI_THAM", "TAI_VIET"]
)
_VOWELS_BEFORE = frozenset("เแโใไເແໂໃໄ")
_VOWELS_AFTER = frozenset("ะาະາ")
# This rare punctuation mark is the skeleton of the Greek delta.
_DELTA = "\u2e39"
# `str.split` would take these invisible characters for white space.
_SPLITTING_CONTROLS = re.compile("[\v\f\x1c-\x1f\x85]")
_MAX_CACHED_LENGTH = 32

NO_WORDS_NOTE = "it has no words, so the verdict rests on no evidence"


def words_of(text: str) -> set[str]:
    """Return the distinct words of a text.

    >>> sorted(words_of("FREE money: only $5!"))
    ['!', '$', '5', 'free', 'money', 'only']
    """
    words: set[str] = set()
    for piece in set(_SPLITTING_CONTROLS.sub("", text).split()):
        words.update(_cached_split(piece) if len(piece) <= _MAX_CACHED_LENGTH else _split(piece))
    return words


def joins_neighbour(characters: Iterable[str]) -> bool | None:
    """Return whether the first visible character could go on a word, or None if there is none."""
    for character in characters:
        if roles := _VISIBLE_ROLES[ord(character)]:
            return bool(roles.strip(_SEPARATOR + _WHOLE_WORD))
    return None


def _split(piece: str) -> tuple[str, ...]:
    shown = piece.translate(_SHOWN)
    skeleton = closure().skeleton
    words = set()
    for found in _WORD.finditer(shown.translate(_ROLES)):
        word = shown[found.start() : found.end()]
        bare = skeleton(word)
        if len(bare) <= MAX_WORD_LENGTH:
            # Only a pile of accents can make a word much longer than its skeleton.
            words.add(bare if len(word) > 2 * MAX_WORD_LENGTH else word)
    return tuple(unicodedata2.normalize("NFC", word) for word in words)


_cached_split = lru_cache(1 << 16)(_split)


def _show(character: str) -> str:
    """Return what a character is written as in a word. Each character of the result has a role."""
    solved = closure()
    parts = solved.read_as_letters.get(character) or plain_form(character)
    return "".join(part if _role(part) else solved.skeleton(part) for part in parts)


def _role(character: str) -> str:
    """Return the role of a character in its plain form, or "" if its skeleton has several."""
    skeleton = closure().skeleton(character)
    roles = "".join(map(_role_in_skeleton, skeleton))
    if not roles:
        return _ACCENT
    if len(roles) == 1 or set(roles) in ({_LETTER}, {_KOREAN_LETTER}, {_SEPARATOR}):
        return roles[0]
    return ""


def _role_in_skeleton(character: str) -> str:
    script, category = properties_of(character)
    if character == _DELTA:
        return _LETTER
    if category[0] not in "LMN":
        is_symbol = category in ("Sc", "So") and character != UNKNOWN_CHARACTER
        return _WHOLE_WORD if is_symbol or character in "!%" else _SEPARATOR
    if script in _SCRIPTS_OF_SINGLE_CHARACTERS:
        return _WHOLE_WORD
    if script not in _SCRIPTS_OF_SYLLABLES:
        return _KOREAN_LETTER if script == "HANGUL" else _LETTER
    if character in _VOWELS_BEFORE:
        return _VOWEL_BEFORE
    return _VOWEL_AFTER if category[0] == "M" or character in _VOWELS_AFTER else _CONSONANT


_SHOWN = TranslationTable(_show)
_ROLES = TranslationTable(_role)
_VISIBLE_ROLES = TranslationTable(
    lambda character: _show(character).translate(_ROLES).replace(_ACCENT, "")
)
