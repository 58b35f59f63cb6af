"""Which vectorizers are known to treat an appended word as one more token."""

import pytest
from sklearn.feature_extraction.text import HashingVectorizer

from unswayed.adapters.libraries.text.vectorizers import counter_of
from unswayed.errors import UnsupportedModelError

PIECES = ["", "ΟΔΟΣ", "don't", "a-b_c!", "x™", "é\u0301", "#tag", "12.5", "\n", "e\u0301\u00a0z"]


@pytest.mark.parametrize("strip_accents", [None, "unicode", "ascii"])
@pytest.mark.parametrize(
    "pattern", [r"(?u)\b\w\w+\b", r"\S+", r"[a-z']{2,}|\d+(?:\.\d+)?", r"#(\w+)", r"[^\s,]+"]
)
def test_a_space_separates_the_tokens_of_an_accepted_pattern(pattern, strip_accents):
    tokens = counter_of(
        HashingVectorizer(token_pattern=pattern, strip_accents=strip_accents)
    ).tokens
    for text in PIECES:
        for word in PIECES:
            assert tokens(f"{text} {word}") == tokens(text) + tokens(word)


@pytest.mark.parametrize(
    "pattern",
    [r"[^,]+", r".+", r"\w+$", r"^\w+", r"\w+(?!\s)", r"(?<=a)b", r"\w\W\w", r"a\x20b", r"\b\w*\b"],
)
def test_other_patterns_are_not_converted(pattern):
    with pytest.raises(UnsupportedModelError):
        counter_of(HashingVectorizer(token_pattern=pattern))
