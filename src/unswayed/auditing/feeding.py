"""Handing our sparse rows to somebody's model, in the form that it expects."""

import sys
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import Any, Literal

import numpy as np
from numpy.typing import DTypeLike, NDArray
from scipy.sparse import csr_matrix, issparse

from unswayed.data.table import UNLABELLED, Table
from unswayed.errors import UnswayedError
from unswayed.models.rows import Floats

_CELLS_AT_ONCE = 1 << 23


@dataclass(frozen=True)
class Feed:
    kind: Literal["dense", "sparse", "frame", "tensor", "table"]
    names: Sequence[Any] = ()
    dtype: DTypeLike = np.float32

    @classmethod
    def like(cls, X: Any) -> "Feed | None":
        """None for a Table or lists of names, which no other library takes."""
        if issparse(X):
            return cls("sparse", dtype=X.dtype)
        if isinstance(X, np.ndarray) and X.ndim == 2:
            return cls("dense", dtype=X.dtype)
        if "pandas" in sys.modules and isinstance(X, sys.modules["pandas"].DataFrame):
            return cls("frame", list(X.columns))
        return cls("tensor") if is_tensor(X) else None

    def ask(self, function: Callable[[Any], Any], X: csr_matrix) -> NDArray[Any]:
        """What `function` answers, with a line for each row."""
        step = max(1, _CELLS_AT_ONCE // X.shape[1])
        answers = []
        for start in range(0, X.shape[0], step):
            rows = X[start : start + step]
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "X does not have valid feature names")
                answer = function(self._converted(rows))
            answer = np.asarray(answer.numpy(force=True) if is_tensor(answer) else answer)
            if answer.shape not in [(rows.shape[0], *rest) for rest in ((), (1,), (2,))]:
                raise UnswayedError(
                    f"The model must give one score or two for each of {rows.shape[0]} rows, and "
                    f"gave the shape {answer.shape}. Only two classes can be audited."
                )
            answers.append(answer.reshape(len(answer), -1))
        return np.concatenate(answers) if answers else np.empty((0, 1))

    def scores(self, function: Callable[[Any], Any], X: csr_matrix) -> Floats:
        answers = self.ask(function, X)
        if answers.dtype.kind not in "biuf" or np.isnan(answers).any():
            raise UnswayedError("The model gave a score that is not a number. Check the model.")
        return np.nan_to_num(answers.astype(np.float64), posinf=1e30, neginf=-1e30)

    def _converted(self, X: csr_matrix) -> Any:
        if self.kind == "table":
            return Table(X, np.full(X.shape[0], UNLABELLED), list(self.names), [""] * X.shape[0])
        X = X.astype(self.dtype)
        if self.kind == "sparse":
            return X
        if self.kind == "frame":
            return import_module("pandas").DataFrame(X.toarray(), columns=self.names)
        return sys.modules["torch"].tensor(X.toarray()) if self.kind == "tensor" else X.toarray()


def is_tensor(value: Any) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def difference(scores: Floats) -> Floats:
    """The one score, or the second less the first."""
    return scores[:, 1] - scores[:, 0] if scores.shape[1] == 2 else scores[:, 0]
