"""Reading how one of scikit-learn's text vectorizers finds and counts words."""

import re
from typing import Any

import numpy as np
from sklearn.feature_extraction.text import CountVectorizer, HashingVectorizer, TfidfVectorizer

from unswayed.errors import UnsupportedModelError
from unswayed.models.text.ngrams import NgramCounter, Tokenizer
from unswayed.util.text import quote

VECTORIZERS = CountVectorizer, HashingVectorizer, TfidfVectorizer

# The pieces of a regular expression that see nothing beyond the characters that they match. A word
# boundary is among them, because it takes a space for the same as the end of the text.
_PATTERN_PIECE = re.compile(
    r"""
    \(\?[aiu]+\) | \(\?: | \((?!\?) | [)|*+?] | \{\d*,?\d*\} | \\b
    | (?P<character>
        \[ \^? \]? (?: \\. | [^\]\\] )* \]
        | \\[wWdDsS] | \\u[0-9a-fA-F]{4} | \\[^a-zA-Z0-9] | [^\\^$(\[]
    )
    """,
    re.VERBOSE,
)
_MIN_COUNT_BYTES = 4


def tokenizer_of(vectorizer: Any) -> Tokenizer:
    """Return what decides whether a string is one word. Without a tokenizer, white space does."""
    if vectorizer.analyzer != "word":
        return Tokenizer()
    return Tokenizer(vectorizer.build_preprocessor(), vectorizer.build_tokenizer())


def counter_of(vectorizer: Any) -> NgramCounter:
    """Convert a vectorizer, up to the counts that it weights and normalises.

    Raises UnsupportedModelError unless appending a word is known to append exactly its token.
    """
    if type(vectorizer) not in VECTORIZERS:
        raise UnsupportedModelError("its first step is not one of scikit-learn's text vectorizers")
    for option in "analyzer", "preprocessor", "tokenizer", "strip_accents":
        if callable(getattr(vectorizer, option)):
            raise UnsupportedModelError(f"its vectorizer has its own function as `{option}`")
    if vectorizer.analyzer != "word":
        raise UnsupportedModelError("its vectorizer counts characters, and not words")
    if np.dtype(vectorizer.dtype).itemsize < _MIN_COUNT_BYTES:
        raise UnsupportedModelError("its vectorizer's `dtype` is so small that counts may overflow")

    is_hashed = isinstance(vectorizer, HashingVectorizer)
    vocabulary = None if is_hashed else vectorizer.vocabulary_
    shortest, longest = vectorizer.ngram_range
    if not stays_within_words(vectorizer.token_pattern):
        raise UnsupportedModelError(
            f"its token pattern {quote(vectorizer.token_pattern)} may look across a space"
        )
    ngrams = [*(vocabulary or ()), *re.findall(vectorizer.token_pattern, "a Word 12.")]
    if shortest < 1 or any("" in ngram.split(" ") for ngram in ngrams):
        raise UnsupportedModelError("its vectorizer counts empty words")
    return NgramCounter(
        tokenizer=tokenizer_of(vectorizer),
        stop_words=frozenset(vectorizer.get_stop_words() or ()),
        orders=range(shortest, longest + 1),
        n_columns=vectorizer.n_features if vocabulary is None else len(vocabulary),
        vocabulary=vocabulary,
        # With `binary`, a bucket is 1 even where its signs cancel.
        is_signed=is_hashed and vectorizer.alternate_sign and not vectorizer.binary,
    )


def counter_of_hasher(hasher: Any) -> NgramCounter:
    """Convert a FeatureHasher, for which each name is what a single word is to a vectorizer."""
    return NgramCounter(
        tokenizer=Tokenizer(),
        stop_words=frozenset(),
        orders=range(1, 2),
        n_columns=hasher.n_features,
        vocabulary=None,
        is_signed=hasher.alternate_sign,
    )


def stays_within_words(pattern: str) -> bool:
    r"""Return whether a token pattern is sure to treat a space as it treats an end of the text.

    >>> stays_within_words(r"(?u)\b\w\w+\b"), stays_within_words(r"[^,]+")
    (True, False)
    """
    position = 0
    while position < len(pattern):
        piece = _PATTERN_PIECE.match(pattern, position)
        if piece is None or (piece["character"] and re.fullmatch(piece["character"], " ")):
            return False
        position = piece.end()
    return True
