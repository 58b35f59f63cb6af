"""What `add` allows on raw text: appending words, each of which is one token for the model."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from math import inf

import numpy as np

from unswayed.errors import UnswayedError
from unswayed.models.text.ngrams import NgramCounter, Tokenizer
from unswayed.models.text.target import TextSample
from unswayed.threats.patterns import matches
from unswayed.threats.rules import Rule
from unswayed.util.arrays import BoolArray, FloatArray
from unswayed.util.murmur import strings_like
from unswayed.util.text import quote

Words = tuple[str, ...]
"""The words that are appended to one text, in order."""

_MAX_SPELLINGS_TRIED = 16


class WordRule:
    """A threat's `[add]` table, applied to words.

    An entry without `*` is a word that may be appended as it is spelt. A pattern allows every word
    whose token it matches. It is lower-cased first if the model lower-cases its texts.

    Attributes
    ----------
    budget : int or None
        The most words that may be appended, repeats included. None means no limit.
    listed : list of str
        The allowed words that the rule spells out.
    patterns : list of str
        The patterns that allow further words.
    """

    def __init__(self, rule: Rule | None, tokenizer: Tokenizer) -> None:
        entries = rule.features if rule and rule.budget != 0 else ()
        self.budget = rule.budget if rule and entries else 0
        self.patterns = [tokenizer.preprocess(entry) for entry in entries if "*" in entry]
        self.listed: list[str] = []
        self._tokenizer = tokenizer
        exceptions = rule.exceptions if rule else ()
        self._excepted_words = {entry for entry in exceptions if "*" not in entry}
        self._excepted_patterns = [entry for entry in exceptions if "*" in entry]
        self._listed_spellings: dict[str, str] = {}
        for word in dict.fromkeys(entry for entry in entries if "*" not in entry):
            tokens = tokenizer.tokens(word)
            if len(tokens) > 1:
                raise UnswayedError(
                    f"In the threat's [add], {quote(word)} is {len(tokens)} words to the model. "
                    "List each word by itself."
                )
            if not any(map(self._is_excepted, [word, *tokens])):
                self.listed.append(word)
                self._listed_spellings.update(dict.fromkeys(tokens, word))
        self._listed_set = frozenset(self.listed)

    @property
    def listed_tokens(self) -> list[str]:
        """The tokens of the listed words."""
        return list(self._listed_spellings)

    def allows_token(self, token: str) -> bool:
        """Return whether the rule allows a word with this token, if there is such a word."""
        return token in self._listed_spellings or self._matches_pattern(token)

    def allows(self, word: str) -> bool:
        """Return whether a word may be appended."""
        if word in self._listed_set:
            return True
        tokens = self._tokenizer.tokens(word)
        return word.split() == [word] and len(tokens) == 1 and self._matches_pattern(tokens[0])

    def spelling(self, token: str) -> str:
        """Return the likeliest word to have this token. `allows` has the last say on it."""
        return self._listed_spellings.get(token, token)

    def invented_words(self, bucket: int, sign: int, n_buckets: int) -> Iterator[str]:
        """Yield allowed words that are their own token, and that hash to a bucket with a sign."""
        for pattern in self.patterns:
            found = strings_like(pattern, bucket, sign, n_buckets)
            for word in islice(found, _MAX_SPELLINGS_TRIED):
                if self.allows(word) and self._tokenizer.tokens(word) == [word]:
                    yield word

    def _matches_pattern(self, token: str) -> bool:
        is_matched = any(matches(pattern, token) for pattern in self.patterns)
        return is_matched and not self._is_excepted(token)

    def _is_excepted(self, word: str) -> bool:
        return word in self._excepted_words or any(
            matches(pattern, word) for pattern in self._excepted_patterns
        )


@dataclass(frozen=True, eq=False)
class ColumnMoves:
    """The steps by which appended words can move the counts of a vectorizer's columns.

    Each n-gram that is created moves one count by one. This view forgets which n-grams come
    together. It is exact for a model on single words, and too wide for any other.
    """

    counter: NgramCounter
    rule: WordRule
    preferred_words: Sequence[str]
    """Allowed words with which to spell a move, before any word is invented."""

    @property
    def max_steps(self) -> float:
        """The most n-grams that the attacker can create. It may be infinite."""
        return inf if self.rule.budget is None else self.rule.budget * len(self.counter.orders)

    @property
    def is_exact(self) -> bool:
        """Whether each step is one word."""
        return self.counter.orders == range(1, 2)

    @cached_property
    def directions(self) -> tuple[BoolArray, BoolArray]:
        """Mark the columns whose count can rise, and those whose count can fall."""
        counter = self.counter
        can_rise, can_fall = np.zeros((2, counter.n_columns), bool)
        if counter.vocabulary is not None:
            ngrams = list(filter(self._can_create, counter.vocabulary))
        elif self.is_exact and not self.rule.patterns:
            ngrams = list(filter(self._can_create, self.rule.listed_tokens))
        else:  # Some word or n-gram may land in any bucket, with either sign.
            return ~can_rise, np.full(counter.n_columns, counter.is_signed)
        for column, step in counter.locate(ngrams):
            (can_rise if step > 0 else can_fall)[column] = True
        return can_rise, can_fall

    def word_for(self, column: int, step: int) -> str | None:
        """Return a word that moves a column by `step`, which is 1 or -1, if one can be found."""
        if (column, step) not in self._words and self.counter.vocabulary is None:
            invented = self.rule.invented_words(column, step, self.counter.n_columns)
            self._words[column, step] = next(invented, None)
        return self._words.get((column, step))

    @cached_property
    def _words(self) -> dict[tuple[int, int], str | None]:
        return {
            move: word
            for word in reversed(self.preferred_words)
            for move in self.counter.locate(self.counter.tokens(word))
        }

    def _can_create(self, ngram: str) -> bool:
        """Return whether an n-gram can end in an appended word. The rest may be in the text."""
        tokens = ngram.split(" ")
        return (
            len(tokens) in self.counter.orders
            and self.counter.stop_words.isdisjoint(tokens)
            and self.rule.allows_token(tokens[-1])
        )


@dataclass(frozen=True)
class AppendedWords:
    """For each of some texts, all that it becomes when allowed words are appended.

    A candidate is a tuple of words. `box` and `min_linear` speak of the counts in the vectorizer's
    columns, so they need `moves`, which a black box lacks.
    """

    samples: Sequence[TextSample]
    rule: WordRule
    moves: ColumnMoves | None

    def contains(self, candidates: Sequence[Words]) -> BoolArray:
        budget = inf if self.rule.budget is None else self.rule.budget
        return np.array(
            [
                len(words) <= budget and all(map(self.rule.allows, set(words)))
                for words in candidates
            ],
            bool,
        )

    def box(self) -> tuple[FloatArray, FloatArray]:
        assert self.moves
        counts = np.array(list(map(self.moves.counter.dense, self.counts())))
        rise, fall = (np.where(mask, self.moves.max_steps, 0) for mask in self.moves.directions)
        return counts - fall, counts + rise

    def min_linear(self, weights: FloatArray) -> FloatArray:
        assert self.moves
        can_rise, can_fall = self.moves.directions
        minima = []
        for row, found in zip(weights, self.counts(), strict=True):
            best_step = min(row[can_rise].min(initial=0), -row[can_fall].max(initial=0))
            loss = self.moves.max_steps * best_step if best_step else 0
            minima.append(row[list(found)] @ list(found.values()) + loss)
        return np.array(minima)

    def counts(self) -> list[Counter[int]]:
        """Return the counts of each text before anything is appended."""
        assert self.moves
        return [self.moves.counter.count(sample.text) for sample in self.samples]
