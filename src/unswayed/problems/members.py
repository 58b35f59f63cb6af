"""A member of a converted model, seen as a function of the variables that an attacker moves.

Each output of the member's preprocessor is a constant of the sample, or follows one variable, or
depends on variables in a way that is not known. Verifiers let the attacker control the last kind.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.sparse import csr_matrix

from unswayed.errors import UnsupportedModelError
from unswayed.models.values.model import Member
from unswayed.models.values.preprocessor import NO_SOURCE
from unswayed.models.values.trees import NO_FEATURE, NumericTrees
from unswayed.perturbations.values import Variables
from unswayed.threats.ranges import LARGEST_NUMBER
from unswayed.util.arrays import BoolArray, FloatArray, IndexArray
from unswayed.util.floats import first_true

CONSTANT = -1
UNKNOWN = -2
_MAX_CELLS_PER_BATCH = 1 << 22
# Each type of 8 or 16 bits holds all or none of the integers between two of these.
_SMALL_INTEGER_LIMITS = -(2**15), -(2**7), 0, 2**7, 2**8, 2**15, 2**16


@dataclass(frozen=True, eq=False)
class MemberView:
    """One member and the variables of one audit.

    An output that follows a variable depends on nothing else. So one call of the preprocessor tries
    a value of every variable at once, and any sample can supply the other columns.
    """

    member: Member
    variables: Variables

    @property
    def is_trees(self) -> bool:
        return isinstance(self.member.predictor, NumericTrees)

    @cached_property
    def output_variables(self) -> IndexArray:
        """The variable that each output follows, or else `CONSTANT` or `UNKNOWN`."""
        preprocessor = self.member.preprocessor
        variables = self.variables
        variable_of_column = np.full(preprocessor.sources.shape[1], CONSTANT)
        variable_of_column[variables.columns] = variables.variable_of
        moves = preprocessor.sources[:, variables.columns].getnnz(axis=1) > 0
        result = np.where(moves & self.member.used_outputs(), UNKNOWN, CONSTANT)
        sources = preprocessor.single_sources()
        outputs = np.flatnonzero((result == UNKNOWN) & (sources != NO_SOURCE))
        variable = variable_of_column[sources[outputs]]
        can_follow = np.select(
            [variables.is_category[variable], variables.n_values[variable] == 0],
            [preprocessor.is_lookup[outputs], preprocessor.is_monotone[outputs]],
            default=True,
        )
        result[outputs[can_follow]] = variable[can_follow]
        return result

    @cached_property
    def unknown_columns(self) -> BoolArray:
        """Marks the model's movable columns on which an `UNKNOWN` output depends."""
        sources = self.member.preprocessor.sources[self.output_variables == UNKNOWN]
        is_movable = np.isin(np.arange(sources.shape[1]), self.variables.columns)
        return np.asarray(is_movable & (sources.getnnz(axis=0) > 0))

    def outputs(self, samples: csr_matrix, points: FloatArray) -> FloatArray:
        """Return the preprocessor's outputs for each point, set into its sample or the only one.

        A variable that no output follows keeps the sample's value, since unknown code may refuse
        another. So does an entry that is NaN.
        """
        variables = self.variables
        if samples.shape[0] != len(points):
            samples = samples[np.zeros(len(points), np.intp)]
        own = variables.read(samples[:, variables.columns].toarray())
        is_followed = np.isin(np.arange(len(variables)), self.output_variables)
        points = np.where(is_followed & ~np.isnan(points), points, own)
        size = max(1, _MAX_CELLS_PER_BATCH // max(self.member.preprocessor.sources.shape))
        batches = (slice(start, start + size) for start in range(0, len(points), size))
        inputs = (variables.write(samples[batch], points[batch]) for batch in batches)
        try:
            return np.vstack([self.member.preprocessor.transform(batch) for batch in inputs])
        except Exception as error:  # the user's code may raise anything
            cause = str(error).partition("\n")[0].rstrip(".")
            raise UnsupportedModelError(
                f"the model refuses a value that the threat allows ({cause})"
            ) from error

    def discrete_outputs(self, sample: csr_matrix) -> FloatArray:
        """Return a row of outputs for each of the values 0, 1, 2... of the discrete variables."""
        if "_discrete_outputs" not in vars(self):
            variables = self.variables
            values = np.arange(max(1, variables.n_values.max(initial=0)))[:, None]
            is_valid = (values >= variables.first_values) & (values < variables.n_values)
            vars(self)["_discrete_outputs"] = self.outputs(
                sample, np.where(is_valid, values, np.nan)
            )
        outputs: FloatArray = vars(self)["_discrete_outputs"]
        return outputs

    def trees_on_variables(self, sample: csr_matrix) -> NumericTrees:
        """Return the member's trees with each split on a followed output moved to its variable.

        Such a split keeps its feature, and gets boundaries in the units of the variable. Its
        direction for a missing value means nothing: use the sample's own output for that.
        """
        if "_trees" not in vars(self):
            trees = self.member.predictor
            assert isinstance(trees, NumericTrees)
            vars(self)["_trees"] = self._move_discrete_splits(
                self._move_numeric_splits(trees, sample), sample
            )
        result: NumericTrees = vars(self)["_trees"]
        return result

    def _move_numeric_splits(self, trees: NumericTrees, sample: csr_matrix) -> NumericTrees:
        """Replace each boundary by the least number at which the output has passed it."""
        is_numeric = np.append(self.variables.n_values == 0, [False, False])[self.output_variables]
        chosen = np.flatnonzero(is_numeric[trees.boundary_features])
        if not len(chosen):
            return trees
        pairs = trees.boundary_features[chosen] + 1j * trees.boundaries[chosen].clip(
            -LARGEST_NUMBER, LARGEST_NUMBER
        )
        _, firsts, positions = np.unique(pairs, return_index=True, return_inverse=True)
        outputs, targets = trees.boundary_features[chosen[firsts]], trees.boundaries[chosen[firsts]]
        extremes = np.where(
            self.variables.n_values == 0, [[-LARGEST_NUMBER], [LARGEST_NUMBER]], np.nan
        )
        at_lowest, at_highest = self.outputs(sample, extremes)
        if np.isnan([at_lowest[outputs], at_highest[outputs]]).any():
            raise UnsupportedModelError(
                "its preprocessing turns a huge number into a missing value"
            )
        is_falling = at_highest < at_lowest

        def has_passed(which: IndexArray, numbers: FloatArray) -> BoolArray:
            images = self._images(sample, outputs[which], numbers)
            return np.asarray((images >= targets[which]) != is_falling[outputs[which]])

        passed_at_lowest = (at_lowest[outputs] >= targets) != is_falling[outputs]
        passed_at_highest = (at_highest[outputs] >= targets) != is_falling[outputs]
        moved = np.where(passed_at_lowest, -np.inf, np.inf)
        pending = np.flatnonzero(~passed_at_lowest & passed_at_highest)
        # Most preprocessors leave numbers as they are, so try the boundary itself first.
        guesses = targets[pending].clip(-LARGEST_NUMBER, LARGEST_NUMBER)
        below = np.nextafter(guesses, -LARGEST_NUMBER)
        is_right = has_passed(pending, guesses) & ~has_passed(pending, below)
        moved[pending[is_right]] = guesses[is_right]
        pending = pending[~is_right]
        highest = np.full(len(pending), LARGEST_NUMBER)
        moved[pending] = first_true(lambda numbers: has_passed(pending, numbers), -highest, highest)
        # A column of integers can be rounded differently once a fraction has made it one of floats.
        # So whole numbers are tried on their own, and a boundary moves to put them on their side.
        variables = self.output_variables[outputs[pending]]
        pending = pending[self.variables.prefers_integers[variables]]
        for offset in -1, 0:
            whole = np.ceil(moved[pending]) + offset
            types = np.searchsorted(_SMALL_INTEGER_LIMITS, whole, side="right")
            for same_type in (types == kind for kind in range(1, len(_SMALL_INTEGER_LIMITS))):
                which, numbers = pending[same_type], whole[same_type]
                moved[which] = np.where(
                    has_passed(which, numbers),
                    np.minimum(moved[which], numbers),
                    np.maximum(moved[which], np.nextafter(numbers, np.inf)),
                )

        boundaries = trees.boundaries.copy()
        boundaries[chosen] = moved[positions]
        # A falling output meets a split's boundaries in reverse, and starts beyond all of them.
        reversed_splits = {}
        for node in trees.splits[(is_numeric & is_falling)[trees.feature[trees.splits]]].tolist():
            own = boundaries[trees.boundary_starts[node] : trees.boundary_starts[node + 1]]
            reversed_splits[node] = [-np.inf] * (len(own) % 2) + own[::-1].tolist()
        return replace(trees, boundaries=boundaries).with_boundaries(reversed_splits)

    def _images(self, sample: csr_matrix, outputs: IndexArray, numbers: FloatArray) -> FloatArray:
        """Return each of the given outputs where its variable is the corresponding number."""
        if not len(outputs):
            return numbers
        variables = self.output_variables[outputs]
        order = variables.argsort(kind="stable")
        rows = np.empty(len(order), np.intp)
        rows[order] = np.arange(len(order)) - np.searchsorted(variables[order], variables[order])
        points = np.full((rows.max() + 1, len(self.variables)), np.nan)
        points[rows, variables] = numbers
        images: FloatArray = self.outputs(sample, points)[rows, outputs]
        return images

    def _move_discrete_splits(self, trees: NumericTrees, sample: csr_matrix) -> NumericTrees:
        """Give each split a boundary at every value whose direction differs from the last one's."""
        n_values = np.append(self.variables.n_values, [0, 0])[self.output_variables]
        counts = np.where(trees.feature == NO_FEATURE, 0, n_values[trees.feature])
        if not counts.any():
            return trees
        nodes = np.repeat(np.arange(len(counts)), counts)
        values = np.arange(len(nodes)) - np.repeat(counts.cumsum() - counts, counts)
        goes_left = trees.goes_left(
            nodes, self.discrete_outputs(sample)[values, trees.feature[nodes]]
        )
        turns = goes_left != np.where(values == 0, True, np.roll(goes_left, 1))
        return trees.with_flat_boundaries(
            counts > 0, nodes[turns], values[turns].astype(np.float64)
        )
