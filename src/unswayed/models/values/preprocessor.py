"""The step between a model's input and the numbers that its trees, weights or layers read.

Scalers, imputers and encoders are not converted. The verifiers call the user's own code, on the
user's own form of input, so its rounding is reproduced exactly. An adapter only states which inputs
each output depends on, and in what way.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.sparse import csr_matrix, identity, issparse

from unswayed.threats.ranges import LARGEST_NUMBER
from unswayed.util.arrays import BoolArray, FloatArray, IndexArray

NO_SOURCE = -1


@dataclass(frozen=True, eq=False)
class Preprocessor:
    """A function from samples to numbers, with what is known about each of its outputs.

    An output may be computed in any way. If the attacker can move none of its sources, it is a
    constant of each sample. If it has a single source that moves, a verifier can follow it when
    that source is 0 or 1, or is a number and `is_monotone`, or is a category and `is_lookup`. In
    every other case the verifiers assume that the attacker controls the output.
    """

    function: Callable[[csr_matrix], Any]
    """Takes encoded samples, and returns a dense or sparse matrix in which NaN means missing. It
    works row by row, and must not raise an error for a huge number or for one that overflows."""
    sources: csr_matrix
    """Of shape (n_outputs, n_inputs). It marks every input that an output may depend on."""
    is_monotone: BoolArray
    """Whether each output never falls, or never rises, as its one source runs over the numbers."""
    is_lookup: BoolArray
    """Whether the model treats each output alike for all categories that it does not list."""

    @classmethod
    def columnwise(
        cls,
        function: Callable[[csr_matrix], Any],
        n_features: int,
        lookups: IndexArray | list[int] | None = None,
    ) -> "Preprocessor":
        """Describe a function that keeps each column in its place, such as a cast to float32.

        The columns `lookups` hold categories, and the function is monotone in all others.
        """
        is_lookup = np.isin(np.arange(n_features), [] if lookups is None else lookups)
        return cls(function, identity(n_features, bool, "csr"), ~is_lookup, is_lookup)

    def after(self, convert: Callable[[csr_matrix], Any]) -> "Preprocessor":
        """Return the preprocessor that first applies `convert`, which keeps the columns."""
        function = self.function
        return replace(self, function=lambda X: function(convert(X)))

    @property
    def n_outputs(self) -> int:
        return int(self.sources.shape[0])

    def single_sources(self) -> IndexArray:
        """Return the one source of each output, or `NO_SOURCE` if it has none or several."""
        sources = self.sources
        firsts = np.append(sources.indices, NO_SOURCE)[sources.indptr[:-1]]
        return np.where(np.diff(sources.indptr) == 1, firsts, NO_SOURCE)

    def transform(self, X: csr_matrix) -> FloatArray:
        """Return the outputs for encoded samples, as a dense array of finite float64 or NaN."""
        with np.errstate(all="ignore"):
            outputs = self.function(X)
        dense = np.asarray(outputs.toarray() if issparse(outputs) else outputs, np.float64)
        return dense.clip(-LARGEST_NUMBER, LARGEST_NUMBER)
