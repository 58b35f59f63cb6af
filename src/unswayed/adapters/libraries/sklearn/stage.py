"""A point in a composite model: the batch that arrives there, and the origin of its columns."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy.sparse import csr_matrix, issparse
from sklearn import config_context
from sklearn.utils import check_array

from unswayed.adapters.libraries.sklearn.trace import Trace
from unswayed.errors import UnsupportedModelError
from unswayed.models.values.preprocessor import Preprocessor

Step = Callable[[Any], Any]


@dataclass(frozen=True, eq=False)
class Stage:
    """The user's own steps from encoded samples up to some point of a model."""

    steps: tuple[Step, ...]
    trace: Trace
    sample: Any
    """What the steps make of a few of the audited samples."""

    @classmethod
    def first(cls, convert: Step, X: csr_matrix) -> "Stage":
        """Return the stage of the model's own input, to which `convert` takes samples like X."""
        return cls((convert,), Trace.of_identity(X.shape[1]), convert(X))

    @property
    def n_columns(self) -> int:
        return self.trace.n_outputs

    def apply(self, step: Step) -> Any:
        """Return what a step makes of the sample."""
        return _run((step,), self.sample)

    def then(self, step: Step, trace: Trace) -> "Stage":
        """Return the stage after one more step."""
        sample = self.apply(step)
        if np.shape(sample)[1:] != (trace.n_outputs,):
            raise UnsupportedModelError("one of its steps gives other columns than it has recorded")
        return Stage((*self.steps, step), self.trace.then(trace), sample)

    def check_names(self, estimator: Any) -> None:
        """Raise UnsupportedModelError if an estimator may pick these columns in another order."""
        fitted = getattr(estimator, "feature_names_in_", None)
        given = getattr(self.sample, "columns", None)
        if fitted is not None and given is not None and list(fitted) != list(given):
            raise UnsupportedModelError("it was given other columns than it was fitted on")

    @cached_property
    def preprocessor(self) -> Preprocessor:
        """The steps so far, for a predictor that reads their output."""
        function = partial(_run, (*self.steps, _as_numbers))
        return Preprocessor(
            function, self.trace.sources, self.trace.is_monotone, self.trace.is_lookup
        )

    @cached_property
    def preprocessor_without_missing(self) -> Preprocessor:
        """The same, for an estimator that raises an error for a missing value.

        A number whose logarithm is NaN gets no verdict from it, so any output is right for that
        number. Minus infinity makes the logarithm monotone everywhere.
        """
        is_monotone = self.trace.is_monotone_where_defined
        if np.array_equal(is_monotone, self.trace.is_monotone):
            return self.preprocessor
        function = partial(_run, (*self.steps, _as_numbers, _with_lowest_for_missing))
        return Preprocessor(function, self.trace.sources, is_monotone, self.trace.is_lookup)


def _run(steps: tuple[Step, ...], batch: Any) -> Any:
    """Apply the steps, with no error or warning for huge numbers or for unseen categories."""
    with config_context(assume_finite=True), warnings.catch_warnings(action="ignore"):
        for step in steps:
            batch = step(batch)
    return batch


def _as_numbers(batch: Any) -> Any:
    if issparse(batch) or isinstance(batch, np.ndarray):
        return batch
    # This reads pandas.NA, and pandas' sparse columns.
    return check_array(batch, accept_sparse="csr", dtype=np.float64, ensure_min_samples=0)


def _with_lowest_for_missing(batch: Any) -> Any:
    numbers = np.asarray(batch.toarray() if issparse(batch) else batch, np.float64)
    return np.fmax(numbers, -np.inf)
