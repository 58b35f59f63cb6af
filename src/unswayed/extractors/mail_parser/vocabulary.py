"""Deciding whether a model that was trained on a table has words as its features."""

from collections.abc import Collection
from itertools import islice
from statistics import median

from unswayed.extractors.mail_parser.words import words_of
from unswayed.threats.naming import naming_rule

_MAX_SAMPLED_NAMES = 2000
_MIN_SHARE_OF_WORDS = 0.9
# Names of functions in lower case, such as "ntallocatevirtualmemory", are longer than words.
_MAX_MEDIAN_LENGTH = 10


def is_vocabulary_of_words(vocabulary: Collection[str], used: Collection[str]) -> bool:
    """Return whether the names look like words, and a message can set nearly all that are used."""
    names = _sample(vocabulary)
    if not names or median(map(len, names)) > _MAX_MEDIAN_LENGTH:
        return False
    if 2 * sum(any(map(str.isdigit, name)) for name in names) > len(names):
        return False  # Such as x0 and x1, the columns of a plain matrix.
    features = _sample(sorted(used)) or names
    return sum(map(_can_be_set, features)) >= _MIN_SHARE_OF_WORDS * len(features)


def _sample(names: Collection[str]) -> list[str]:
    return list(islice(names, 0, None, len(names) // _MAX_SAMPLED_NAMES + 1))


def _can_be_set(feature: str) -> bool:
    """Return whether a feature is a word as we spell it, or the stem of one."""
    words = words_of(feature)
    return feature in words or feature in map(naming_rule("text").stem, words)
