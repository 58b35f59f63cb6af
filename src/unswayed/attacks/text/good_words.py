"""The good-word attack: append the same best words to every text, as few as will do."""

from collections.abc import Sequence

from unswayed.attacks.interface import ATTACKS, Attack
from unswayed.attacks.text.ranking import good_words, invented_words
from unswayed.perturbations.words import Words
from unswayed.problems.base import Candidates, Deadline, Stage
from unswayed.problems.text import TextProblem, word_candidates
from unswayed.util.arrays import IndexArray

_MAX_WORDS = 1 << 14
_MAX_DISTINCT_WORDS = 1 << 10
# A model that counts is best served by one word many times, and one that does not by many words.
_WIDTHS = _MAX_DISTINCT_WORDS, 4, 1


class GoodWords(Attack[TextProblem]):
    """Appends words from the texts and the vocabulary, so that its witnesses are easy to read."""

    name = "good words"
    problem_type = TextProblem
    stage = Stage.QUICK_SEARCH

    def applies(self, problem: TextProblem) -> bool:
        return problem.rule.budget != 0

    def propose(self, problem: TextProblem, rows: IndexArray, deadline: Deadline) -> Candidates:
        """Double the number of words until a text evades, and then bisect it."""
        ranked = self._ranked_words(problem, deadline)
        limit = min(problem.rule.budget or _MAX_WORDS, _MAX_WORDS)
        found: dict[int, Words] = {}
        pending = rows.tolist() if ranked else []
        too_few = 0
        while pending and too_few < limit and not deadline.timed_out():
            length = min(2 * too_few or 1, limit)
            for pool in dict.fromkeys(tuple(ranked[: min(width, length)]) for width in _WIDTHS):
                evading = _evading(problem, dict.fromkeys(pending, _spread(pool, length)))
                found |= _bisect(problem, evading, pool, too_few, length)
                pending = [row for row in pending if row not in found]
            too_few = length
        return word_candidates(found)

    def _ranked_words(self, problem: TextProblem, deadline: Deadline) -> list[str]:
        return good_words(problem, deadline)


class InventedWords(GoodWords):
    """Appends words that were made up to land in the best buckets of a hash."""

    name = "invented words"
    stage = Stage.WIDE_SEARCH

    def batch_size(self, problem: TextProblem) -> int:
        return len(problem.samples)  # Ranking a million buckets is slow, so it is done once.

    def _ranked_words(self, problem: TextProblem, deadline: Deadline) -> list[str]:
        return invented_words(problem)


def _spread(pool: Sequence[str], length: int) -> Words:
    """Return `length` words from the start of the pool, repeated evenly if it has too few."""
    repeats, extra = divmod(length, len(pool))
    return tuple(word for place, word in enumerate(pool) for _ in range(repeats + (place < extra)))


def _evading(problem: TextProblem, words: dict[int, Words]) -> list[int]:
    """Return the samples that the model calls benign once their words are appended."""
    is_flagged = problem.model.predict([problem.samples[row].appended(words[row]) for row in words])
    return [row for row, flagged in zip(words, is_flagged, strict=True) if not flagged]


def _bisect(
    problem: TextProblem, rows: list[int], pool: Sequence[str], too_few: int, enough: int
) -> dict[int, Words]:
    """Return few words from the pool for each of some samples, for which `enough` words evade."""
    if not rows or enough - too_few <= 1:
        return dict.fromkeys(rows, _spread(pool, enough))
    middle = (too_few + enough) // 2
    easier = _evading(problem, dict.fromkeys(rows, _spread(pool, middle)))
    harder = sorted(set(rows).difference(easier))
    return _bisect(problem, easier, pool, too_few, middle) | _bisect(
        problem, harder, pool, middle, enough
    )


ATTACKS.register(GoodWords())
ATTACKS.register(InventedWords())
