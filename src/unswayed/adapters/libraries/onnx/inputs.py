"""Giving encoded samples to the inputs of an ONNX graph.

A graph has one input with a column for each feature, or several inputs that share the features out
in order. Each has its own type: floats, integers or strings.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_matrix

from unswayed.adapters.cells import has_large_integers, holds_objects, look_up
from unswayed.adapters.libraries.onnx.runtime import Feed
from unswayed.errors import UnswayedError
from unswayed.threats.domains import Domain, plain_number
from unswayed.util.arrays import BoolArray, FloatArray
from unswayed.util.text import quote


class GraphInput(NamedTuple):
    """One input of a graph, and the features that it takes."""

    name: str
    dtype: np.dtype[Any]
    """Strings are objects."""
    start: int
    """The column of its first feature."""
    width: int | None
    """The number of its features, or None if a graph's only input does not say."""
    is_vector: bool
    """Whether its shape is (rows,) and not (rows, features)."""
    is_read: bool
    """Whether any node reads it."""

    def columns(self, n_features: int) -> range:
        return range(self.start, self.start + (self.width or n_features))

    @property
    def holds_integers(self) -> bool:
        return self.dtype.kind in "biu"


@dataclass(frozen=True, eq=False)
class Feeder:
    """Converts the cells of encoded samples to a graph's inputs."""

    inputs: Sequence[GraphInput]
    domains: Mapping[int, Domain] = field(default_factory=dict)
    """The domain of each column that is not a plain 0/1 feature."""
    missing_strings: Mapping[int, str] = field(default_factory=dict)
    """What stands for a missing value in each column of strings. The default is the empty one."""
    passes_codes: bool = False
    """Whether the graph takes the codes of categories, as an exported one does."""

    def feed(self, cells: FloatArray) -> Feed:
        """Return the graph's inputs for dense samples.

        An input of integers gets each number rounded down and into its range, so that scores are
        defined everywhere. No verdict may rest on that: see `can_take`.
        """
        feed = {}
        for graph_input in self.inputs:
            columns = graph_input.columns(cells.shape[1])
            if not graph_input.is_read:
                values = np.zeros((len(cells), len(columns)), graph_input.dtype)
            elif graph_input.dtype == object:
                values = np.column_stack([self._strings(cells, column) for column in columns])
            else:
                values = self._numbers(cells, columns, graph_input.dtype)
            feed[graph_input.name] = values[:, 0] if graph_input.is_vector else values
        return feed

    def can_take(self, X: csr_matrix) -> BoolArray:
        """Mark the samples whose values all fit the graph's inputs of integers."""
        fits = np.ones(X.shape[0], bool)
        for _, numbers, dtype in self._integer_columns(X):
            fits &= _cast(numbers, dtype) == numbers
        return fits

    def check(self, X: csr_matrix, features: Sequence[str]) -> None:
        """Raise UnswayedError if a sample has a value that its input cannot hold."""
        for graph_input in self.inputs:
            if graph_input.is_read and graph_input.dtype != object:
                for column in self._categorical(graph_input.columns(X.shape[1])):
                    if holds_objects(self.domains[column]):
                        raise UnswayedError(
                            f"The graph takes numbers for {quote(features[column])}, but the data "
                            "holds text there. Give the codes that the model was fitted on."
                        )
        for column, numbers, dtype in self._integer_columns(X):
            for row in np.flatnonzero(_cast(numbers, dtype) != numbers):
                value = "a missing value" if np.isnan(numbers[row]) else f"{numbers[row]:g}"
                raise UnswayedError(
                    f"The graph takes {quote(features[column])} as {dtype}, but sample {row + 1} "
                    f"has {value} there. Give the values that the graph gets in production, or "
                    "convert the model with an input of floats."
                )

    def _integer_columns(self, X: csr_matrix) -> Iterator[tuple[int, FloatArray, np.dtype[Any]]]:
        """Yield each column of an input of integers that is not 0/1, its numbers and its type."""
        for graph_input in self.inputs:
            if graph_input.is_read and graph_input.holds_integers:
                columns = graph_input.columns(X.shape[1])
                listed = [column for column in self.domains if column in columns]
                for column, cells in zip(listed, X[:, listed].toarray().T, strict=True):
                    yield column, self._decoded(cells, column), graph_input.dtype

    def _categorical(self, columns: range) -> list[int]:
        """Return those of the columns whose codes must be replaced with their categories."""
        domains = {} if self.passes_codes else self.domains
        return [j for j, domain in domains.items() if domain.categories and j in columns]

    def _decoded(self, cells: FloatArray, column: int) -> FloatArray:
        categories = () if self.passes_codes else self.domains[column].categories
        return look_up(cells, (0, *categories)).astype(np.float64) if categories else cells

    def _numbers(self, cells: FloatArray, columns: range, dtype: np.dtype[Any]) -> NDArray[Any]:
        numbers = cells[:, columns.start : columns.stop]
        if categorical := self._categorical(columns):
            numbers = numbers.astype(np.float64)
            for column in categorical:
                numbers[:, column - columns.start] = self._decoded(cells[:, column], column)
        values = _cast(numbers, dtype)
        for column in categorical if dtype.kind in "iu" else ():
            categories = self.domains[column].categories
            if has_large_integers(categories):  # They were rounded on their way through floats.
                position = column - columns.start
                fits = values[:, position] == numbers[:, position]
                values[fits, position] = look_up(cells[fits, column], (0, *categories))
        return values

    def _strings(self, cells: FloatArray, column: int) -> NDArray[np.object_]:
        domain = self.domains.get(column)
        missing = self.missing_strings.get(column, "")
        distinct, positions = np.unique(cells[:, column], return_inverse=True)
        values = map(domain.value_of if domain else plain_number, distinct.tolist())
        strings = [missing if value is None else str(value) for value in values]
        return np.array(strings, object)[positions]


def _cast(numbers: FloatArray, dtype: np.dtype[Any]) -> NDArray[Any]:
    """Convert numbers to an input's type, by a function that never decreases."""
    if dtype.kind in "biu":
        low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        # The largest 64-bit integer rounds to a float beyond itself, so stay below that.
        highest = np.nextafter(float(high + 1), 0)
        numbers = np.floor(np.nan_to_num(numbers.astype(np.float64)).clip(low, highest))
    with np.errstate(over="ignore"):
        return numbers.astype(dtype)
