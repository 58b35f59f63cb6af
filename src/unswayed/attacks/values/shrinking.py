"""Making candidates small before they are validated, with few changes and short moves."""

from collections.abc import Iterator

import numpy as np

from unswayed.attacks.interface import SearchSupport
from unswayed.perturbations.nearest import nearest_points
from unswayed.perturbations.values import ValueSet
from unswayed.problems.base import Candidates, Deadline
from unswayed.problems.values import ValueProblem
from unswayed.util.arrays import BoolArray, FloatArray, IndexArray

# A model may refuse a larger number, or overflow on it.
_MAX_VALUE = 1e18
# Many changes are tried in this many groups, and not one at a time.
_MAX_GROUPS = 32
_N_BISECTIONS = 3
_POINTS_PER_BISECTION = 15
# The first bisection is over the logarithm of a move, down to this share of it.
_LEAST_SHARE = 1e-21
_MAX_MOVES_SHORTENED = 12
_SHORTENING_PASSES = 2


class ValueShrinker(SearchSupport):
    """Shrinks the candidates of a problem, except those that the search of trees has shrunk."""

    def __init__(self, problem: ValueProblem) -> None:
        self._problem = problem

    def versions_to_validate(
        self, candidates: Candidates, deadline: Deadline
    ) -> Iterator[Candidates]:
        if not self._problem.setting.is_one_tree_ensemble:
            reachable = self._problem.over_approximation(candidates.rows)
            is_changed = reachable.is_changed(candidates.inputs)
            points = np.where(
                is_changed, candidates.inputs.clip(-_MAX_VALUE, _MAX_VALUE), reachable.start
            )
            is_low = self._is_low(reachable, points, np.arange(len(points)))
            if is_low.any():
                reachable, points = reachable[is_low], points[is_low]
                self._undo_changes(reachable, points, deadline)
                # A move that is shortened can leave room to shorten an earlier one.
                for _ in range(_SHORTENING_PASSES):
                    self._shorten_moves(reachable, points, deadline)
                yield Candidates(candidates.rows[is_low], points)
        yield candidates

    def _is_low(self, reachable: ValueSet, points: FloatArray, owners: IndexArray) -> BoolArray:
        return self._problem.estimate(reachable.inputs(points, owners)) < -self._problem.margin

    def _undo_changes(self, reachable: ValueSet, points: FloatArray, deadline: Deadline) -> None:
        """Undo as many of the least useful changes as can be spared, until none can."""
        pending = np.arange(len(points))
        while len(pending) and not deadline.timed_out():
            is_changed = reachable.is_changed(points)[pending]
            counts = np.minimum(is_changed.sum(axis=1), _MAX_GROUPS)
            groups = np.where(is_changed, (is_changed.cumsum(axis=1) - 1) % _MAX_GROUPS, -1)
            places, group = np.nonzero(np.arange(_MAX_GROUPS) < counts[:, None])
            owners = pending[places]
            start, current = reachable.start[owners], points[owners]
            scores = np.full((len(pending), _MAX_GROUPS + 1), np.inf)
            without_one = np.where(groups[places] == group[:, None], start, current)
            scores[places, group] = self._problem.estimate(reachable.inputs(without_one, owners))
            ranks = np.take_along_axis(
                scores.argsort(axis=1, kind="stable").argsort(axis=1), groups, axis=1
            )
            without_first = np.where(ranks[places] <= group[:, None], start, current)
            is_low = self._is_low(reachable, without_first, owners)
            points[owners[is_low]] = without_first[is_low]  # The last one for a sample counts.
            pending = np.unique(owners[is_low])

    def _shorten_moves(self, reachable: ValueSet, points: FloatArray, deadline: Deadline) -> None:
        """Take each number in turn as far back towards its own value as the score allows."""
        is_pending = reachable.is_changed(points) & (reachable.variables.n_values == 0)
        for _ in range(_MAX_MOVES_SHORTENED):
            rows = np.flatnonzero(is_pending.any(axis=1))
            if not len(rows) or deadline.timed_out():
                return
            origins = np.nan_to_num(reachable.start[rows])
            columns = np.where(is_pending[rows], np.abs(points[rows] - origins), -1).argmax(axis=1)
            is_pending[rows, columns] = False
            origin = origins[np.arange(len(rows)), columns]
            far = points[rows, columns] - origin
            near = far * _LEAST_SHARE
            shares = np.linspace(0, 1, _POINTS_PER_BISECTION + 2)
            for step in range(2 * _N_BISECTIONS):
                if step < _N_BISECTIONS:
                    moves = (
                        near[:, None]
                        * np.divide(far, near, where=near != 0, out=np.ones(len(far)))[:, None]
                        ** shares
                    )
                else:
                    moves = near[:, None] + (far - near)[:, None] * shares
                first = self._first_low(
                    reachable, points, rows, columns, origin[:, None] + moves[:, 1:-1]
                )
                near, far = (
                    moves[np.arange(len(rows)), first],
                    moves[np.arange(len(rows)), first + 1],
                )

    def _first_low(
        self,
        reachable: ValueSet,
        points: FloatArray,
        rows: IndexArray,
        columns: IndexArray,
        values: FloatArray,
    ) -> IndexArray:
        """Move one variable of some points to the first of its `values` that keeps the score low.

        Each value is first rounded to one that is allowed and easy to read. Returns the position of
        each chosen value, or the number of values where none will do.
        """
        n_values = values.shape[1]
        owners = rows.repeat(n_values)
        cell = np.arange(len(owners)), columns.repeat(n_values)
        trials = points[owners]
        low, high = np.full(trials.shape, np.nan), np.full(trials.shape, np.nan)
        low[cell] = np.minimum(values.ravel(), trials[cell])
        high[cell] = np.maximum(values.ravel(), trials[cell])
        sets = reachable[owners]
        trials[cell] = nearest_points(sets, low, high)[cell]
        is_low = (sets.contains(trials) & self._is_low(reachable, trials, owners)).reshape(
            -1, n_values
        )
        first: IndexArray = np.where(is_low.any(axis=1), is_low.argmax(axis=1), n_values)
        has_moved = np.flatnonzero(first < n_values)
        points[rows[has_moved]] = trials[has_moved * n_values + first[has_moved]]
        return first
