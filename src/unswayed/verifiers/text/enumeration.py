"""Enumeration of every sequence of words, where a threat lists few enough. It suits any model."""

from itertools import chain, islice, product

import numpy as np

from unswayed.problems.base import Deadline, Stage
from unswayed.problems.text import TextProblem, word_candidates
from unswayed.util.arrays import IndexArray
from unswayed.verifiers.base import VERIFIERS, LowerBounds, Verifier

_MAX_SEQUENCES = 20_000
_MAX_WORDS = 1000
_PREDICTION_BATCH_SIZE = 1024


class WordEnumeration(Verifier[TextProblem]):
    """Runs the model's own `predict` on every text that one sample can become."""

    name = "enumeration of words"
    problem_type = TextProblem
    stage = Stage.FULL_SOLVER
    proof = "enumeration"

    def applies(self, problem: TextProblem) -> bool:
        rule = problem.rule
        if rule.patterns or rule.budget is None or rule.budget > _MAX_WORDS:
            return False
        return bool(len(rule.listed) ** rule.budget <= _MAX_SEQUENCES)

    def batch_size(self, problem: TextProblem) -> int:
        return 1

    def bound(self, problem: TextProblem, rows: IndexArray, deadline: Deadline) -> LowerBounds:
        sets = problem.over_approximation(rows)
        [sample] = sets.samples
        lengths = range(1, (sets.rule.budget or 0) + 1)
        sequences = chain.from_iterable(product(sets.rule.listed, repeat=n) for n in lengths)
        while batch := list(islice(sequences, _PREDICTION_BATCH_SIZE)):
            if deadline.timed_out():
                return LowerBounds(np.array([-np.inf]))
            is_flagged = problem.model.predict(list(map(sample.appended, batch)))
            if not is_flagged.all():
                found = word_candidates({int(rows[0]): batch[is_flagged.argmin()]})
                return LowerBounds(np.array([-np.inf]), counterexamples=[found])
        return LowerBounds(np.array([np.inf]))


VERIFIERS.register(WordEnumeration())
