"""Exhaustive search under an explicit relation: follow every path and ask the model."""

from itertools import islice

import numpy as np

from unswayed.problems.base import Candidates, Deadline, Stage
from unswayed.problems.explicit import ExplicitProblem
from unswayed.util.arrays import IndexArray
from unswayed.verifiers.base import VERIFIERS, LowerBounds, Verifier

_PREDICTION_BATCH_SIZE = 1024


class ExhaustiveSearch(Verifier[ExplicitProblem]):
    """Visits all that one sample can reach. It goes breadth first, so witnesses are short."""

    name = "exhaustive search"
    problem_type = ExplicitProblem
    stage = Stage.WIDE_SEARCH
    proof = "enumeration"

    def batch_size(self, problem: ExplicitProblem) -> int:
        return 1

    def bound(self, problem: ExplicitProblem, rows: IndexArray, deadline: Deadline) -> LowerBounds:
        [search] = problem.over_approximation(rows).searches
        reachable = search.explore(deadline.timed_out)
        while samples := list(islice(reachable, _PREDICTION_BATCH_SIZE)):
            is_flagged = problem.model.predict_for_proof(
                problem.encode(samples), deadline.timed_out
            )
            if not is_flagged.all():
                counterexample = Candidates(rows, np.array([samples[is_flagged.argmin()]], object))
                return LowerBounds(np.array([-np.inf]), counterexamples=[counterexample])
        bound = np.inf if search.is_complete else -np.inf
        return LowerBounds(np.array([bound]), exceeds_size_limit=search.is_too_large)


VERIFIERS.register(ExhaustiveSearch())
