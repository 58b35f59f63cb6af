"""Finding out which of a model's input columns hold numbers, categories or text.

Each part of the model says that about its own columns. It counts for an input column only if the
steps in between pass that column on unchanged.
"""

from collections.abc import Iterator
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.calibration import CalibratedClassifierCV
from sklearn.feature_extraction import text
from sklearn.impute import SimpleImputer
from sklearn.naive_bayes import CategoricalNB

from unswayed.adapters.column_kinds import ColumnKinds
from unswayed.adapters.estimators.base import booster_adapters, package_of
from unswayed.adapters.inputs import InputConverter
from unswayed.adapters.libraries.sklearn.numeric import clearly_numeric_columns
from unswayed.adapters.libraries.sklearn.structure import (
    BAGGING,
    PARALLEL_TRANSFORMERS,
    VOTING,
    branches_of,
    steps_of,
)
from unswayed.adapters.libraries.sklearn.trace import Trace
from unswayed.adapters.libraries.sklearn.transformers import (
    ENCODERS,
    missing_marker,
    trace_histogram_encoding,
    trace_transformer,
)
from unswayed.adapters.libraries.sklearn.trees import HISTOGRAM_BOOSTING
from unswayed.errors import UnsupportedModelError

_TEXT_VECTORIZERS = text.CountVectorizer, text.HashingVectorizer


class _Part(NamedTuple):
    """A transformer or an estimator somewhere in a model."""

    estimator: Any
    inputs: Trace
    """How its columns come from the model's."""


def column_kinds(model: Any, n_features: int, form: InputConverter | None) -> ColumnKinds:
    """Return what all the parts of a model say about its input columns."""
    numeric: set[int] = set()
    refuses_unseen: set[int] = set()
    texts: set[int] = set()
    objects: set[int] = set()
    expects_none: set[int] = set()
    categories: dict[int, list[Any]] = {}
    markers: list[tuple[int, Any]] = []
    for part in _parts(_Part(model, Trace.of_identity(n_features))):
        own = _own_kinds(part, form)
        source, is_copy = part.inputs.source.tolist(), part.inputs.is_copy
        numeric.update(source[j] for j in own.numeric if part.inputs.keeps_bits[j])
        refuses_unseen.update(source[j] for j in own.refuses_unseen if is_copy[j])
        texts.update(source[j] for j in own.text if is_copy[j])
        objects.update(source[j] for j in own.objects if is_copy[j])
        expects_none.update(source[j] for j in own.expects_none if is_copy[j])
        for j, listed in own.categories.items():
            if is_copy[j]:
                categories.setdefault(source[j], []).extend(listed)
        if type(part.estimator) is SimpleImputer:
            marker = missing_marker(part.estimator)
            markers += [(source[j], marker) for j in np.flatnonzero(is_copy) if marker is not None]
    # An imputer replaces its marker, so the encoder behind it tells that apart without listing it.
    for column, marker in markers:
        if column in categories:
            categories[column].append(marker)
    return ColumnKinds(
        numeric=numeric,
        categories={column: list(dict.fromkeys(listed)) for column, listed in categories.items()},
        refuses_unseen=refuses_unseen,
        objects=objects,
        expects_none=expects_none,
        text=texts,
    )


def _parts(whole: _Part) -> Iterator[_Part]:
    """Yield the parts of an estimator, as far as its columns can be followed."""
    inputs = whole.inputs
    steps = steps_of(whole.estimator)
    for position, step in enumerate(steps, start=1):
        inner_parts = list(_inner_parts(_Part(step, inputs)))
        for inner in inner_parts:
            yield from _parts(inner)
        if isinstance(step, HISTOGRAM_BOOSTING) and inner_parts:
            inputs = inputs.then(trace_histogram_encoding(step, inputs.n_outputs))
        yield _Part(step, inputs)
        if position < len(steps):
            try:
                inputs = inputs.then(trace_transformer(step, inputs.n_outputs))
            except UnsupportedModelError:
                return


def _inner_parts(part: _Part) -> Iterator[_Part]:
    """Yield the estimators to which a composite passes its columns, or some of them."""
    model, inputs = part

    def on_columns(estimator: Any, columns: Any) -> _Part:
        return _Part(estimator, inputs.then(Trace.of_selection(columns, inputs.n_outputs)))

    if type(model) in PARALLEL_TRANSFORMERS:
        for branch in branches_of(model, inputs.n_outputs):
            yield on_columns(branch.transformer, branch.columns)
    elif type(model) in BAGGING:
        yield from map(on_columns, model.estimators_, model.estimators_features_)
    elif type(model) in VOTING:
        yield from (_Part(member, inputs) for member in model.estimators_)
    elif type(model) is CalibratedClassifierCV:
        yield from (_Part(fold.estimator, inputs) for fold in model.calibrated_classifiers_)
    elif isinstance(model, HISTOGRAM_BOOSTING) and model._preprocessor is not None:
        yield _Part(model._preprocessor, inputs)


def _own_kinds(part: _Part, form: InputConverter | None) -> ColumnKinds:
    """Return what one part says about its own columns."""
    model, n_columns = part.estimator, part.inputs.n_outputs
    for adapter in booster_adapters():
        if adapter.matches(model):
            return adapter.column_kinds(model, n_columns, _form_of(part.inputs, form))
    if isinstance(model, _TEXT_VECTORIZERS):
        return ColumnKinds(text={0} if n_columns == 1 else set())
    if type(model) in ENCODERS:
        return _encoder_kinds(model)
    if type(model) is CategoricalNB:
        categories = [list(range(table.shape[1])) for table in model.feature_log_prob_]
        return ColumnKinds(categories=dict(enumerate(categories)), refuses_unseen=range(n_columns))
    if package_of(type(model)) == "sklearn":
        return ColumnKinds(numeric=clearly_numeric_columns(model, n_columns))
    return ColumnKinds()


def _encoder_kinds(encoder: Any) -> ColumnKinds:
    arrays = dict(enumerate(encoder.categories_))
    categories = {column: _present_categories(listed) for column, listed in arrays.items()}
    is_strict = getattr(encoder, "handle_unknown", None) == "error"
    return ColumnKinds(
        categories=categories,
        refuses_unseen=set(arrays) if is_strict else set(),
        objects={
            column
            for column, listed in arrays.items()
            if listed.dtype == object and all(isinstance(c, Real) for c in categories[column])
        },
        expects_none={column for column, listed in arrays.items() if None in listed.tolist()},
    )


def _form_of(inputs: Trace, form: InputConverter | None) -> InputConverter | None:
    """Return the user's form of input as a part gets it. A selected column keeps its dtype."""
    if form is None or not isinstance(form.dtype, list):
        return form
    is_selected = inputs.is_copy & inputs.keeps_missing
    dtypes = [
        form.dtype[source] if is_selected[column] else np.dtype(np.float64)
        for column, source in enumerate(inputs.source)
    ]
    return InputConverter("frame", names=range(len(dtypes)), dtype=dtypes)


def _present_categories(listed: NDArray[Any]) -> list[Any]:
    """Return the categories that are not missing values. Short floats keep their own type."""
    categories = list(listed) if listed.dtype in (np.float16, np.float32) else listed.tolist()
    return [category for category in categories if not _is_missing(category)]


def _is_missing(category: Any) -> bool:
    return category is None or (isinstance(category, float | np.floating) and np.isnan(category))
