"""Calling a user's model on our sparse samples, in the form that the user would give it.

A model can score the same sample differently when it is dense or sparse, float32 or float64, an
array or a DataFrame. A proof holds only for the form that was audited.
"""

import sys
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_matrix

from unswayed.adapters.cells import ObjectStyle, as_integers, cast, holds_objects, look_up, to_frame
from unswayed.data.table import UNLABELLED, Table
from unswayed.errors import UnswayedError
from unswayed.threats.domains import Domain
from unswayed.util.arrays import FloatArray, to_dense

# An infinite score is replaced by this, so that differences of scores are defined.
MAX_SCORE = 1e30
_MAX_CELLS_PER_BATCH = 1 << 23


@dataclass(frozen=True, eq=False)
class InputConverter:
    """One form of model input, and the conversion of a CSR matrix of encoded samples to it."""

    kind: Literal["dense", "sparse", "frame", "tensor", "table", "names"]
    """An array, a sparse matrix, a DataFrame, a torch tensor, a Table, or collections of names."""
    names: Sequence[Any] = ()
    """The names of the columns, for the kinds that have names."""
    dtype: Any = np.float32
    """For a DataFrame, this may be a list with the dtype of each column."""
    container: Callable[[Any], Any] = csr_matrix
    """The class of the sparse matrix, or of one sample's collection of names."""
    domains: Mapping[int, Domain] = field(default_factory=dict)
    """The domain of each column that is not a plain 0/1 feature."""
    codes: Mapping[int, Sequence[float]] = field(default_factory=dict)
    """For an array, the numbers that replace the cells 0, 1, 2 and so on in some columns."""
    styles: Mapping[int, ObjectStyle] = field(default_factory=dict)
    """How the user writes numbers and missing values in each column of objects."""

    @property
    def passes_names(self) -> bool:
        """Whether the model is given the names that each sample has, rather than a matrix."""
        return self.kind in ("table", "names")

    @property
    def categorical_columns(self) -> list[int]:
        """The columns of a DataFrame that hold pandas categories."""
        return category_columns(self.dtype) if isinstance(self.dtype, list) else []

    @property
    def frame_categories(self) -> dict[int, list[Any]]:
        """The categories of each of those columns."""
        return {j: self.dtype[j].categories.tolist() for j in self.categorical_columns}

    def with_columns(self, current: Sequence[str], wanted: Sequence[str]) -> "InputConverter":
        """Return a converter whose DataFrames have the `wanted` columns, in that order.

        `current` are our names for the columns that they have. Those keep their labels and dtypes,
        and new columns are float32.
        """
        styles = {current[column]: style for column, style in self.styles.items()}
        new_styles = {j: styles[name] for j, name in enumerate(wanted) if name in styles}
        if self.kind != "frame":
            return replace(self, styles=new_styles)
        labels = dict(zip(current, self.names, strict=True))
        dtypes = dict(zip(current, self.dtype, strict=True))
        return replace(
            self,
            names=[labels.get(name, name) for name in wanted],
            dtype=[dtypes.get(name, np.dtype(np.float32)) for name in wanted],
            styles=new_styles,
        )

    def predict_batched(self, function: Callable[[Any], Any], X: csr_matrix) -> NDArray[Any]:
        """Call `function` on X in batches, and return its outputs with a row for each sample.

        The result has one column or two. Any other shape raises UnswayedError.
        """
        batch_size = max(1, _MAX_CELLS_PER_BATCH // X.shape[1])
        batches = []
        for start in range(0, X.shape[0], batch_size):
            batch = X[start : start + batch_size]
            n_samples = batch.shape[0]
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "X (does not have valid|has) feature names")
                result = function(self.convert(batch))
            outputs = np.asarray(tensor_to_array(result))
            if outputs.shape not in [(n_samples,), (n_samples, 1), (n_samples, 2)]:
                raise UnswayedError(
                    f"The model must give one score or two for each of {n_samples} samples, and "
                    f"gave the shape {outputs.shape}. Only two classes can be audited."
                )
            batches.append(outputs.reshape(n_samples, -1))
        return np.concatenate(batches) if batches else np.empty((0, 1))

    def score_batched(self, function: Callable[[Any], Any], X: csr_matrix) -> FloatArray:
        """Do as `predict_batched`, for a function whose outputs must be numbers."""
        return checked_scores(self.predict_batched(function, X))

    def convert(self, X: csr_matrix) -> Any:
        """Return encoded samples in this form.

        Where a type of integers cannot hold a value, such as a fraction, floats take its place.
        """
        if self.passes_names:
            table = Table(X, np.full(X.shape[0], UNLABELLED), list(self.names), [""] * X.shape[0])
            if self.kind == "table":
                return table
            return [self.container(table.features(row)) for row in range(len(table))]
        if self.kind == "frame":
            is_list = isinstance(self.dtype, list)
            dtypes = self.dtype if is_list else self._plain_frame_dtypes(X.shape[1])
            return to_frame(X.toarray(), self.names, dtypes, self.domains, self.styles)
        if self.kind == "tensor":
            torch = sys.modules["torch"]
            return torch.tensor(self._decoded(X) if self.domains else to_dense(X)).to(self.dtype)
        if self.kind == "sparse":
            X = csr_matrix(self._decoded(X)) if self._lookup_tables() else X
            data = cast(X.data, self.dtype)
            return self.container(csr_matrix((data, X.indices.copy(), X.indptr.copy()), X.shape))
        cells = self._decoded(X)
        if cells.dtype == object:
            return as_integers(cells, np.dtype(self.dtype))
        return cast(cells, self.dtype)

    def _lookup_tables(self) -> dict[int, Sequence[Any]]:
        """Return what the cells 0, 1, 2 and so on stand for, in each column that holds codes."""
        tables: dict[int, Sequence[Any]] = {
            column: (0, *domain.categories)
            for column, domain in self.domains.items()
            if domain.kind == "categorical"
        }
        return tables | dict(self.codes)

    def _decoded(self, X: csr_matrix) -> NDArray[Any]:
        """Return a dense array in which each code is replaced by what it stands for."""
        cells = X.toarray()
        decoded = {j: look_up(cells[:, j], table) for j, table in self._lookup_tables().items()}
        wants_objects = self.kind == "dense" and (self.dtype == np.dtype(object) or self.styles)
        is_of_objects = wants_objects or any(each.dtype == object for each in decoded.values())
        if not (decoded or is_of_objects):
            return np.asarray(cells)
        values: NDArray[Any] = cells.astype(object if is_of_objects else np.float64)
        for column, entries in decoded.items():
            values[:, column] = entries
        for column, style in self.styles.items() if is_of_objects else ():
            values[:, column] = style.restore(values[:, column])
        return values

    def _plain_frame_dtypes(self, n_columns: int) -> list[Any]:
        """Return the one `dtype` for each column of numbers, and `object` for the others."""
        objects = {column for column, domain in self.domains.items() if holds_objects(domain)}
        return [np.dtype(object if j in objects else self.dtype) for j in range(n_columns)]


def category_columns(dtypes: Iterable[Any]) -> list[int]:
    """Return the positions of the dtypes that are pandas categories."""
    return [column for column, dtype in enumerate(dtypes) if dtype.name == "category"]


def checked_scores(outputs: NDArray[Any]) -> FloatArray:
    """Return a model's outputs as finite float64. Raises UnswayedError if one is not a number."""
    if outputs.dtype.kind not in "biuf" or np.isnan(outputs).any():
        raise UnswayedError("The model gave a score that is not a number. Check the model.")
    return np.nan_to_num(outputs.astype(np.float64), posinf=MAX_SCORE, neginf=-MAX_SCORE)


def second_class_score(scores: FloatArray) -> FloatArray:
    """Return the only column of `scores`, or the second column minus the first."""
    return scores[:, 1] - scores[:, 0] if scores.shape[1] == 2 else scores[:, 0]


def is_tensor(value: Any) -> bool:
    """Return whether the value is a torch tensor, without importing torch."""
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def tensor_to_array(value: Any) -> Any:
    """Convert a torch tensor to an array, and return anything else as it is."""
    if not is_tensor(value):
        return value
    if value.dtype == sys.modules["torch"].bfloat16:  # NumPy has no such type
        value = value.float()
    return value.numpy(force=True)
