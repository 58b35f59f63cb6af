"""Exhaustive enumeration over values, through the user's own `predict`.

That needs a finite list of values for each variable: the values of a swap group, a range of whole
numbers, or all the categories that a converted model tells apart. If every member is a tree
ensemble, one number between each two boundaries stands for all the numbers there.
"""

import numpy as np

from unswayed.perturbations.nearest import short_numbers
from unswayed.perturbations.values import ADDED, FREE, REMOVED, ValueSet
from unswayed.problems.base import Candidates, Deadline, Stage
from unswayed.problems.value_witnesses import call_or_default
from unswayed.problems.values import ValueProblem
from unswayed.util.arrays import FloatArray, IndexArray
from unswayed.verifiers.base import VERIFIERS, LowerBounds, Verifier
from unswayed.verifiers.enumeration import MAX_ENUMERATED, option_combinations

_PREDICTION_BATCH_SIZE = 4096
_NO_PROOF = LowerBounds(np.array([-np.inf]))


class ValueEnumeration(Verifier[ValueProblem]):
    """Tries every point of a sample's set, if there are at most `max_points`."""

    problem_type = ValueProblem
    proof = "enumeration"

    def __init__(self, name: str, stage: Stage, max_points: int) -> None:
        self.name = name
        self.stage = stage
        self._max_points = max_points

    def batch_size(self, problem: ValueProblem) -> int:
        return 1

    def bound(self, problem: ValueProblem, rows: IndexArray, deadline: Deadline) -> LowerBounds:
        reachable = problem.over_approximation(rows)
        options = _options(problem, reachable, self._max_points)
        if options is None:
            return _NO_PROOF
        variables, ways, values = options
        budgets = {FREE: np.inf, ADDED: reachable.budgets[0], REMOVED: reachable.budgets[1]}
        combinations = option_combinations(variables, ways, budgets, self._max_points)
        if combinations is None:
            return _NO_PROOF
        n_variables = max(1, len(reachable.variables))
        size = max(1, min(_PREDICTION_BATCH_SIZE, (1 << 22) // n_variables))
        for same_size in combinations:
            for start in range(0, len(same_size), size):
                if deadline.timed_out():
                    return _NO_PROOF
                chosen = same_size[start : start + size]
                points = reachable.start.repeat(len(chosen), axis=0)
                np.put_along_axis(points, variables[chosen], values[chosen], axis=1)
                inputs = reachable.inputs(points, np.zeros(len(points), np.intp))
                is_flagged = call_or_default(
                    lambda batch: problem.model.predict_for_proof(batch, deadline.timed_out),
                    inputs,
                    False,
                )
                if not is_flagged.all():
                    found = Candidates(rows.repeat(len(points)), points)[~is_flagged]
                    return LowerBounds(_NO_PROOF.values, counterexamples=[found[:1], found[-1:]])
        return LowerBounds(np.array([np.inf]))


def _options(
    problem: ValueProblem, reachable: ValueSet, max_options: int
) -> tuple[IndexArray, IndexArray, FloatArray] | None:
    """Return the variable, the way and the value of each move, or None if they cannot be listed."""
    variables = reachable.variables
    views = problem.setting.members
    is_known = np.full(len(variables), bool(views))
    for view in views:
        is_known[variables.variable_of[view.unknown_columns[variables.columns]]] = False
    has_cells = is_known & all(view.is_trees for view in views)
    options: list[tuple[int, int, float]] = []
    for variable in np.flatnonzero(reachable.is_open[0, FREE:].any(axis=0)).tolist():
        listed = {reachable.start[0, variable]}
        for way in np.flatnonzero(reachable.is_open[0, :, variable])[1:].tolist():
            low, high = reachable.low[0, way, variable], reachable.high[0, way, variable]
            is_integer = variables.is_integer[way, variable]
            if variables.is_category[variable] and not is_known[variable]:
                return None
            if has_cells[variable] and not variables.n_values[variable]:
                values = _one_value_per_cell(problem, reachable, variable, way)
            elif low == high or (is_integer and high / 2 - low / 2 < max_options):
                values = (low + np.arange(high - low + 1)).tolist()
            else:
                return None
            options += [(variable, way, value) for value in values if value not in listed]
            if way == FREE:
                listed.update(values)
            if len(options) > max_options:
                return None
    table = np.array(options, np.float64).reshape(-1, 3)
    return table[:, 0].astype(np.intp), table[:, 1].astype(np.intp), table[:, 2]


def _one_value_per_cell(
    problem: ValueProblem, reachable: ValueSet, variable: int, way: int
) -> list[float]:
    """Return a value of one way between each two boundaries that the trees have for a variable."""
    low, high = reachable.low[0, way, variable], reachable.high[0, way, variable]
    edges = [np.array([low])]
    for view in problem.setting.members:
        trees = view.trees_on_variables(reachable.samples)
        edges.append(trees.boundaries[view.output_variables[trees.boundary_features] == variable])
    firsts = np.unique(np.concatenate(edges))
    firsts = firsts[(firsts >= low) & (firsts <= high)]
    lasts = np.append(np.nextafter(firsts[1:], -np.inf), high)
    variables = reachable.variables
    is_integer = variables.is_integer[way, variable] or variables.prefers_integers[variable]
    has_integer = np.ceil(firsts) <= lasts
    start = np.full(len(firsts), np.nan_to_num(reachable.start[0, variable]))
    values = short_numbers(start, firsts, lasts, has_integer & is_integer)
    result: list[float] = values[has_integer | ~variables.is_integer[way, variable]].tolist()
    return result


VERIFIERS.register(ValueEnumeration("enumeration of values", Stage.WIDE_SEARCH, 1 << 10))
VERIFIERS.register(ValueEnumeration("long enumeration of values", Stage.SOLVER, MAX_ENUMERATED))
