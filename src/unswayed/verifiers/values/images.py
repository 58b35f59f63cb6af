"""The outputs of a preprocessor that the points of a `ValueSet` can have.

A sum with one term for each output has its minimum where each variable's own terms do. That is the
whole verification of an additive model, and the last step of CROWN for a network.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_matrix

from unswayed.perturbations.values import FREE, KEPT, N_WAYS, ValueSet
from unswayed.problems.members import CONSTANT, UNKNOWN, MemberView
from unswayed.threats.ranges import LARGEST_NUMBER
from unswayed.util.arrays import BoolArray, FloatArray, IndexArray

LeastTerms = Callable[[FloatArray, FloatArray], tuple[FloatArray, FloatArray]]
"""Takes the two ends of each output's interval, and returns its least term there, and where that is
as a share of the way from the first end to the second. The last axis runs over the outputs."""


class SumMinimum(NamedTuple):
    """The least sum for each sample, and how to get it."""

    totals: FloatArray
    points: FloatArray
    gains: FloatArray
    """How far each variable's move lowers the sum."""


@dataclass(frozen=True, eq=False)
class Images:
    """A batch of perturbation sets, as one member's predictor sees them."""

    view: MemberView
    reachable: ValueSet

    @cached_property
    def own(self) -> FloatArray:
        """The outputs of the unperturbed samples."""
        return self.view.member.preprocessor.transform(self.reachable.samples)

    @cached_property
    def ends(self) -> dict[int, tuple[FloatArray, FloatArray]]:
        """For each way that some number can move, the outputs at both ends of its intervals."""
        reachable = self.reachable
        ends = {}
        for way in range(FREE, N_WAYS):
            moves = reachable.is_open[:, way] & (reachable.variables.n_values == 0)
            if moves.any():
                low, high = (
                    np.where(moves, end[:, way], np.nan) for end in (reachable.low, reachable.high)
                )
                ends[way] = (
                    self.view.outputs(reachable.samples, low),
                    self.view.outputs(reachable.samples, high),
                )
        return ends

    @cached_property
    def discrete(self) -> FloatArray:
        """The outputs for each of the values 0, 1, 2... of the discrete variables."""
        return self.view.discrete_outputs(self.reachable.samples[:1])

    def takes_value(self, way: int, value: int) -> BoolArray:
        """Mark the discrete variables that a way can give this value."""
        reachable = self.reachable
        is_inside = (reachable.low[:, way] <= value) & (value <= reachable.high[:, way])
        return is_inside & reachable.is_open[:, way] & (reachable.variables.n_values > value)

    def minimize_sum(self, least_terms: LeastTerms) -> SumMinimum:
        """Minimise a sum of terms. A set for one sample may be given many rows of terms."""
        reachable = self.reachable
        own_terms, _ = least_terms(self.own, self.own)
        shape = len(own_terms), N_WAYS, len(reachable.variables)
        costs = np.full(shape, np.inf)
        values = np.broadcast_to(reachable.low, shape).copy()
        costs[:, KEPT] = self._by_variable(own_terms)
        is_numeric = reachable.variables.n_values == 0
        for way, (at_low, at_high) in self.ends.items():
            terms, shares = least_terms(at_low, at_high)
            costs[:, way] = np.where(is_numeric, self._by_variable(terms), np.inf)
            share = self._by_variable(shares) / np.maximum(self._gather.getnnz(axis=0), 1)
            with np.errstate(invalid="ignore", over="ignore"):
                values[:, way] = (1 - share) * reachable.low[:, way] + share * reachable.high[
                    :, way
                ]
        for value, outputs in enumerate(self.discrete[:, None] if not is_numeric.all() else ()):
            value_costs = np.nan_to_num(
                self._by_variable(least_terms(outputs, outputs)[0]), nan=-np.inf
            )
            for way in range(FREE, N_WAYS):
                is_better = self.takes_value(way, value) & (value_costs < costs[:, way])
                costs[:, way] = np.where(is_better, value_costs, costs[:, way])
                values[:, way][is_better] = value

        totals, ways = reachable.cheapest_ways(costs)
        kinds = self.view.output_variables
        others = own_terms[:, kinds == CONSTANT].sum(axis=1)
        with np.errstate(invalid="ignore", over="ignore"):
            if UNKNOWN in kinds:
                widest = np.full((1, len(kinds)), LARGEST_NUMBER)
                others = others + least_terms(-widest, widest)[0][:, kinds == UNKNOWN].sum(axis=1)
            totals = np.where(totals == np.inf, np.inf, np.fmax(totals + others, -np.inf))
            gains = costs[:, KEPT] - _pick(costs, ways)
        return SumMinimum(totals, _pick(values, ways), gains)

    def min_linear(self, weights: FloatArray) -> FloatArray:
        """Return the least `weights · outputs` for each row of weights, over one sample's set."""
        return self.minimize_sum(linear_terms(weights)).totals

    def _by_variable(self, terms: FloatArray) -> FloatArray:
        """Add up the terms of the outputs that follow each variable."""
        sums: FloatArray = terms @ self._gather
        return sums

    @cached_property
    def _gather(self) -> csr_matrix:
        kinds = self.view.output_variables
        outputs = np.flatnonzero(kinds >= 0)
        shape = len(kinds), len(self.reachable.variables)
        return csr_matrix((np.ones(len(outputs)), (outputs, kinds[outputs])), shape=shape)


def linear_terms(weights: FloatArray) -> LeastTerms:
    """Return the `LeastTerms` of a weighted sum of the outputs."""

    def least_terms(first: FloatArray, second: FloatArray) -> tuple[FloatArray, FloatArray]:
        with np.errstate(over="ignore", invalid="ignore"):
            at_first, at_second = weights * first, weights * second
        return np.minimum(at_first, at_second), (at_second < at_first).astype(np.float64)

    return least_terms


def _pick(by_way: FloatArray, ways: IndexArray) -> FloatArray:
    return np.take_along_axis(by_way, ways[:, None], axis=1)[:, 0]
