"""The minimisers of a converted model's members, and the scores at which each may stop."""

import numpy as np

from unswayed.models.relu_network import ReLUNetwork
from unswayed.models.values.model import ValueModel
from unswayed.models.values.trees import NumericTrees
from unswayed.problems.base import Deadline
from unswayed.problems.members import MemberView
from unswayed.problems.values import ValueProblem
from unswayed.threats.ranges import LARGEST_NUMBER
from unswayed.util.arrays import FloatArray
from unswayed.util.floats import first_true
from unswayed.verifiers.values.additive import AdditiveMinimizer
from unswayed.verifiers.values.base import Effort, Minimizer
from unswayed.verifiers.values.networks import NetworkMinimizer

# A score this close to the threshold may be an exact tie, which a forest calls benign.
_TIE = 1e-9


def minimizers_of(problem: ValueProblem) -> list[Minimizer]:
    """Return a minimiser for each member of the problem's converted model."""
    model = problem.model.value_model
    assert model is not None
    return [_new_minimizer(view, model.relative_error) for view in problem.setting.members]


def prepare_minimizers(model: ValueModel) -> None:
    """Compile any code that a model's minimisers need, so that no time limit is spent on it."""
    if any(isinstance(member.predictor, NumericTrees) for member in model.members):
        from unswayed.verifiers.values.trees.minimizer import compile_search

        compile_search()


def efforts_for(
    problem: ValueProblem, deadline: Deadline, max_work: float, stops_at_ties: bool
) -> list[Effort]:
    """Return the effort for each member. In a sum, no member can tell alone when to stop."""
    model = problem.model.value_model
    assert model is not None
    if model.combination == "sum" and len(model.members) > 1:
        return [Effort(deadline, max_work)] * len(model.members)
    margin = problem.margin
    scores = np.array([margin, min(_TIE, margin) if stops_at_ties else -margin, -margin])
    return [
        Effort(deadline, max_work, *_raw_scores(model, index, scores).tolist())
        for index in range(len(model.members))
    ]


def _raw_scores(model: ValueModel, index: int, scores: FloatArray) -> FloatArray:
    """Return the least raw scores at which one member alone puts the model above each score."""
    link = model.members[index].link
    targets = scores + model.threshold
    if link is None:
        return targets
    highest = np.full(len(scores), LARGEST_NUMBER)
    with np.errstate(all="ignore"):
        return first_true(lambda raw: link(raw) > targets, -highest, highest)


def _new_minimizer(view: MemberView, relative_error: float) -> Minimizer:
    if view.is_trees:
        # Numba takes a moment to import, so only an audit of trees waits for it.
        from unswayed.verifiers.values.trees.minimizer import TreeMinimizer

        return TreeMinimizer(view, relative_error)
    if isinstance(view.member.predictor, ReLUNetwork):
        return NetworkMinimizer(view, relative_error)
    return AdditiveMinimizer(view, relative_error)
