"""The perturbation set of a threat on numbers, categories and 0/1 features together.

Whatever an attacker can move is a *variable*, whose values are numbers: a numeric feature, the code
of a category, or the 0/1 features of one swap group, read as the bits of an integer. A *point* has
a value for each variable. Each variable of a sample has four intervals, one for each way to get a
value: keep it, move it for free, or move it with one unit of the budget for additions or removals.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_matrix, vstack

from unswayed.util.arrays import BoolArray, FloatArray, IndexArray, top_k_mask

KEPT, FREE, ADDED, REMOVED = range(4)
"""The four ways, as indices into the second axis of a `ValueSet`'s arrays."""
N_WAYS = 4
_MAX_CELLS_PER_BATCH = 1 << 22


@dataclass(frozen=True, eq=False)
class Variables:
    """The variables of one model under one threat, which all samples share."""

    columns: IndexArray
    """The model's columns that can move, sorted by their variable."""
    variable_of: IndexArray
    """The variable of each of `columns`."""
    bit_of: IndexArray
    """For each of `columns`, its bit in the value of a swap group, or -1 if it is in none."""
    n_values: IndexArray
    """For each variable, the number of its values 0, 1, 2 and so on, or 0 if it is numeric."""
    first_values: IndexArray
    """The lowest of those values that each variable can be moved to."""
    is_category: BoolArray
    """Marks the variables that are categories. Their values cannot include every unseen one."""
    is_integer: BoolArray
    """Of shape (N_WAYS, n_variables). Marks the intervals that hold only whole numbers."""
    prefers_integers: BoolArray
    """Marks the variables that have only whole numbers in the data, so that a witness should
    too."""

    def __len__(self) -> int:
        return len(self.n_values)

    def read(self, cells: FloatArray) -> FloatArray:
        """Return the point of each row of a dense matrix that has only `columns`."""
        if not len(self):
            return cells
        firsts = np.searchsorted(self.variable_of, np.arange(len(self)))
        return np.add.reduceat(cells * 2.0 ** np.maximum(self.bit_of, 0), firsts, axis=1)

    def write(self, samples: csr_matrix, points: FloatArray) -> csr_matrix:
        """Return the encoded samples with each one's variables set to its point."""
        size = max(1, _MAX_CELLS_PER_BATCH // max(1, samples.shape[1]))
        in_group = self.bit_of >= 0
        batches = []
        for start in range(0, len(points), size):
            values = points[start : start + size, self.variable_of]
            values[:, in_group] = values[:, in_group].astype(np.intp) >> self.bit_of[in_group] & 1
            cells = samples[start : start + size].toarray().astype(np.float64, copy=False)
            cells[:, self.columns] = values
            batches.append(csr_matrix(cells))
        return batches[0] if len(batches) == 1 else vstack([samples[:0], *batches], format="csr")


@dataclass(frozen=True, eq=False)
class ValueSet:
    """The points that an attacker can reach from each sample of a batch."""

    variables: Variables
    samples: csr_matrix
    """The encoded samples, which supply the columns that do not move."""
    start: FloatArray
    """Of shape (n_samples, n_variables). The samples' own points, with NaN for a missing value."""
    low: FloatArray
    high: FloatArray
    """Of shape (n_samples, N_WAYS, n_variables). The interval for `KEPT` is just `start`."""
    is_open: BoolArray
    """Of the same shape. Marks the intervals that may be used, none of which is empty."""
    budgets: tuple[float, float]
    """How many variables may use the way `ADDED`, and how many `REMOVED`."""

    def __len__(self) -> int:
        return len(self.start)

    def __getitem__(self, rows: IndexArray | BoolArray) -> "ValueSet":
        return replace(
            self,
            samples=self.samples[rows],
            start=self.start[rows],
            low=self.low[rows],
            high=self.high[rows],
            is_open=self.is_open[rows],
        )

    def inputs(self, points: FloatArray, rows: IndexArray | None = None) -> csr_matrix:
        """Return the model's input for each point. `rows` says whose each point is."""
        return self.variables.write(self.samples if rows is None else self.samples[rows], points)

    def is_changed(self, points: FloatArray) -> BoolArray:
        """Mark the entries in which each sample's point differs from its own."""
        is_changed: BoolArray = (points != self.start) & ~(np.isnan(points) & np.isnan(self.start))
        return is_changed

    def ways_to(self, points: FloatArray) -> BoolArray:
        """Mark the intervals that hold each entry of each sample's point."""
        values = points[:, None]
        is_inside = (self.low <= values) & (values <= self.high)
        is_inside &= ~self.variables.is_integer | (values == np.floor(values))
        is_inside[:, KEPT] = ~self.is_changed(points)
        return is_inside & self.is_open

    def contains(self, candidates: FloatArray) -> BoolArray:
        """Return, for each sample, whether the attacker can reach its point."""
        ways = self.ways_to(candidates)
        is_paid = ~(ways[:, KEPT] | ways[:, FREE])
        add_budget, remove_budget = self.budgets
        is_inside: BoolArray = (
            np.all(ways.any(axis=1), axis=1)
            & ((is_paid & ~ways[:, REMOVED]).sum(axis=1) <= add_budget)
            & ((is_paid & ~ways[:, ADDED]).sum(axis=1) <= remove_budget)
            & (is_paid.sum(axis=1) <= add_budget + remove_budget)
        )
        return is_inside

    def box(self) -> tuple[FloatArray, FloatArray]:
        """Return the least and the greatest number that each variable can be, or NaN if none."""
        return self._box

    def min_linear(self, weights: FloatArray) -> FloatArray:
        """Return the exact minimum of `weights · point` over each sample's points."""
        ends = np.array([self.low, self.high]) * weights[:, None]
        minimum, _ = self.cheapest_ways(ends.min(axis=0))
        return minimum

    def cheapest_ways(self, costs: FloatArray) -> tuple[FloatArray, IndexArray]:
        """Choose one way for each variable, within the budgets, so that the total cost is least.

        `costs` is shaped like `low`, and a set for one sample takes many rows of them. Returns the
        totals, which are infinite for a set without points, and the chosen ways.
        """
        costs = np.where(self.is_open, np.nan_to_num(costs, nan=-np.inf, neginf=-np.inf), np.inf)
        ways = np.where(costs[:, FREE] < costs[:, KEPT], FREE, KEPT)
        unpaid = np.minimum(costs[:, KEPT], costs[:, FREE])
        must_pay = unpaid == np.inf
        chosen = []
        with np.errstate(invalid="ignore", over="ignore"):
            for way, budget in zip((ADDED, REMOVED), self.budgets, strict=True):
                # A variable that cannot do without a budget comes before any gain.
                gains = np.where(must_pay, np.inf, np.nan_to_num(unpaid - costs[:, way]))
                chosen.append(top_k_mask(costs[:, way] < unpaid, gains, budget))
                ways[chosen[-1]] = way
            # If both budgets want one variable, the best choice for each alone is not possible.
            has_choice = must_pay & self.is_open[:, ADDED] & self.is_open[:, REMOVED]
            for row in np.flatnonzero((np.logical_and(*chosen) | has_choice).any(axis=1)):
                ways[row] = _share_budgets(costs[row], self.budgets)
            picked = np.take_along_axis(costs, ways[:, None], axis=1)[:, 0]
            totals = np.nan_to_num(picked.sum(axis=1), nan=-np.inf, neginf=-np.inf)
        return np.where(np.isposinf(picked).any(axis=1), np.inf, totals), ways

    def split(self, variables: IndexArray, cuts: FloatArray) -> "ValueSet":
        """Split each sample's set in two: where one variable is at most a cut, and where it is not.

        The result has all the first halves, and then the second. A missing value is in the second.
        """
        rows = np.arange(len(self))
        halves = self[np.tile(rows, 2)]
        is_integer = self.variables.is_integer[:, variables].T
        cuts = cuts[:, None]
        below = np.where(is_integer, np.floor(cuts), cuts)
        above = np.maximum(np.nextafter(cuts, np.inf), np.where(is_integer, below + 1, -np.inf))
        first = rows, slice(None), variables
        second = rows + len(self), slice(None), variables
        halves.high[first] = np.minimum(halves.high[first], below)
        halves.low[second] = np.maximum(halves.low[second], above)
        halves.is_open[first] &= halves.low[first] <= halves.high[first]
        halves.is_open[second] &= ~(halves.low[second] > halves.high[second])
        return halves

    @cached_property
    def _box(self) -> tuple[FloatArray, FloatArray]:
        low = np.fmin.reduce(np.where(self.is_open, self.low, np.nan), axis=1)
        high = np.fmax.reduce(np.where(self.is_open, self.high, np.nan), axis=1)
        return low, high


def _share_budgets(costs: FloatArray, budgets: tuple[float, float]) -> IndexArray:
    """Do the work of `cheapest_ways` for one sample, by dynamic programming over both budgets."""
    ways: IndexArray = np.where(costs[FREE] < costs[KEPT], FREE, KEPT)
    unpaid = np.minimum(costs[KEPT], costs[FREE])
    candidates = np.flatnonzero((costs[[ADDED, REMOVED]] < unpaid).any(axis=0))
    n_added, n_removed = (int(min(budget, len(candidates))) for budget in budgets)
    # The entry (a, r) is the least cost so far with at most a additions and r removals.
    least = np.zeros((n_added + 1, n_removed + 1))
    choices: list[NDArray[np.int8]] = []
    for variable in candidates:
        options = np.full((3, *least.shape), np.inf)
        options[0] = least + unpaid[variable]
        options[1, 1:] = least[:-1] + costs[ADDED, variable]
        options[2, :, 1:] = least[:, :-1] + costs[REMOVED, variable]
        options[np.isnan(options)] = np.inf  # An impossible way stays impossible.
        choices.append(options.argmin(axis=0).astype(np.int8))
        least = options.min(axis=0)
    for variable, choice in zip(candidates[::-1], choices[::-1], strict=True):
        if choice[n_added, n_removed] == 1:
            ways[variable] = ADDED
            n_added -= 1
        elif choice[n_added, n_removed] == 2:
            ways[variable] = REMOVED
            n_removed -= 1
    return ways
