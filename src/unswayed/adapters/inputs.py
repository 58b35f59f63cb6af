"""Calling a user's model on our sparse samples, in the form that the user would give it.

A model can score the same sample differently when it is dense or sparse, float32 or float64, an
array or a DataFrame. A proof holds only for the form that was audited.
"""

import sys
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from importlib import import_module
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_matrix

from unswayed.data.table import UNLABELLED, Table
from unswayed.errors import UnswayedError
from unswayed.util.arrays import FloatArray, to_dense

# An infinite score is replaced by this, so that differences of scores are defined.
MAX_SCORE = 1e30
_MAX_CELLS_PER_BATCH = 1 << 23


@dataclass(frozen=True, eq=False)
class InputConverter:
    """One form of model input, and the conversion of a CSR matrix of 0 and 1 to it."""

    kind: Literal["dense", "sparse", "frame", "tensor", "table", "names"]
    """An array, a sparse matrix, a DataFrame, a torch tensor, a Table, or collections of names."""
    names: Sequence[Any] = ()
    """The names of the columns, for the kinds that have names."""
    dtype: Any = np.float32
    """For a DataFrame, this may be a list with the dtype of each column."""
    container: Callable[[Any], Any] = csr_matrix
    """The class of the sparse matrix, or of one sample's collection of names."""
    cell_values: FloatArray | None = None
    """For an array, what stands for absent (row 0) and present (row 1), if not 0 and 1."""

    @property
    def passes_names(self) -> bool:
        """Whether the model is given the names that each sample has, rather than a matrix."""
        return self.kind in ("table", "names")

    @property
    def categorical_columns(self) -> list[int]:
        """The columns of a DataFrame that hold pandas categories."""
        dtypes = self.dtype if isinstance(self.dtype, list) else []
        return [column for column, dtype in enumerate(dtypes) if dtype.name == "category"]

    def with_columns(self, current: Sequence[str], wanted: Sequence[str]) -> "InputConverter":
        """Return a converter whose DataFrames have the `wanted` columns, in that order.

        `current` are our names for the columns that they have. Those keep their labels and dtypes,
        and new columns are float32. Other kinds of input need no change.
        """
        if self.kind != "frame":
            return self
        labels = dict(zip(current, self.names, strict=True))
        dtypes = dict(zip(current, self.dtype, strict=True))
        return replace(
            self,
            names=[labels.get(name, name) for name in wanted],
            dtype=[dtypes.get(name, np.dtype(np.float32)) for name in wanted],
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
                result = function(self._convert(batch))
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

    def _convert(self, X: csr_matrix) -> Any:
        if self.passes_names:
            table = Table(X, np.full(X.shape[0], UNLABELLED), list(self.names), [""] * X.shape[0])
            if self.kind == "table":
                return table
            return [self.container(table.features(row)) for row in range(len(table))]
        if self.kind == "sparse":
            return self.container(X.astype(self.dtype))
        if self.kind == "frame":
            return self._to_frame(to_dense(X))
        if self.kind == "tensor":
            return sys.modules["torch"].tensor(to_dense(X)).to(self.dtype)
        if self.cell_values is not None:
            absent, present = self.cell_values
            return np.where(to_dense(X), present, absent)
        return X.toarray().astype(self.dtype, copy=False)

    def _to_frame(self, rows: NDArray[np.bool_]) -> Any:
        pandas = import_module("pandas")
        dtypes = self.dtype if isinstance(self.dtype, list) else [np.dtype(self.dtype)]
        cells = rows.view(np.int8)
        if len(set(map(str, dtypes))) == 1 and isinstance(dtypes[0], np.dtype):
            return pandas.DataFrame(cells.astype(dtypes[0]), columns=self.names)
        columns = {j: _to_column(pandas, cells[:, j], dtype) for j, dtype in enumerate(dtypes)}
        return pandas.DataFrame(columns).set_axis(self.names, axis=1)


def _to_column(pandas: Any, cells: NDArray[np.int8], dtype: Any) -> Any:
    """Convert an array of 0 and 1 to a DataFrame column of the given NumPy or pandas dtype."""
    if isinstance(dtype, np.dtype):
        return cells.astype(dtype)
    if dtype.name != "category":
        return pandas.Series(cells).astype(dtype)
    # The audited samples may lack one of the two values. It goes last, so that no code changes.
    known = dtype.categories.tolist()
    categories = [*known, *(type(known[0])(bit) for bit in (0, 1) if bit not in known)]
    codes = np.array([categories.index(0), categories.index(1)])[cells]
    return pandas.Categorical.from_codes(codes, categories, dtype.ordered)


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
