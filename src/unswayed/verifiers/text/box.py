"""A bound on a linear text model that needs no search, for large budgets and for none.

It is exact for a model on single words that does not normalise, if there is no budget or if the
model reads plain counts.
"""

import numpy as np

from unswayed.models.text.linear import LinearTextModel
from unswayed.problems.base import Deadline, Stage
from unswayed.problems.text import TextProblem
from unswayed.util.arrays import FloatArray, IndexArray
from unswayed.verifiers.base import VERIFIERS, LowerBounds, Verifier


class CountBox(Verifier[TextProblem]):
    """Lets each column's count lie anywhere in its range, whatever the others do."""

    name = "bounds on counts"
    problem_type = TextProblem
    # It reads every column, and a hash has a million. The searches before it read only a few.
    stage = Stage.SOLVER

    def applies(self, problem: TextProblem) -> bool:
        return problem.model.linear is not None

    def batch_size(self, problem: TextProblem) -> int:
        return 1

    def bound(self, problem: TextProblem, rows: IndexArray, deadline: Deadline) -> LowerBounds:
        sets = problem.over_approximation(rows)
        model = problem.model.linear_for(sets.samples[0])
        if model.norm is None and model.frequency == "count":
            return LowerBounds(model.bias + sets.min_linear(model.weights[None]))
        [lower], [upper] = map(model.frequencies, sets.box())
        minimum = _min_total if model.norm is None else _min_normalized_total
        return LowerBounds(np.array([model.bias + minimum(model, lower, upper)]))


def _min_total(model: LinearTextModel, lower: FloatArray, upper: FloatArray) -> float:
    """Return the least total for term frequencies between `lower` and `upper`."""
    is_used = model.weights != 0
    return float(model.weights[is_used] @ np.where(model.weights > 0, lower, upper)[is_used])


def _min_normalized_total(model: LinearTextModel, lower: FloatArray, upper: FloatArray) -> float:
    """Bound the total over the norm, for vectors of any length in the directions that are open.

    The fixed columns together are one direction, and each column that moves is another. If the
    total falls along some of them, Hölder's inequality bounds their joint effect. If it rises along
    all, no mixture is lower than the lowest of them.
    """
    assert model.norm
    moves = (lower < upper) & (model.scales > 0)
    fixed = np.where(lower < upper, 0, lower)
    fixed_length = np.linalg.norm(model.scales * fixed, model.norm)
    per_length = model.weights[moves] / model.scales[moves]
    slopes = np.concatenate(
        [
            [model.weights @ fixed / fixed_length if fixed_length else 0],
            per_length[upper[moves] > 0],
            -per_length[lower[moves] < 0],
        ]
    )
    if model.norm == 2 and slopes.min() < 0:
        return -float(np.linalg.norm(slopes[slopes < 0]))
    return float(slopes.min())


VERIFIERS.register(CountBox())
