"""Ranking words by how far they lower a text model's score: the "good words" of Lowd and Meek."""

from weakref import WeakKeyDictionary

import numpy as np

from unswayed.problems.base import Deadline
from unswayed.problems.text import TextProblem
from unswayed.util.arrays import FloatArray

_MAX_QUERIED_WORDS = 4096
_N_QUERIED_TEXTS = 4
_N_REPEATS = 3
_QUERY_BATCH_SIZE = 512
_N_INVENTED_WORDS = 8
_RANKINGS: WeakKeyDictionary[TextProblem, list[str]] = WeakKeyDictionary()


def good_words(problem: TextProblem, deadline: Deadline) -> list[str]:
    """Return the words that lower the score, the best first, or else the least harmful one."""
    if problem not in _RANKINGS:
        effects = _weights(problem) if problem.model.linear else _queried(problem, deadline)
        best = np.argsort(effects, kind="stable")[: max(1, np.sum(effects < 0))]
        _RANKINGS[problem] = [problem.words[place] for place in best]
    return _RANKINGS[problem]


def invented_words(problem: TextProblem) -> list[str]:
    """Return words for the buckets of a hash that lower the score most, even if no text has one."""
    model, moves = problem.model.linear, problem.moves
    if model is None or moves is None or model.counter.vocabulary is not None:
        return []
    effects = -np.abs(model.weights) if model.counter.is_signed else model.weights
    buckets = np.argsort(effects, kind="stable")[:_N_INVENTED_WORDS].tolist()
    steps = [-1 if model.counter.is_signed and model.weights[j] > 0 else 1 for j in buckets]
    return list(filter(None, map(moves.word_for, buckets, steps)))


def _weights(problem: TextProblem) -> FloatArray:
    """Return what each word adds to the converted model's total. A column counts only once."""
    model = problem.model.linear
    assert model
    effects = np.zeros(len(problem.words))
    seen = set()
    for place, word in enumerate(problem.words):
        for column, step in model.counter.locate(model.counter.tokens(word)):
            if (column, step) not in seen:
                effects[place] = model.weights[column] * step
            seen.add((column, step))
    return effects


def _queried(problem: TextProblem, deadline: Deadline) -> FloatArray:
    """Return the summed effect on a few samples of each common word, appended a few times."""
    words = problem.words[:_MAX_QUERIED_WORDS]
    effects = np.zeros(len(words))
    rows = problem.random.permutation(len(problem.samples))[:_N_QUERIED_TEXTS]
    samples = [problem.samples[row] for row in rows]
    for start in range(0, len(words), _QUERY_BATCH_SIZE):
        if start and deadline.timed_out():
            break
        batch = words[start : start + _QUERY_BATCH_SIZE]
        for sample in samples:
            scores = problem.model.score(
                [sample, *(sample.appended([word] * _N_REPEATS) for word in batch)]
            )
            effects[start : start + len(batch)] += scores[1:] - scores[0]
    return effects
