"""A mixed-integer program over the rows that one row can reach, solved by HiGHS."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import coo_matrix, csr_matrix, identity

from unswayed.perturbations.discrete import Origin, Space
from unswayed.util.arrays import BoolArray, FloatArray, IndexArray

# HiGHS is asked for 1e-7. A proof must clear this share of the score's largest term.
SOLVER_MARGIN = 1e-4
# HiGHS ignores tiny coefficients, so we remove them first and loosen their constraints to match.
_SMALLEST_COEFFICIENT = 1e-7
_OPTIONS: dict[str, Any] = {
    "output_flag": False,
    # Presolve has removed the true optimum of some programs, so no proof may rest on it. The
    # second option keeps it off for the linear relaxations too.
    "presolve": "off",
    "mip_root_presolve_only": True,
    "mip_feasibility_tolerance": 1e-7,
    "mip_rel_gap": 0.0,
    "threads": 1,  # a second one mostly spins, on a core that another worker needs
    # The search has already had its turn.
    "mip_heuristic_effort": 0.0,
    "mip_heuristic_run_feasibility_jump": False,
    "mip_heuristic_run_rins": False,
    "mip_heuristic_run_rens": False,
    "mip_heuristic_run_root_reduced_cost": False,
}


class Sum(NamedTuple):
    variables: IndexArray
    weights: FloatArray
    offset: float


class Answer(NamedTuple):
    proved: bool
    row: BoolArray | None = None
    """The lowest-scoring row that was met. It is yet to be checked."""
    timed_out: bool = False


class Program:
    """The first variables are the features."""

    def __init__(self, space: Space, origin: Origin) -> None:
        self._columns: list[FloatArray] = []
        self._limits: list[FloatArray] = []
        self._entries: list[tuple[Any, Any, Any]] = []
        self._width = self._height = 0
        [row], [movable] = origin.features, space.movable(origin)
        self.features = self.variables(len(row), row & ~movable, row | movable, whole=True)

        members = csr_matrix((np.ones(len(row)), (space.group, self.features)))
        if space.add_budget < np.inf:
            absent = members[~origin.has_group[0] & space.addable].tocoo()
            gained, each = self.variables(absent.shape[0]), identity(absent.nnz, format="csr")
            self.require(0, np.inf, (each, gained[absent.row]), (-each, absent.col))
            self.require(0, space.add_budget, (np.ones((1, len(gained))), gained))
        [needed] = origin.must_show
        lost = self.variables(needed.sum(), 0, space.removable[needed])
        self.require(1, np.inf, (members[needed], self.features), (identity(len(lost)), lost))
        self.require(0, space.remove_budget, (np.ones((1, len(lost))), lost))

    def variables(
        self, count: int, low: ArrayLike = 0, high: ArrayLike = 1, whole: bool = False
    ) -> IndexArray:
        self._columns.append(_lines(count, low, high, whole))
        self._width += count
        return np.arange(self._width - count, self._width)

    def require(self, low: ArrayLike, high: ArrayLike, *terms: tuple[Any, IndexArray]) -> None:
        """low <= the sum of each term's matrix times its variables <= high."""
        for matrix, variables in terms:
            cells = coo_matrix(matrix)
            self._entries.append((cells.data, cells.row + self._height, variables[cells.col]))
        self._limits.append(_lines(cells.shape[0], low, high))
        self._height += cells.shape[0]

    def solve(self, scores: list[Sum], margin: float, seconds: float) -> Answer:
        """Proved if the greatest of `scores` stays above the margin in every reachable row."""
        import highspy  # most audits end without it

        largest = max(np.abs(score.weights).max(initial=0) for score in scores) or 1.0
        scores = [Sum(s.variables, s.weights / largest, s.offset / largest) for s in scores]
        margin = margin / largest + SOLVER_MARGIN
        objective = scores[0] if len(scores) == 1 else self._greatest(scores)
        solver = highspy.Highs()
        # It may drop whatever cannot get under the bound, and stop at a clear evasion.
        goals = {"objective_bound": 2 * margin, "objective_target": -margin, "time_limit": seconds}
        for name, value in (_OPTIONS | goals).items():
            solver.setOptionValue(name, value)
        if solver.passModel(*self._arrays(objective)) == highspy.HighsStatus.kError:
            return Answer(False)
        if solver.run() == highspy.HighsStatus.kError:
            solver.setOptionValue("threads", 0)  # the caller's own use of HiGHS has fixed them
            solver.run()

        status, info, states = solver.getModelStatus(), solver.getInfo(), highspy.HighsModelStatus
        if status == states.kInfeasible or (
            status == states.kOptimal
            and min(info.objective_function_value, info.mip_dual_bound) > margin
        ):
            return Answer(True)
        solution = solver.getSolution()
        row = np.array(solution.col_value)[self.features] > 0.5 if solution.value_valid else None
        return Answer(False, row, timed_out=status == states.kTimeLimit)

    def _greatest(self, scores: list[Sum]) -> Sum:
        top = self.variables(1, -1, np.inf)
        for variables, weights, offset in scores:
            self.require(offset, np.inf, (np.ones((1, 1)), top), (-weights[None], variables))
        return Sum(top, np.ones(1), 0.0)

    def _arrays(self, objective: Sum) -> tuple[Any, ...]:
        """The arguments of `passModel`: by columns, to be minimised."""
        data, row, column = map(np.concatenate, zip(*self._entries, strict=True))
        is_tiny = np.abs(data) < _SMALLEST_COEFFICIENT
        # Every variable that can have a tiny coefficient lies between 0 and 2.
        slack = 2 * np.bincount(row[is_tiny], np.abs(data[is_tiny]), self._height)
        cells = data[~is_tiny], (row[~is_tiny], column[~is_tiny])
        matrix = coo_matrix(cells, (self._height, self._width)).tocsc()
        least, most = np.hstack(self._limits)
        costs = np.bincount(objective.variables, objective.weights, self._width)
        low, high, whole = np.hstack(self._columns)
        return (
            *(self._width, self._height, matrix.nnz, 1, 1, objective.offset, costs, low, high),
            *(least - slack, most + slack),
            *(matrix.indptr, matrix.indices, matrix.data, whole.astype(np.int32)),
        )


def _lines(count: int, *values: ArrayLike) -> FloatArray:
    return np.array([np.broadcast_to(value, count) for value in values], float)
