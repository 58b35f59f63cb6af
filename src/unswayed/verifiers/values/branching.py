"""Branch and bound on the input, for models whose members have their minima at different points.

A set whose bound is too low is split on the variable about which the members disagree most. In the
halves they must come closer together, until the bound is high enough or a point is benign. The same
splitting deals with whole numbers, which the bounds of networks and parabolas treat as any numbers.
"""

from collections.abc import Iterator

import numpy as np

from unswayed.perturbations.values import KEPT, ValueSet
from unswayed.problems.base import Candidates, Deadline, Stage
from unswayed.problems.members import UNKNOWN
from unswayed.problems.value_witnesses import call_or_default
from unswayed.problems.values import ValueProblem
from unswayed.util.arrays import FloatArray, IndexArray
from unswayed.verifiers.base import VERIFIERS, LowerBounds, Verifier
from unswayed.verifiers.values.members import efforts_for, minimizers_of

_SETS_PER_BATCH = 32
_WORK_PER_SET = 3e5
_MAX_VARIABLES_COMPARED = 24
# An unbounded interval is cut at this many times the size of its finite end.
_GROWTH = 16.0
_MAX_VALUE = 1e18


class InputSplitting(Verifier[ValueProblem]):
    """Searches one sample at a time, depth first, and bounds many subsets at once."""

    name = "branch and bound over values"
    problem_type = ValueProblem
    stage = Stage.FULL_SOLVER
    proof = "solver"

    def applies(self, problem: ValueProblem) -> bool:
        views = problem.setting.members
        is_one_ensemble = len(views) == 1 and views[0].is_trees
        is_known = all(UNKNOWN not in view.output_variables for view in views)
        return bool(views) and is_known and not is_one_ensemble

    def batch_size(self, problem: ValueProblem) -> int:
        return 1

    def bound(self, problem: ValueProblem, rows: IndexArray, deadline: Deadline) -> LowerBounds:
        model = problem.model.value_model
        assert model is not None
        minimizers = minimizers_of(problem)
        efforts = efforts_for(problem, deadline, _WORK_PER_SET, stops_at_ties=False)
        lowest = np.inf
        stack = [problem.over_approximation(rows)]
        while stack:
            if deadline.timed_out():
                return LowerBounds(np.array([-np.inf]))
            sets = stack.pop()
            minima = [
                m.minimize(sets, effort) for m, effort in zip(minimizers, efforts, strict=True)
            ]
            with np.errstate(all="ignore"):
                bounds = np.fmax(model.combine([member.bounds for member in minima]), -np.inf)
            is_open = ~(bounds > problem.margin)
            lowest = min(lowest, bounds[~is_open].min(initial=np.inf))
            if not is_open.any():
                continue
            sets = sets[is_open]
            points = np.array([member.points[is_open] for member in minima])
            points = points.clip(-_MAX_VALUE, _MAX_VALUE)
            scores = np.array([problem.estimate(sets.inputs(some)) for some in points])
            is_inside = np.array([sets.contains(some) for some in points])
            is_low = is_inside & (scores <= problem.margin)
            if is_low.any():
                found = Candidates(rows.repeat(is_low.sum()), points[is_low])
                inputs = sets.inputs(found.inputs, np.zeros(len(found), np.intp))
                is_benign = ~call_or_default(problem.model.predict, inputs, True)
                if is_benign.any():
                    return LowerBounds(np.array([-np.inf]), counterexamples=[found[is_benign][:1]])

            variables, cuts = _choose_cuts(problem, sets, points, scores)
            if np.any((np.abs(cuts) >= _MAX_VALUE) & (cuts < np.inf)):
                return LowerBounds(np.array([-np.inf]))
            is_single_point = np.isnan(cuts)
            if is_single_point.any():
                # The bound is within the margin, but the model itself can judge a single point.
                single = sets[is_single_point]
                only_points = np.where(single.is_open[:, KEPT], single.start, single.box()[0])
                only = single.inputs(only_points)[single.contains(only_points)]
                if not problem.model.predict_for_proof(only, deadline.timed_out).all():
                    return LowerBounds(np.array([-np.inf]))
            order = np.flatnonzero(~is_single_point)
            order = order[np.argsort(-scores.min(axis=0)[order])]
            stack += _in_batches(sets[order].split(variables[order], cuts[order]))
        return LowerBounds(np.array([lowest]))


def _choose_cuts(
    problem: ValueProblem, sets: ValueSet, points: FloatArray, scores: FloatArray
) -> tuple[IndexArray, FloatArray]:
    """Return a variable and a cut for each set. The cut is NaN if the set is a single point.

    `points` and `scores` have a row for each member. The best point is compared with the value
    farthest from it that another member wants, or else that the set allows.
    """
    rows = np.arange(len(sets))
    low, high = sets.box()
    can_be_missing = sets.is_open[:, KEPT] & np.isnan(sets.start)
    can_split = (low < high) | (can_be_missing & ~np.isnan(low))
    best = points[scores.argmin(axis=0), rows]
    near_low, near_high = low.clip(-_MAX_VALUE, _MAX_VALUE), high.clip(-_MAX_VALUE, _MAX_VALUE)
    distances = np.nan_to_num(np.abs(points - best), nan=np.inf)
    distances[np.isnan(points) & np.isnan(best)] = 0
    rival = np.take_along_axis(points, distances.argmax(axis=0)[None], axis=0)[0]
    is_disputed = can_split & (distances.max(axis=0) > 0)
    far_end = np.where(best - near_low > near_high - best, near_low, near_high)
    has_dispute = is_disputed.any(axis=1, keepdims=True)
    rival = np.where(has_dispute, rival, far_end)
    is_option = np.where(has_dispute, is_disputed, can_split)

    keys = np.where(is_option, problem.random.random(is_option.shape), np.inf)
    tried = keys.argsort(axis=1)[:, :_MAX_VARIABLES_COMPARED]
    owners, places = np.nonzero(np.take_along_axis(is_option, tried, axis=1))
    changed = tried[owners, places]
    trials = best[owners]
    trials[np.arange(len(owners)), changed] = rival[owners, changed]
    effects = np.full((len(sets), max(1, is_option.shape[1])), -1.0)
    with np.errstate(invalid="ignore"):
        differences = problem.estimate(sets.inputs(trials, owners)) - scores.min(axis=0)[owners]
    effects[owners, changed] = np.nan_to_num(np.abs(differences))
    variables = effects.argmax(axis=1)
    if not is_option.any():
        return variables, np.full(len(sets), np.nan)

    first = np.fmin(best, rival)[rows, variables].clip(low[rows, variables], high[rows, variables])
    last = np.fmax(best, rival)[rows, variables].clip(low[rows, variables], high[rows, variables])
    reach = _GROWTH * np.maximum(1, np.abs(np.clip(0, first, last)))
    cuts = (first / 2 + last / 2).clip(-reach, reach)
    cuts = np.minimum(cuts, np.nextafter(high[rows, variables], -np.inf))
    cuts = np.maximum(cuts, low[rows, variables])
    # A cut at infinity parts a missing value from all the others.
    cuts = np.where(can_be_missing[rows, variables], np.inf, cuts)
    return variables, np.where(is_option.any(axis=1), cuts, np.nan)


def _in_batches(sets: ValueSet) -> Iterator[ValueSet]:
    """Yield the sets that have a point, in batches, with the two halves of a split side by side."""
    order = np.arange(len(sets)).reshape(2, -1).T.ravel()
    totals, _ = sets.cheapest_ways(np.zeros(sets.low.shape))
    order = order[totals[order] < np.inf]
    for start in range(0, len(order), _SETS_PER_BATCH):
        yield sets[order[start : start + _SETS_PER_BATCH]]


VERIFIERS.register(InputSplitting())
