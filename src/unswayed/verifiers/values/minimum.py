"""The verifiers that minimise each member of a model on its own, and a detector's own floor."""

import numpy as np

from unswayed.problems.base import Candidates, Deadline, Stage
from unswayed.problems.values import ValueProblem
from unswayed.util.arrays import IndexArray
from unswayed.verifiers.base import VERIFIERS, LowerBounds, Verifier
from unswayed.verifiers.values.members import efforts_for, minimizers_of

# About 20 ms for a sample.
_QUICK_WORK = 3e6


class DetectorFloor(Verifier[ValueProblem]):
    """Uses the certificate of one of our detectors, which holds under the detector's own threat."""

    name = "floor on values"
    problem_type = ValueProblem
    stage = Stage.BOUNDS
    priority = 5

    def applies(self, problem: ValueProblem) -> bool:
        model = problem.model
        return model.floor is not None and model.threat == problem.setting.whole_threat

    def bound(self, problem: ValueProblem, rows: IndexArray, deadline: Deadline) -> LowerBounds:
        assert problem.model.floor is not None
        return LowerBounds(problem.model.floor(problem.encoded[rows]))


class MemberMinima(Verifier[ValueProblem]):
    """Combines the members' minima, with little work for each sample.

    With a single member that decides most samples. Several members may have their minima at
    different points, and the bound is then too low.
    """

    name = "minimum over values"
    problem_type = ValueProblem
    stage = Stage.BOUNDS
    priority = 10
    max_work = _QUICK_WORK
    stops_at_ties = True

    def applies(self, problem: ValueProblem) -> bool:
        return problem.model.value_model is not None

    def bound(self, problem: ValueProblem, rows: IndexArray, deadline: Deadline) -> LowerBounds:
        model = problem.model.value_model
        assert model is not None
        reachable = problem.over_approximation(rows)
        efforts = efforts_for(problem, deadline, self.max_work, self.stops_at_ties)
        minima = [
            minimizer.minimize(reachable, effort)
            for minimizer, effort in zip(minimizers_of(problem), efforts, strict=True)
        ]
        with np.errstate(all="ignore"):
            bounds = model.combine([member.bounds for member in minima])
            is_promising = ~(model.combine([member.scores for member in minima]) > problem.margin)
        is_promising &= ~(bounds > problem.margin)
        found = [Candidates(rows, member.points)[is_promising] for member in minima]
        return LowerBounds(np.fmax(bounds, -np.inf), counterexamples=found)


class ExactMinimum(MemberMinima):
    """Minimises a single tree ensemble or network for as long as a sample's time lasts."""

    name = "exact minimum over values"
    stage = Stage.SOLVER
    proof = "solver"
    max_work = np.inf
    stops_at_ties = False

    def applies(self, problem: ValueProblem) -> bool:
        return len(problem.setting.members) == 1

    def batch_size(self, problem: ValueProblem) -> int:
        return 1


VERIFIERS.register(DetectorFloor())
VERIFIERS.register(MemberMinima())
VERIFIERS.register(ExactMinimum())
