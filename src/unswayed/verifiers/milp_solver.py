"""Building a mixed-integer linear program over one sample's reachable inputs, and solving it.

The solver is HiGHS. It works in floating point, so this module scales the program, turns off the
features of HiGHS that have given wrong answers, and lowers every bound by a safety allowance.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import coo_matrix, csr_matrix, identity

from unswayed.perturbations.discrete import DiscreteSet
from unswayed.util.arrays import BoolArray, FloatArray, IndexArray

# HiGHS is asked for a tolerance of 1e-7. Its bound is lowered by this, relative to the score's
# largest coefficient.
SOLVER_ERROR = 1e-4
# HiGHS ignores tiny coefficients, so we remove them first and loosen their constraints to match.
_MIN_COEFFICIENT = 1e-7
# Every variable that can have a tiny coefficient lies between 0 and this.
_MAX_VARIABLE = 2
# Two of HiGHS's codes, for the arguments of `passModel`.
_COLUMN_WISE, _MINIMIZE = 1, 1
_OPTIONS: dict[str, Any] = {
    "output_flag": False,
    # Presolve has removed the true optimum of some programs, so no proof may rest on it. The
    # second option keeps it off for the linear relaxations too.
    "presolve": "off",
    "mip_root_presolve_only": True,
    "mip_feasibility_tolerance": 1e-7,
    "mip_rel_gap": 0.0,
    # A second thread mostly spins, on a core that another worker needs.
    "threads": 1,
    # The attacks have already looked for good solutions.
    "mip_heuristic_effort": 0.0,
    "mip_heuristic_run_feasibility_jump": False,
    "mip_heuristic_run_rins": False,
    "mip_heuristic_run_rens": False,
    "mip_heuristic_run_root_reduced_cost": False,
}

Term = tuple[Any, IndexArray]
"""A matrix, dense or sparse, and the variables that its columns multiply."""


class LinearExpression(NamedTuple):
    """The sum of `weights` times `variables`, plus `offset`."""

    variables: IndexArray
    weights: FloatArray
    offset: float


class MilpResult(NamedTuple):
    """What one run of the solver has shown."""

    lower_bound: float = -np.inf
    best_input: BoolArray | None = None
    """The 0/1 features with the lowest score that was found, if the bound is not high enough."""
    timed_out: bool = False
    solution: FloatArray | None = None
    """The values of all the program's variables there."""


class Milp:
    """A program whose feasible points are the inputs that one sample can reach.

    Without a set of 0/1 features, it starts empty, and the caller encodes the inputs.

    Attributes
    ----------
    features : array of shape (n_features,)
        The binary variable of each feature. These are the first variables of the program.
    """

    def __init__(self, reachable: DiscreteSet | None = None) -> None:
        self._variable_blocks: list[FloatArray] = []
        self._constraint_blocks: list[FloatArray] = []
        self._coefficients: list[tuple[FloatArray, IndexArray, IndexArray]] = []
        self._n_variables = 0
        self._n_constraints = 0
        self.features = np.empty(0, np.intp)
        if reachable is None:
            return
        [always_set], [can_be_set] = reachable.box()
        self.features = self.add_variables(
            len(always_set), low=always_set, high=can_be_set, is_integer=True
        )
        self._add_budget_constraints(reachable)

    def add_variables(
        self, count: int, low: ArrayLike = 0, high: ArrayLike = 1, is_integer: bool = False
    ) -> IndexArray:
        """Add variables within the given bounds, and return their numbers."""
        self._variable_blocks.append(_stack(count, low, high, is_integer))
        self._n_variables += count
        return np.arange(self._n_variables - count, self._n_variables)

    def add_constraints(
        self, *terms: Term, low: ArrayLike = -np.inf, high: ArrayLike = np.inf
    ) -> None:
        """Require `low <= sum of the terms <= high`, with one constraint for each row."""
        for matrix, variables in terms:
            cells = coo_matrix(matrix)
            rows = cells.row + self._n_constraints
            self._coefficients.append((cells.data, rows, variables[cells.col]))
        self._constraint_blocks.append(_stack(cells.shape[0], low, high))
        self._n_constraints += cells.shape[0]

    def minimize_maximum(
        self, scores: list[LinearExpression], margin: float, seconds: float
    ) -> MilpResult:
        """Bound the largest of `scores` from below, closely enough to compare it with `margin`."""
        import highspy  # Most audits end without the solver, so it is imported late.

        scale = max(np.abs(score.weights).max(initial=0) for score in scores) or 1.0
        scores = [
            LinearExpression(score.variables, score.weights / scale, score.offset / scale)
            for score in scores
        ]
        objective = scores[0] if len(scores) == 1 else self._maximum(scores)

        # The solver may drop every branch that stays above the cutoff, and may stop at a solution
        # that is clearly benign.
        needed = margin / scale + SOLVER_ERROR
        cutoff = 2 * needed
        limits = {"objective_bound": cutoff, "objective_target": -needed, "time_limit": seconds}
        solver = highspy.Highs()
        for name, value in (_OPTIONS | limits).items():
            solver.setOptionValue(name, value)
        if self._pass_model(solver, objective) == highspy.HighsStatus.kError:
            return MilpResult()
        if solver.run() == highspy.HighsStatus.kError:
            # The caller's own use of HiGHS has already fixed the number of threads.
            solver.setOptionValue("threads", 0)
            solver.run()

        status = solver.getModelStatus()
        bound = -np.inf
        if status == highspy.HighsModelStatus.kInfeasible:  # Nothing lies under the cutoff.
            bound = cutoff
        elif status == highspy.HighsModelStatus.kOptimal:
            info = solver.getInfo()
            bound = min(info.objective_function_value, info.mip_dual_bound, cutoff)
        solution = solver.getSolution()
        values = np.array(solution.col_value) if solution.value_valid and bound <= needed else None
        return MilpResult(
            lower_bound=(bound - SOLVER_ERROR) * scale,
            best_input=None if values is None else values[self.features] > 0.5,
            solution=values,
            timed_out=status == highspy.HighsModelStatus.kTimeLimit,
        )

    def _add_budget_constraints(self, reachable: DiscreteSet) -> None:
        """Count the groups that appear and disappear, and keep the counts within the budgets."""
        groups = reachable.groups
        [has_group] = reachable.has_group
        [needs_removal] = reachable.needs_removal
        members = csr_matrix((np.ones(len(self.features)), (groups.group, self.features)))

        if groups.add_budget < np.inf:
            # A group counts as added as soon as any of its features is set.
            absent = members[~has_group & groups.addable].tocoo()
            added = self.add_variables(absent.shape[0])
            one_per_member = identity(absent.nnz, format="csr")
            self.add_constraints(
                (one_per_member, added[absent.row]), (-one_per_member, absent.col), low=0
            )
            self.add_constraints((np.ones((1, len(added))), added), low=0, high=groups.add_budget)

        # A group keeps at least one feature, or else it counts as removed.
        removed = self.add_variables(needs_removal.sum(), high=groups.removable[needs_removal])
        self.add_constraints(
            (members[needs_removal], self.features), (identity(len(removed)), removed), low=1
        )
        self.add_constraints(
            (np.ones((1, len(removed))), removed), low=0, high=groups.remove_budget
        )

    def _maximum(self, scores: list[LinearExpression]) -> LinearExpression:
        """Add a variable that is at least every score. Its lower bound of -1 is clearly benign."""
        maximum = self.add_variables(1, low=-1, high=np.inf)
        for score in scores:
            self.add_constraints(
                (np.ones((1, 1)), maximum),
                (-score.weights[None], score.variables),
                low=score.offset,
            )
        return LinearExpression(maximum, np.ones(1), offset=0.0)

    def _pass_model(self, solver: Any, objective: LinearExpression) -> Any:
        """Hand the program to HiGHS, and return its status."""
        values, rows, columns = map(np.concatenate, zip(*self._coefficients, strict=True))
        is_tiny = np.abs(values) < _MIN_COEFFICIENT
        dropped = np.bincount(rows[is_tiny], np.abs(values[is_tiny]), self._n_constraints)
        slack = _MAX_VARIABLE * dropped
        matrix = coo_matrix(
            (values[~is_tiny], (rows[~is_tiny], columns[~is_tiny])),
            shape=(self._n_constraints, self._n_variables),
        ).tocsc()
        costs = np.bincount(objective.variables, objective.weights, self._n_variables)
        constraint_low, constraint_high = np.hstack(self._constraint_blocks)
        variable_low, variable_high, is_integer = np.hstack(self._variable_blocks)
        return solver.passModel(
            self._n_variables,
            self._n_constraints,
            matrix.nnz,
            _COLUMN_WISE,
            _MINIMIZE,
            objective.offset,
            costs,
            variable_low,
            variable_high,
            constraint_low - slack,
            constraint_high + slack,
            matrix.indptr,
            matrix.indices,
            matrix.data,
            is_integer.astype(np.int32),
        )


def _stack(count: int, *values: ArrayLike) -> FloatArray:
    """Broadcast each value to `count` entries, and stack them as the rows of one array."""
    return np.array([np.broadcast_to(value, count) for value in values], float)
