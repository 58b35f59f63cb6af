"""Handing our sparse rows to somebody's model, in the form in which its user hands them over."""

import sys
import warnings
from collections.abc import Callable, Sequence, Set
from dataclasses import dataclass, replace
from importlib import import_module
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_matrix, issparse

from unswayed.data.arrays import has_names
from unswayed.data.table import UNLABELLED, Table
from unswayed.errors import UnswayedError
from unswayed.util.arrays import FloatArray, to_dense

_CELLS_AT_ONCE = 1 << 23


@dataclass(frozen=True, eq=False)
class InputConverter:
    kind: Literal["dense", "sparse", "frame", "tensor", "table", "names"]
    names: Sequence[Any] = ()
    dtype: Any = np.float32
    """For a frame, this may be a list with the dtype of each column."""
    container: Callable[[Any], Any] = csr_matrix
    """The class of a sparse matrix, or of a row of names."""
    values: FloatArray | None = None
    """For dense rows, what stands for 0 and for 1 in each column, if not those numbers."""

    @classmethod
    def like(cls, X: Any) -> "InputConverter | None":
        """None for a Table or lists of names, which no other library takes."""
        if issparse(X):
            return cls("sparse", dtype=X.dtype, container=type(X))
        if isinstance(X, np.ndarray) and X.ndim == 2:
            return cls("dense", dtype=X.dtype)
        if "pandas" in sys.modules and isinstance(X, sys.modules["pandas"].DataFrame):
            return cls("frame", list(X.columns), list(X.dtypes))
        if is_tensor(X):
            return cls("tensor", dtype=X.dtype)
        is_named = has_names(X) and not hasattr(X, "columns")
        return None if is_named else cls("dense", dtype=np.float64)

    @classmethod
    def by_name(cls, X: Any, names: Sequence[str]) -> "InputConverter":
        """For a model that takes a Table, or rows of names, as X is."""
        if isinstance(X, Table):
            return cls("table", names)
        return cls("names", names, container=set if isinstance(next(iter(X)), Set) else list)

    def in_model_order(self, own_names: Sequence[str], features: Sequence[str]) -> "InputConverter":
        """Give a frame the model's columns. `own_names` are our names for those that it has."""
        if self.kind != "frame":
            return self
        columns = dict(zip(own_names, zip(self.names, self.dtype, strict=True), strict=True))
        chosen = [columns.get(name, (name, np.dtype(np.float32))) for name in features]
        return replace(self, names=[c[0] for c in chosen], dtype=[c[1] for c in chosen])

    @property
    def categorical_columns(self) -> list[int]:
        dtypes = self.dtype if isinstance(self.dtype, list) else []
        return [column for column, dtype in enumerate(dtypes) if dtype.name == "category"]

    def predict_batched(self, function: Callable[[Any], Any], X: csr_matrix) -> NDArray[Any]:
        """What `function` answers, with a line for each row."""
        step = max(1, _CELLS_AT_ONCE // X.shape[1])
        answers = []
        for start in range(0, X.shape[0], step):
            rows = X[start : start + step]
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "X (does not have valid|has) feature names")
                answer = function(self._converted(rows))
            answer = np.asarray(as_array(answer))
            if answer.shape not in [(rows.shape[0], *rest) for rest in ((), (1,), (2,))]:
                raise UnswayedError(
                    f"The model must give one score or two for each of {rows.shape[0]} rows, and "
                    f"gave the shape {answer.shape}. Only two classes can be audited."
                )
            answers.append(answer.reshape(len(answer), -1))
        return np.concatenate(answers) if answers else np.empty((0, 1))

    def scores(self, function: Callable[[Any], Any], X: csr_matrix) -> FloatArray:
        return checked_scores(self.predict_batched(function, X))

    def _converted(self, X: csr_matrix) -> Any:
        if self.kind in ("table", "names"):
            table = Table(X, np.full(X.shape[0], UNLABELLED), list(self.names), [""] * X.shape[0])
            rows = (self.container(table.features(row)) for row in range(len(table)))
            return table if self.kind == "table" else list(rows)
        if self.kind == "sparse":
            return self.container(X.astype(self.dtype))
        if self.kind == "frame":
            return self._frame(to_dense(X))
        if self.kind == "tensor":
            return sys.modules["torch"].tensor(to_dense(X)).to(self.dtype)
        if self.values is not None:
            return np.where(to_dense(X), self.values[1], self.values[0])
        return X.toarray().astype(self.dtype, copy=False)

    def _frame(self, rows: NDArray[np.bool_]) -> Any:
        pandas = import_module("pandas")
        dtypes = self.dtype if isinstance(self.dtype, list) else [np.dtype(self.dtype)]
        cells = rows.view(np.int8)
        if len(set(map(str, dtypes))) == 1 and isinstance(dtypes[0], np.dtype):
            return pandas.DataFrame(cells.astype(dtypes[0]), columns=self.names)
        columns = {j: _column(pandas, cells[:, j], dtype) for j, dtype in enumerate(dtypes)}
        return pandas.DataFrame(columns).set_axis(self.names, axis=1)


def _column(pandas: Any, cells: NDArray[np.int8], dtype: Any) -> Any:
    if isinstance(dtype, np.dtype):
        return cells.astype(dtype)
    if dtype.name != "category":
        return pandas.Series(cells).astype(dtype)
    # The audited rows may lack one of the two values. It goes last, so that no code changes.
    own = dtype.categories.tolist()
    categories = [*own, *(type(own[0])(bit) for bit in (0, 1) if bit not in own)]
    codes = np.array([categories.index(0), categories.index(1)])[cells]
    return pandas.Categorical.from_codes(codes, categories, dtype.ordered)


def checked_scores(answers: NDArray[Any]) -> FloatArray:
    if answers.dtype.kind not in "biuf" or np.isnan(answers).any():
        raise UnswayedError("The model gave a score that is not a number. Check the model.")
    return np.nan_to_num(answers.astype(np.float64), posinf=1e30, neginf=-1e30)


def is_tensor(value: Any) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def as_array(value: Any) -> Any:
    """Turn a tensor into an array, and leave anything else as it is. NumPy has no bfloat16."""
    if not is_tensor(value):
        return value
    return (value.float() if value.dtype == sys.modules["torch"].bfloat16 else value).numpy(
        force=True
    )


def difference(scores: FloatArray) -> FloatArray:
    """The one score, or the second less the first."""
    return scores[:, 1] - scores[:, 0] if scores.shape[1] == 2 else scores[:, 0]
