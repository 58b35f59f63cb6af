"""The way from a text to the counts in a vectorizer's columns."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from unswayed.util.arrays import FloatArray
from unswayed.util.murmur import bucket_of


@dataclass(frozen=True)
class Tokenizer:
    """A vectorizer's own functions for finding the tokens of a text."""

    preprocess: Callable[[str], str] = str
    """Changes letter case and accents, if the vectorizer does so."""
    split: Callable[[str], Sequence[str]] = str.split

    def tokens(self, text: str) -> list[str]:
        """Return the tokens of a text, stop words included."""
        return list(self.split(self.preprocess(text)))


@dataclass(frozen=True, kw_only=True, eq=False)
class NgramCounter:
    """Counts word n-grams in the columns of a vocabulary, or in the buckets of a hash.

    Its tokenizer never looks across a space. So appending a space and a word to a text appends that
    word's tokens, and leaves the text's own as they are. Every bound on text rests on this.
    """

    tokenizer: Tokenizer
    stop_words: frozenset[str]
    """These tokens are dropped before n-grams are formed."""
    orders: range
    """The numbers of tokens in an n-gram."""
    n_columns: int
    vocabulary: Mapping[str, int] | None
    """The column of each n-gram, with its tokens joined by spaces. None means hashing."""
    is_signed: bool = False
    """Whether half of all n-grams count as -1 in their bucket."""

    def tokens(self, text: str) -> list[str]:
        """Return the tokens from which n-grams are formed."""
        return [token for token in self.tokenizer.tokens(text) if token not in self.stop_words]

    def ngrams_ending_at(self, tokens: Sequence[str], end: int) -> Iterator[str]:
        """Yield the n-grams whose last token is `tokens[end - 1]`."""
        return (" ".join(tokens[end - order : end]) for order in self.orders if order <= end)

    def locate(self, ngrams: Iterable[str]) -> Iterator[tuple[int, int]]:
        """Yield the column of each n-gram that has one, and the 1 or -1 that it adds there."""
        for ngram in ngrams:
            if self.vocabulary is None:
                bucket, sign = bucket_of(ngram, self.n_columns)
                yield bucket, sign if self.is_signed else 1
            elif ngram in self.vocabulary:
                yield int(self.vocabulary[ngram]), 1

    def count(self, text: str) -> Counter[int]:
        """Return the count in each column that an n-gram of the text falls into."""
        tokens = self.tokens(text)
        counts: Counter[int] = Counter()
        for end in range(1, len(tokens) + 1):
            for column, step in self.locate(self.ngrams_ending_at(tokens, end)):
                counts[column] += step
        return counts

    def dense(self, counts: Mapping[int, int]) -> FloatArray:
        """Return the result of `count` as an array with an entry for every column."""
        array = np.zeros(self.n_columns)
        array[list(counts)] = list(counts.values())
        return array
