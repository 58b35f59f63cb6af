"""Compile a threat into `ValueSet`s over the columns of one model."""

from collections.abc import Container
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csr_matrix

from unswayed.models.encoder import FeatureEncoder
from unswayed.perturbations.discrete import DiscreteSet, FeatureGroups
from unswayed.perturbations.values import ADDED, FREE, KEPT, N_WAYS, REMOVED, ValueSet, Variables
from unswayed.threats import Threat
from unswayed.threats.budgets import budgets_of
from unswayed.threats.counts import is_movable_count
from unswayed.threats.ranges import LARGEST_NUMBER, numeric_ranges
from unswayed.util.arrays import BoolArray, FloatArray, IndexArray

# A group has a value for each subset of its features. In a larger one, each feature is a variable
# of its own, which changes for free if it can change at all.
_MAX_GROUP_SIZE = 6


@dataclass(frozen=True, eq=False)
class ValueSetCompiler:
    """Builds the sets of any samples, for one model and one threat without rewrites.

    The variables are the numbers, then the categories, and then the swap groups.
    """

    encoder: FeatureEncoder
    threat: Threat
    groups: FeatureGroups
    """The swap groups of the model's columns. Those of numbers and categories are ignored."""
    is_movable_bit: BoolArray
    """Marks the 0/1 columns that some sample may be able to flip."""
    is_used: BoolArray
    """Marks the columns that the model may depend on. No other becomes a variable."""
    has_fractions: BoolArray
    """Marks the columns in which the data has a number that is not whole."""

    @cached_property
    def variables(self) -> Variables:
        n_numbers, n_categories = len(self._numbers), len(self._categories)
        n_scalars = n_numbers + n_categories
        bits, group_of = self._bits
        sizes = np.bincount(group_of)
        domains = [
            self.encoder.domains[name] for name in self._names(self._numbers + self._categories)
        ]
        counts = {"numeric": 0, "binary": 2}
        n_scalar_values = [
            counts.get(domain.kind, len(domain.categories) + 1) for domain in domains
        ]
        n_values = np.concatenate([n_scalar_values, 2**sizes]).astype(np.intp)
        is_integer = np.tile(n_values > 0, (N_WAYS, 1))
        ranges = numeric_ranges(self.threat, self._names(self._numbers), np.empty((0, n_numbers)))
        is_integer[FREE, :n_numbers] |= ranges.is_integer
        is_integer[:, :n_numbers] |= self._takes_integers
        positions = np.arange(len(n_values))
        prefers_integers = np.ones(len(n_values), bool)
        prefers_integers[:n_numbers] = ~self.has_fractions[self._numbers]
        return Variables(
            columns=np.concatenate([self._numbers, self._categories, bits]).astype(np.intp),
            variable_of=np.concatenate([np.arange(n_scalars), n_scalars + group_of]),
            bit_of=np.concatenate(
                [np.full(n_scalars, -1), np.arange(len(bits)) - (sizes.cumsum() - sizes)[group_of]]
            ),
            n_values=n_values,
            first_values=np.pad([int(not d.can_be_zero) for d in domains], (0, len(sizes))),
            is_category=(positions >= n_numbers) & (positions < n_scalars),
            is_integer=is_integer,
            prefers_integers=prefers_integers,
        )

    def sets(
        self, samples: csr_matrix, bit_sets: DiscreteSet, unlimited: Container[str] = ()
    ) -> ValueSet:
        """Return the sets of encoded samples, given what their 0/1 features can reach.

        The numbers that `unlimited` names may also rise to any value for free.
        """
        variables = self.variables
        start = variables.read(samples[:, variables.columns].toarray().astype(np.float64))
        shape = len(start), N_WAYS, len(variables)
        low, high = np.full(shape, np.inf), np.full(shape, -np.inf)

        numbers = slice(len(self._numbers))
        ranges = numeric_ranges(self.threat, self._names(self._numbers), start[:, numbers])
        is_bit = variables.n_values[numbers] > 0
        for way, moved in (
            (FREE, ranges.free),
            (ADDED, ranges.by_addition),
            (REMOVED, ranges.by_removal),
        ):
            low[:, way, numbers] = np.where(is_bit, np.maximum(moved.low, 0), moved.low)
            high[:, way, numbers] = np.where(is_bit, np.minimum(moved.high, 1), moved.high)

        for variable, name in enumerate(self._names(self._numbers) if unlimited else ()):
            if name in unlimited and not is_bit[variable]:
                high[:, FREE, variable] = LARGEST_NUMBER

        whole = np.flatnonzero(self._takes_integers)
        low[:, :, whole], high[:, :, whole] = np.ceil(low[:, :, whole]), np.floor(high[:, :, whole])

        categories = variables.is_category
        low[:, FREE, categories] = variables.first_values[categories]
        high[:, FREE, categories] = variables.n_values[categories] - 1

        groups = slice(len(self._numbers) + len(self._categories), None)
        self._fill_groups(bit_sets, low[:, :, groups], high[:, :, groups])
        is_open = low <= high
        is_open[:, KEPT] = True
        low[:, KEPT] = high[:, KEPT] = start
        return ValueSet(variables, samples, start, low, high, is_open, budgets_of(self.threat))

    def _fill_groups(self, bit_sets: DiscreteSet, low: FloatArray, high: FloatArray) -> None:
        """Write the intervals of the groups, whose value is 0 if none of their features is set."""
        bits, group_of = self._bits
        if not len(bits):
            return
        groups = bit_sets.groups
        sizes = np.bincount(group_of)
        group = groups.group[bits[sizes.cumsum() - sizes]]
        is_alone = sizes == groups.sizes[group]
        is_in_pieces = np.bincount(group, minlength=len(groups.sizes))[group] > 1
        has_group = bit_sets.has_group[:, group]
        # Another feature of the group can stand in for these, so clearing them removes nothing.
        needs_removal = bit_sets.needs_removal[:, group] & is_alone
        can_add = ~has_group & groups.addable[group]
        can_remove = needs_removal & groups.removable[group]
        is_free_to_add = is_in_pieces | (groups.add_budget == np.inf)
        sets_for_free = has_group | can_add & is_free_to_add
        clears_for_free = ~needs_removal | can_remove & (groups.remove_budget == np.inf)
        all_set = 2.0**sizes - 1
        low[:, FREE] = np.where(clears_for_free, 0, 1)
        high[:, FREE] = np.where(sets_for_free, all_set, 0)
        low[:, ADDED] = 1
        high[:, ADDED] = np.where(can_add & ~sets_for_free, all_set, 0)
        low[:, REMOVED] = np.where(can_remove & ~clears_for_free, 0, 1)
        high[:, REMOVED] = 0

    @cached_property
    def _numbers(self) -> list[int]:
        """The columns of the movable numbers, and of the movable 0/1 features that have gaps."""
        threat = self.threat
        return [
            column
            for name, column in self._used_value_columns("numeric", "binary")
            if threat.ball
            or threat.changes_of(name)
            or threat.can_add(name)
            or threat.can_remove(name)
            or is_movable_count(threat, name)
        ]

    @cached_property
    def _takes_integers(self) -> BoolArray:
        """Marks those of `_numbers` in which the model cannot be given a fraction."""
        domains = self.encoder.domains
        return np.array([domains[name].integer for name in self._names(self._numbers)], bool)

    @cached_property
    def _categories(self) -> list[int]:
        """The columns of the movable categories."""
        columns = self._used_value_columns("categorical")
        return [column for name, column in columns if self.threat.changes_of(name)]

    @cached_property
    def _bits(self) -> tuple[IndexArray, IndexArray]:
        """The movable 0/1 columns sorted by variable, and their variables counted from 0."""
        is_variable = self.is_movable_bit & self.is_used
        is_variable[[self.encoder.columns[name] for name in self.encoder.domains]] = False
        columns = np.flatnonzero(is_variable)
        columns = columns[self.groups.group[columns].argsort(kind="stable")]
        group = self.groups.group[columns]
        is_too_large = np.bincount(group)[group] > _MAX_GROUP_SIZE
        starts_variable = (np.diff(group, prepend=-1) != 0) | is_too_large
        return columns, starts_variable.cumsum() - 1

    def _used_value_columns(self, *kinds: str) -> list[tuple[str, int]]:
        encoder = self.encoder
        names = (name for name, domain in encoder.domains.items() if domain.kind in kinds)
        return [
            (name, encoder.columns[name]) for name in names if self.is_used[encoder.columns[name]]
        ]

    def _names(self, columns: list[int]) -> list[str]:
        return [self.encoder.features[column] for column in columns]
