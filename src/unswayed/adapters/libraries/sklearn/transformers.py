"""Tracing columns through scikit-learn's transformers.

Nothing here computes a transformer's output. It only says which input each output comes from, and
how. Only exact classes are known, since a subclass may compute anything.
"""

from numbers import Real
from typing import Any

import numpy as np
import scipy.special
from sklearn import feature_selection, preprocessing
from sklearn.impute import MissingIndicator, SimpleImputer

from unswayed.adapters.estimators.components import find_components
from unswayed.adapters.libraries.sklearn.structure import (
    PARALLEL_TRANSFORMERS,
    Branch,
    branches_of,
    steps_of,
)
from unswayed.adapters.libraries.sklearn.trace import Trace
from unswayed.errors import UnsupportedModelError

ENCODERS = preprocessing.OneHotEncoder, preprocessing.OrdinalEncoder, preprocessing.TargetEncoder
_SCALERS = (
    preprocessing.StandardScaler,
    preprocessing.MinMaxScaler,
    preprocessing.MaxAbsScaler,
    preprocessing.RobustScaler,
)
_SELECTORS = (
    feature_selection.GenericUnivariateSelect,
    feature_selection.RFE,
    feature_selection.RFECV,
    feature_selection.SelectFdr,
    feature_selection.SelectFpr,
    feature_selection.SelectFromModel,
    feature_selection.SelectFwe,
    feature_selection.SelectKBest,
    feature_selection.SelectPercentile,
    feature_selection.SequentialFeatureSelector,
    feature_selection.VarianceThreshold,
)
_RISING_FUNCTIONS = (
    np.arcsinh, np.arctan, np.cbrt, np.ceil, np.floor, np.rint, np.sign, np.tanh,
    scipy.special.expit,
)  # fmt: skip
# These give NaN below a limit.
_PARTIAL_RISING_FUNCTIONS = np.log, np.log10, np.log1p, np.log2, np.sqrt


def trace_transformer(transformer: Any, n_inputs: int) -> Trace:
    """Trace a fitted transformer or a pipeline of them.

    Raises UnsupportedModelError for an unknown one, unless it lies in a branch of a composite.
    """
    trace = Trace.of_identity(n_inputs)
    for step in steps_of(transformer):
        trace = trace.then(_trace_step(step, trace.n_outputs))
    return trace


def missing_marker(imputer: Any) -> Any | None:
    """Return the number or string that an imputer takes to be missing, if there is one."""
    marker = imputer.missing_values
    return marker if isinstance(marker, Real | np.bool_ | str) and marker == marker else None


def _trace_step(step: Any, n_inputs: int) -> Trace:
    kind = type(step)
    columns = np.arange(n_inputs)
    if kind in PARALLEL_TRANSFORMERS:
        return _trace_branches(branches_of(step, n_inputs), n_inputs)
    if kind in _SELECTORS:
        return Trace.of_selection(step.get_support(indices=True), n_inputs)
    if kind in _SCALERS or (kind is preprocessing.PowerTransformer and step.method != "box-cox"):
        return Trace.of_columns(columns, n_inputs, is_monotone=True, keeps_missing=True)
    if kind is preprocessing.QuantileTransformer:
        # In a sparse matrix, 0 stays 0. That keeps the order only if it is the lowest output.
        is_monotone = step.output_distribution == "uniform" and not step.ignore_implicit_zeros
        return Trace.of_columns(columns, n_inputs, is_monotone=is_monotone, keeps_missing=True)
    if kind is preprocessing.Binarizer:
        return Trace.of_columns(columns, n_inputs, is_monotone=True)
    if kind is preprocessing.KBinsDiscretizer:
        if step.encode == "ordinal":
            return Trace.of_columns(columns, n_inputs, is_monotone=True)
        return Trace.of_columns(np.repeat(columns, step.n_bins_), n_inputs)
    if kind in ENCODERS:
        return Trace.of_columns(np.repeat(columns, _widths(step)), n_inputs, is_lookup=True)
    if kind is SimpleImputer:
        return _trace_imputer(step, n_inputs)
    if kind is MissingIndicator:
        return _trace_indicator(step, n_inputs)
    if kind is preprocessing.FunctionTransformer and not step.kw_args:
        if step.func is None:
            return Trace.of_identity(n_inputs)
        if isinstance(step.func, np.ufunc) and (step.func.nin, step.func.nout) == (1, 1):
            return Trace.of_columns(
                columns,
                n_inputs,
                is_monotone=step.func in _RISING_FUNCTIONS,
                is_monotone_where_defined=step.func in _PARTIAL_RISING_FUNCTIONS,
                keeps_missing=step.func in _RISING_FUNCTIONS + _PARTIAL_RISING_FUNCTIONS,
            )
    raise UnsupportedModelError(f"its step {kind.__name__} cannot be followed column by column")


def _widths(encoder: Any) -> Any:
    """Return the number of an encoder's outputs for each of its columns."""
    if type(encoder) is preprocessing.OneHotEncoder:
        return encoder._n_features_outs
    return len(encoder.classes_) if getattr(encoder, "target_type_", "") == "multiclass" else 1


def _trace_imputer(imputer: Any, n_inputs: int) -> Trace:
    fills = imputer.statistics_.tolist()
    # A column that was always missing in training is dropped.
    kept = [j for j, fill in enumerate(fills) if imputer.keep_empty_features or fill == fill]
    filled = Trace.of_columns(
        kept,
        n_inputs,
        is_monotone=_leaves_numbers_alone(imputer),
        is_copy=True,
        keeps_bits=np.array([fills[j] in (0, 1) for j in kept], bool),
    )
    if not imputer.add_indicator:
        return filled
    return Trace.side_by_side([filled, _trace_indicator(imputer.indicator_, n_inputs)])


def _trace_indicator(indicator: Any, n_inputs: int) -> Trace:
    return Trace.of_columns(
        indicator.features_,
        n_inputs,
        is_monotone=_leaves_numbers_alone(indicator),
        is_lookup=missing_marker(indicator) is None,
    )


def _leaves_numbers_alone(imputer: Any) -> bool:
    return isinstance(missing_marker(imputer), str | None)


def _trace_branches(branches: list[Branch], n_inputs: int) -> Trace:
    if _overlap(branches):
        refuse_changes_in_place([branch.transformer for branch in branches])
    traces = [Trace.of_selection([], n_inputs)]
    for branch in branches:
        trace = Trace.of_selection(branch.columns, n_inputs).then(_trace_branch(branch))
        if np.any(branch.weight != 1):
            rises = np.all(branch.weight > 0)
            outputs = np.arange(trace.n_outputs)
            trace = trace.then(
                Trace.of_columns(outputs, len(outputs), is_monotone=rises, keeps_missing=True)
            )
        traces.append(trace)
    return Trace.side_by_side(traces)


def _trace_branch(branch: Branch) -> Trace:
    try:
        return trace_transformer(branch.transformer, len(branch.columns))
    except UnsupportedModelError:
        if branch.n_outputs is None:
            raise
        return Trace.of_unknown(branch.n_outputs, len(branch.columns))


def _overlap(branches: list[Branch]) -> bool:
    columns = [column for branch in branches for column in branch.columns.tolist()]
    return len(set(columns)) < len(columns)


def refuse_changes_in_place(parts: list[Any]) -> None:
    """Raise UnsupportedModelError if one of some parts may overwrite the input of the others."""
    if any(getattr(part, "copy", True) is False for part in find_components(parts)):
        raise UnsupportedModelError("a step with copy=False may overwrite another step's input")


def trace_histogram_encoding(model: Any, n_inputs: int) -> Trace:
    """Trace the step in which histogram boosting encodes its categories, and moves them first."""
    order = np.argsort(~model.is_categorical_, kind="stable")
    is_encoded = model.is_categorical_[order]
    facts = dict.fromkeys(["is_monotone", "is_copy", "keeps_missing", "keeps_bits"], ~is_encoded)
    return Trace.of_columns(order, n_inputs, is_lookup=is_encoded, **facts)
