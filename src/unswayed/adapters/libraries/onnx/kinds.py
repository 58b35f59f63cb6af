"""Finding what an ONNX graph shows about the values in its input columns.

Categories show in its encoders and in its trees' tests for equality. Numbers show in the thresholds
of trees, and in the constants of the first preprocessing steps.
"""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from unswayed.adapters.column_kinds import ColumnKinds
from unswayed.adapters.libraries.onnx.graph import Node
from unswayed.adapters.libraries.onnx.preprocessing import Column, ColumnTracer
from unswayed.adapters.libraries.onnx.tensors import UNUSUAL_USE, Tensor
from unswayed.adapters.libraries.onnx.trees import GT, LEQ, LT, TREE_OPERATORS, Splits, read_splits
from unswayed.adapters.tree_nodes import is_binary_threshold
from unswayed.errors import UnsupportedModelError
from unswayed.util.arrays import BoolArray, FloatArray

_UNTRACEABLE = UnsupportedModelError, RecursionError, *UNUSUAL_USE
_LOOKUPS = "OneHotEncoder", "LabelEncoder", "ArrayFeatureExtractor", "com.microsoft.Tokenizer"
_SCALERS = "Scaler", "Sub", "Mul", "Div"
_VARIANCE_TOLERANCE = 1e-5
# A 0/1 column has a standard deviation of at most 0.5, so standardising it at least doubles it.
_MIN_STANDARDIZING_SCALE = 1.999
_MIN_DIVISOR = 1e-30
# To split off the missing values of a 0/1 column, libraries use a huge threshold. XGBoost uses one
# just below 0, or tests whether a value is below about 2.
_HUGE = 1e30
_MISSING_SPLIT_OFFSET = 1e-3


def column_kinds(tracer: ColumnTracer) -> ColumnKinds:
    """Return the columns that the graph clearly treats as numbers, categories or text."""
    for node in tracer.graph.nodes:
        if node.operator in _LOOKUPS:
            with suppress(*_UNTRACEABLE):
                tracer.trace(node.outputs[0])
    categories = {column: list(keys) for column, keys in tracer.categories.items()}
    for column, keys in tree_categories(tracer).items():
        categories[column] = list(dict.fromkeys([*categories.get(column, ()), *keys]))
    return ColumnKinds(
        numeric=_clearly_numeric(tracer) - categories.keys(),
        integer={
            column
            for graph_input in tracer.graph.inputs
            if graph_input.holds_integers
            for column in graph_input.columns(tracer.n_features)
        },
        categories=categories,
        refuses_unseen=set(tracer.refuses_unseen),
        text=set(tracer.text),
    )


def tree_categories(tracer: ColumnTracer) -> dict[int, list[int]]:
    """Return the features that the trees only match against integers, with those integers."""
    listed: dict[int, set[float]] = defaultdict(set)
    ordered = set()
    for splits, columns in _tree_inputs(tracer):
        if columns is None:
            return {}
        for feature in np.unique(splits.feature[splits.is_ordering]):
            if columns[feature].keeps_unlisted:
                ordered.add(columns[feature].source)
        for index, numbers in splits.sets.items():
            if (column := columns[splits.feature[index]]).keeps_unlisted:
                listed[column.source].update(numbers.tolist())
    return {
        feature: sorted(map(int, numbers))
        for feature, numbers in listed.items()
        if feature not in ordered and all(map(float.is_integer, numbers))
    }


def numeric_columns(tracer: ColumnTracer) -> Iterator[int]:
    """Yield the columns in which the graph may well use values other than 0 and 1.

    If such a column was binarised on the way in, a proof would be about other samples than the
    user's. So any hint counts here, and one that cannot be traced counts for all columns.
    """
    everything = range(tracer.n_features)
    for splits, columns in _tree_inputs(tracer):
        # At a threshold of 1, these comparisons send 0 and 1 the same way.
        is_beyond_one = (splits.threshold == 1) & np.isin(splits.mode, (LEQ, GT))
        is_unusual = ~is_binary_threshold(splits.threshold) | is_beyond_one
        features = splits.feature[splits.is_ordering & is_unusual].tolist()
        features += [splits.feature[i] for i, keys in splits.sets.items() if set(keys) - {0, 1}]
        for feature in set(features):
            yield from everything if columns is None else columns[feature].sources
    for node in tracer.graph.nodes:
        if not set(node.attributes.get("support_vectors", ())) <= {0, 1}:
            yield from everything
    for column, fill in _imputed_values(tracer):
        if fill != 0:
            yield column
    for node, tensor, offset, scale in _scalers(tracer, looks_past_centring=True):
        # A 0/1 column has a mean from 0 to 1, and is scaled by its range or by its deviation.
        is_unusual = _is_outside_bits(offset) | ((scale < _MIN_STANDARDIZING_SCALE) & (scale != 1))
        if node.operator == "Scaler" and offset.any() and np.any(scale != 1):
            # The mean of a 0/1 column fixes its variance.
            with np.errstate(divide="ignore"):
                fits = np.isclose(scale**-2.0, offset * (1 - offset), atol=_VARIANCE_TOLERANCE)
            is_unusual = ~fits & (scale != 1)
        yield from _marked_sources(tensor, is_unusual)


def _clearly_numeric(tracer: ColumnTracer) -> set[int]:
    """Return the columns with a threshold, a mean or a spread that no 0/1 column can give."""
    numeric: set[int] = set()
    for splits, columns in _tree_inputs(tracer):
        threshold = splits.threshold
        highest = np.where(splits.mode == LT, 2 + _MISSING_SPLIT_OFFSET, 1)
        is_clear = (threshold < -_MISSING_SPLIT_OFFSET) | (threshold > highest)
        is_clear &= splits.is_ordering & (np.abs(threshold) < _HUGE)
        for feature in np.unique(splits.feature[is_clear]):
            if columns and columns[feature].is_plain and len(columns[feature].sources) == 1:
                numeric.add(columns[feature].source)
    for node, tensor, offset, scale in _scalers(tracer, looks_past_centring=False):
        # The arithmetic of other graphs need not have been fitted to the data.
        if node.operator == "Scaler" or tracer.graph.producer_name == "skl2onnx":
            is_clear = _is_outside_bits(offset) | ((scale > 0) & (scale < 1))
            numeric.update(_marked_sources(tensor, is_clear))
    for column, fill in _imputed_values(tracer):
        # A fraction is a mean. A whole number may be a marker, which later steps have then seen.
        if _is_outside_bits(fill):
            (numeric.discard if fill.is_integer() else numeric.add)(column)
    return numeric


def _tree_inputs(tracer: ColumnTracer) -> Iterator[tuple[Splits, list[Column] | None]]:
    """Yield the splits of each tree operator, and the columns that it reads if those are known."""
    for node in tracer.graph.nodes:
        if node.operator in TREE_OPERATORS:
            splits = columns = None
            with suppress(*_UNTRACEABLE):
                splits = read_splits(node)
                row = tracer.trace(node.inputs[0]).row
                columns = row if splits.feature.max() < len(row) else None
            if splits is not None:
                yield splits, columns


def _imputed_values(tracer: ColumnTracer) -> list[tuple[int, float]]:
    """Return the features that an imputer fills in before anything else, with their fill values."""
    pairs = []
    for node in tracer.graph.nodes:
        if node.operator == "Imputer":
            with suppress(*_UNTRACEABLE):
                columns = tracer.trace(node.inputs[0]).row
                fills = np.broadcast_to(node.attributes["imputed_value_floats"], len(columns))
                filled = zip(columns, fills.tolist(), strict=True)
                pairs += [(column.source, fill) for column, fill in filled if column.is_plain]
    return pairs


def _scalers(
    tracer: ColumnTracer, looks_past_centring: bool
) -> Iterator[tuple[Node, Tensor, FloatArray, FloatArray]]:
    """Yield each node that computes `(x - offset) * scale`, with x, the offset and the scale.

    With `looks_past_centring`, x is the value before any constant was subtracted from it.
    """
    graph = tracer.graph
    for node in graph.nodes:
        if node.operator not in _SCALERS:
            continue
        offset: Any = node.attributes.get("offset", 0)
        scale: Any = node.attributes.get("scale", 1)
        if node.operator != "Scaler":
            if (constant := graph.constant(node.inputs[1])) is None:
                continue
            if node.operator == "Sub":
                offset = constant
            else:
                scale = constant if node.operator == "Mul" else 1 / constant.clip(_MIN_DIVISOR)
        *_, name = graph.lineage(node.inputs[0], ["Sub"] if looks_past_centring else ["Identity"])
        try:
            tensor = tracer.trace(name)
        except _UNTRACEABLE:
            continue
        yield node, tensor, np.asarray(offset, np.float64), np.asarray(scale, np.float64)


def _marked_sources(tensor: Tensor, is_marked: BoolArray) -> list[int]:
    """Return the features that are unchanged in the marked entries of a tensor."""
    entries, is_marked = np.broadcast_arrays(tensor.entries, is_marked)
    return [j for column in entries[is_marked] if column.is_plain for j in column.sources]


def _is_outside_bits(numbers: Any) -> Any:
    return np.abs(numbers - 0.5) > 0.5
