"""Finding evidence that an ONNX model uses values other than 0 and 1 in a column.

If such a column was binarised on the way in, a proof would be about other samples than the user's.
The evidence lies in the thresholds of trees, and in the constants of the first preprocessing steps.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from unswayed.adapters.libraries.onnx.protobuf import attributes_of, initializers_of
from unswayed.adapters.libraries.onnx.trees import LEAF_MODE, node_modes, without_tensor_suffix
from unswayed.adapters.tree_nodes import is_binary_threshold

# At a threshold of 1, these comparisons send 0 and 1 the same way.
_INCLUSIVE_MODES = b"BRANCH_LEQ", b"BRANCH_GT"
_VARIANCE_TOLERANCE = 1e-5
# A 0/1 column has a standard deviation of at most 0.5, so standardising it at least doubles it.
_MIN_STANDARDIZING_SCALE = 1.999
_MIN_DIVISOR = 1e-30


def numeric_columns(graph: Any, n_features: int) -> Iterator[int]:
    """Yield the input columns in which the graph evidently uses values other than 0 and 1.

    If the evidence lies in a node whose columns need not be the input's, all columns count.
    """
    constants = initializers_of(graph)
    # The names of the values that still have the columns of the graph's input.
    input_like = {value.name for value in graph.input} - constants.keys()
    for node in graph.node:
        if node.op_type in ("Cast", "Identity") and node.input[0] in input_like:
            input_like.update(node.output)
        elif node.input and node.input[0] in input_like:
            is_numeric = np.ravel(_preprocessing_evidence(node, constants))
            if len(is_numeric) == n_features:
                yield from np.flatnonzero(is_numeric).tolist()
            elif is_numeric.any():
                yield from range(n_features)
            if node.op_type in ("Imputer", "Sub"):
                input_like.update(node.output)
        if node.op_type.startswith("TreeEnsemble"):
            columns = _tree_evidence(node)
            if node.input[0] in input_like:
                yield from columns
            elif columns:
                yield from range(n_features)


def _tree_evidence(node: Any) -> list[int]:
    """Return the columns of the splits that would not be made on 0/1 data."""
    attributes = without_tensor_suffix(attributes_of(node))
    modes = node_modes(attributes)
    thresholds = np.array(attributes.get("nodes_values", attributes.get("nodes_splits")))
    is_split = np.array(modes) != LEAF_MODE
    is_beyond_one = (thresholds == 1) & np.isin(modes, _INCLUSIVE_MODES)
    is_unusual = ~is_binary_threshold(thresholds) | is_beyond_one
    return list(np.compress(is_unusual & is_split, attributes["nodes_featureids"]).tolist())


def _preprocessing_evidence(node: Any, constants: dict[str, Any]) -> Any:
    """Mark the columns for which a first step keeps numbers that 0/1 data cannot give.

    The result has an entry for each column, or is one Boolean for all of them.
    """
    operator = node.op_type
    if operator == "Imputer":
        return np.not_equal(attributes_of(node).get("imputed_value_floats", 0), 0)
    if operator in ("SVMClassifier", "SVMRegressor"):
        return not set(attributes_of(node).get("support_vectors", ())) <= {0, 1}
    if operator == "Scaler":
        attributes = attributes_of(node)
        offset = np.array(attributes["offset"])
        scale = np.array(attributes["scale"])
        if offset.any() and np.any(scale != 1):  # the mean of a 0/1 column fixes its variance
            fits = np.isclose(scale**-2.0, offset * (1 - offset), atol=_VARIANCE_TOLERANCE)
            return ~fits & (scale != 1)
        return _is_unusual_scaling(offset, scale)

    constant = constants.get(node.input[-1])
    if constant is None:
        return False
    if operator == "Sub":
        return _is_unusual_scaling(offset=constant, scale=1)
    if operator == "Mul":
        return _is_unusual_scaling(offset=0, scale=constant)
    if operator == "Div":
        return _is_unusual_scaling(offset=0, scale=1 / np.maximum(constant, _MIN_DIVISOR))
    return False


def _is_unusual_scaling(offset: Any, scale: Any) -> Any:
    """Mark where (x - offset) * scale is not something that a scaler learns from a 0/1 column.

    Such a column has a mean from 0 to 1, and is scaled by its range of 1 or by its deviation.
    """
    is_unusual_scale = (scale < _MIN_STANDARDIZING_SCALE) & (scale != 1)
    return (np.abs(offset - 0.5) > 0.5) | is_unusual_scale
