"""Following the features of a sample through the steps that come before a graph's predictors.

Nothing is computed here: ONNX Runtime runs these steps for the verifiers too. All that is tracked
is which features each entry depends on, and in what way. An operator needs no more than to be known
to treat each sample on its own. Its outputs then depend, in any way, on all that it reads.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from onnx import helper

from unswayed.adapters.libraries.onnx.graph import Graph, Node
from unswayed.adapters.libraries.onnx.inputs import GraphInput
from unswayed.adapters.libraries.onnx.tensors import (
    UNUSUAL_USE,
    Tensor,
    axes_of,
    elementwise,
    rearrange,
    reduce,
)
from unswayed.errors import UnsupportedModelError
from unswayed.util.text import quote

_COMPARISONS = {"Greater", "GreaterOrEqual", "Less", "LessOrEqual"}
# With constants as their other inputs, these never fall or never rise, even after rounding.
_MONOTONE = _COMPARISONS | {"Add", "Sub", "Neg", "Min", "Max", "Clip", "Relu", "Binarizer", "Not"}
_MONOTONE |= {"Floor", "Ceil", "Round", "Sign"}
_PREDICATES = _COMPARISONS | {"Equal", "IsInf"}
_ELEMENTWISE = _MONOTONE | _PREDICATES | {"Mul", "Div", "Sum", "Mean", "Mod", "Pow", "And", "Or"}
_ELEMENTWISE |= {"Xor", "Abs", "Exp", "Log", "Sqrt", "Reciprocal", "Sin", "Cos", "Erf", "Sigmoid"}
_ELEMENTWISE |= {"Tanh", "Softplus", "LeakyRelu", "Elu"}
_REDUCTIONS = {"ReduceSum", "ReduceMean", "ReduceProd", "ReduceMin", "ReduceSumSquare", "ReduceL1"}
_REDUCTIONS |= {"ReduceL2", "ReduceLogSumExp"}
_WIDE_TYPES = np.float32, np.float64, np.int32, np.int64


@dataclass(frozen=True, slots=True)
class Column:
    """What is known about one entry of a tensor, as a function of a sample's features."""

    sources: frozenset[int]
    """The features that it may depend on."""
    is_plain: bool = False
    """Whether it equals its source, or the greatest of them, but for casts and missing values."""
    is_monotone: bool = False
    """Whether it never falls, or never rises, as its one source runs over the numbers."""
    keeps_unlisted: bool = False
    """Whether it equals its one source for every category that the graph does not list."""
    is_lookup: bool = False
    """Whether it is the same for all such categories."""
    tells_missing: bool = False
    """Whether it says only if its one source is missing."""

    @property
    def source(self) -> int:
        [source] = self.sources
        return source


def _derived(*entries: Any) -> Column:
    """Describe any function of some columns and constants."""
    columns = [entry for entry in entries if isinstance(entry, Column)]
    sources = frozenset().union(*{column.sources for column in columns})
    return Column(sources, is_lookup=len(sources) == 1 and all(c.is_lookup for c in columns))


def _monotone(*entries: Any) -> Column:
    """Describe a function that is monotone in one column, if its other arguments are numbers."""
    columns = [entry for entry in entries if isinstance(entry, Column)]
    constants = [entry for entry in entries if not isinstance(entry, Column | None)]
    is_monotone = len(columns) == 1 and columns[0].is_monotone and np.isfinite(constants).all()
    return replace(_derived(*entries), is_monotone=bool(is_monotone))


def _product(first: Any, second: Any) -> Column:
    # A number that has overflowed, times 0, is NaN.
    return _derived(first, second) if 0 in (first, second) else _monotone(first, second)


def _quotient(dividend: Any, divisor: Any) -> Column:
    is_scaling = not isinstance(divisor, Column)
    return _product(dividend, divisor) if is_scaling else _derived(dividend, divisor)


def _choice(condition: Any, if_true: Any, if_false: Any) -> Column:
    """Describe `Where`, with which an imputer replaces a missing value or one category."""
    result = _derived(condition, if_true, if_false)
    if len(result.sources) > 1 or not isinstance(if_false, Column) or isinstance(if_true, Column):
        return result
    if isinstance(condition, Column) and condition.tells_missing:
        return if_false
    is_by_category = isinstance(condition, Column) and condition.is_lookup
    return replace(result, keeps_unlisted=is_by_category and if_false.keeps_unlisted)


def _greatest(columns: list[Column]) -> Column:
    return replace(_derived(*columns), is_plain=all(column.is_plain for column in columns))


class ColumnTracer:
    """Describes the values of a graph as tensors of `Column`, once and on demand.

    Attributes
    ----------
    categories : dict
        For each feature, the categories that the nodes traced so far look up, as keys of a dict.
    refuses_unseen : set of int
        The features in which one of those nodes refuses any other category.
    text : set of int
        The features that one of them splits into words.
    """

    def __init__(self, graph: Graph, n_features: int) -> None:
        self.graph = graph
        self.n_features = n_features
        self.categories: dict[int, dict[Any, None]] = defaultdict(dict)
        self.refuses_unseen: set[int] = set()
        self.text: set[int] = set()
        self._inputs = {graph_input.name: graph_input for graph_input in graph.inputs}
        self._tensors: dict[str, Tensor] = {}

    def trace(self, name: str) -> Tensor:
        """Describe a value. Raises UnsupportedModelError if it may depend on other samples."""
        if name not in self._tensors and name in self._inputs:
            self._tensors[name] = _input_tensor(self._inputs[name], self.n_features)
        if name not in self._tensors:
            node = self.graph.producer(name)
            if node is None:
                raise UnsupportedModelError("its graph has an unusual shape")
            try:
                tensor = self._apply(node, name)
            except UNUSUAL_USE as error:
                message = f"its graph uses {quote(node.operator)} in an unusual way"
                raise UnsupportedModelError(message) from error
            if tensor is None:
                raise UnsupportedModelError(f"its graph has the operator {quote(node.operator)}")
            self._tensors[name] = tensor
        return self._tensors[name]

    def _operand(self, name: str) -> Any:
        constant = self.graph.constant(name) if name else None
        return self.trace(name) if name and constant is None else constant

    def _apply(self, node: Node, output: str) -> Tensor | None:
        operands = [self._operand(name) for name in node.inputs]
        if not any(isinstance(operand, Tensor) for operand in operands):
            return None
        return (
            rearrange(self.graph, node, operands)
            or self._look_up(node, operands)
            or _arithmetic(node, operands)
            or _mix(node, operands, output)
        )

    def _look_up(self, node: Node, operands: Sequence[Any]) -> Tensor | None:
        """Follow an operator that looks each entry up in a list of categories or of words."""
        tensor: Tensor = operands[0]
        attributes = node.attributes
        match node.operator:
            case "OneHotEncoder":
                keys = attributes.get("cats_int64s") or attributes["cats_strings"]
                listed = self._list(tensor, keys, refuses_unseen=not attributes.get("zeros", 1))
                entries = np.repeat(listed.entries[..., None], len(keys), axis=-1)
                return Tensor(entries, tensor.row_axis, np.dtype(np.float32))
            case "LabelEncoder":
                [keys] = (value for name, value in attributes.items() if name.startswith("keys_"))
                [values] = (
                    value for name, value in attributes.items() if name.startswith("values_")
                )
                return replace(self._list(tensor, keys), dtype=_type_of_list(values))
            case "ArrayFeatureExtractor" if isinstance(tables := operands[0], np.ndarray):
                # Each row of the constant is a table, whose entries go to the samples in order.
                n_tables, n_keys = np.atleast_2d(tables).shape
                [index] = self._list(operands[1], range(n_keys), refuses_unseen=True).row
                return Tensor(np.full((n_tables, 1), index), 1, tables.dtype)
            case "StringNormalizer" if not attributes.get("stopwords"):
                return tensor.map(_derived)
            case "com.microsoft.Tokenizer":
                words = tensor.map(_derived)
                self.text.update(*(column.sources for column in words.entries.flat))
                return replace(words, entries=words.entries[..., None])
            case "TfIdfVectorizer" if tensor.entries.ndim == 2:
                width = max(attributes["ngram_indexes"]) + 1
                return tensor.with_row([_derived(*tensor.row)] * width)
        return None

    def _list(self, tensor: Tensor, keys: Iterable[Any], refuses_unseen: bool = False) -> Tensor:
        """Describe a look-up of each entry, and record the keys as its source's categories."""
        categories = dict.fromkeys(
            key.decode() if isinstance(key, bytes) else key for key in np.array(keys, object).flat
        )

        def looked_up(column: Column) -> Column:
            if not column.keeps_unlisted:
                return _derived(column)
            self.categories[column.source] |= categories
            if refuses_unseen:
                self.refuses_unseen.add(column.source)
            return Column(column.sources, is_lookup=True)

        return tensor.map(looked_up)


def _input_tensor(graph_input: GraphInput, n_features: int) -> Tensor:
    is_monotone = graph_input.dtype != object
    columns = [
        Column(frozenset([source]), is_plain=True, is_monotone=is_monotone, keeps_unlisted=True)
        for source in graph_input.columns(n_features)
    ]
    entries = np.fromiter(columns, object, len(columns))
    return Tensor(entries if graph_input.is_vector else entries[None], 0, graph_input.dtype)


def _type_of_list(values: Any) -> np.dtype[Any]:
    """Return the type of the tensor that a node fills from an attribute's values."""
    if isinstance(values, list):
        values = np.empty(0, {bytes: object, int: np.int64, float: np.float32}[type(values[0])])
    dtype: np.dtype[Any] = values.dtype
    return dtype


def _arithmetic(node: Node, operands: Sequence[Any]) -> Tensor | None:
    """Follow an operator that works entry by entry."""
    tensor: Tensor = operands[0]
    attributes = node.attributes
    operator = node.operator
    match operator:
        case "Cast":
            return _cast(tensor, np.dtype(helper.tensor_dtype_to_np_dtype(attributes["to"])))
        case "Scaler":
            centred = elementwise(_monotone, [tensor, np.array(attributes["offset"])])
            return elementwise(_product, [centred, np.array(attributes["scale"])], np.float32)
        case "Imputer":
            replaces_missing = np.isnan(attributes.get("replaced_value_float", 0))
            return tensor if replaces_missing and tensor.dtype.kind == "f" else tensor.map(_derived)
        case "IsNaN":
            return tensor.map(_is_missing, bool)
        case "Where":
            branch = operands[2]
            return elementwise(_choice, operands, branch.dtype)
    if operator not in _ELEMENTWISE:
        return None
    dtype = next(operand.dtype for operand in operands if operand is not None)
    can_wrap_around = dtype.kind in "iu" and operator not in _COMPARISONS
    rule = {"Mul": _product, "Div": _quotient}.get(operator)
    rule = (
        _derived if can_wrap_around else rule or (_monotone if operator in _MONOTONE else _derived)
    )
    return elementwise(rule, operands, bool if operator in _PREDICATES else dtype)


def _is_missing(column: Column) -> Column:
    if not column.is_monotone:
        return _derived(column)
    # A monotone column is a number whenever its source is one.
    return Column(column.sources, is_monotone=True, is_lookup=True, tells_missing=True)


def _cast(tensor: Tensor, dtype: np.dtype[Any]) -> Tensor:
    if dtype == tensor.dtype:
        return tensor
    if dtype not in _WIDE_TYPES or tensor.dtype == object:
        return tensor.map(_derived, dtype)
    if dtype.kind == "f" or np.can_cast(tensor.dtype, dtype):
        return replace(tensor, dtype=dtype)
    # A number beyond the range of an integer may become any integer.
    return tensor.map(lambda column: replace(column, is_monotone=False), dtype)


def _mix(node: Node, operands: Sequence[Any], output: str) -> Tensor | None:
    """Follow an operator that combines several entries of a sample."""
    tensor: Tensor = operands[0]
    attributes = node.attributes
    keeps_axes = bool(attributes.get("keepdims", 1))

    def combined(columns: list[Column]) -> Column:
        return _derived(*columns)

    def matrix(width: int, dtype: Any = np.float32) -> Tensor:
        if tensor.entries.ndim != 2:
            raise ValueError("a vector would be read as one sample")
        return tensor.with_row([combined(tensor.row)] * width, dtype)

    if node.operator in _REDUCTIONS:
        return reduce(combined, tensor, axes_of(node, operands), keeps_axes)
    are_others_constant = not any(isinstance(operand, Tensor) for operand in operands[1:])
    match node.operator:
        case "ReduceMax":
            return reduce(_greatest, tensor, axes_of(node, operands), keeps_axes)
        case "ArgMax" | "ArgMin":
            positions = reduce(combined, tensor, attributes.get("axis", 0), keeps_axes)
            return replace(positions, dtype=np.dtype(np.int64))
        case "Normalizer":
            return matrix(len(tensor.row))
        case "Softmax" | "LogSoftmax" | "LpNormalization":
            tensor.inner_axis(attributes.get("axis", -1))
            return matrix(len(tensor.row), tensor.dtype)
        case "MatMul" | "Gemm" if are_others_constant and not attributes.get("transA"):
            _, width = (operands[1].T if attributes.get("transB") else operands[1]).shape
            return matrix(width, tensor.dtype)
        case "LinearRegressor":
            return matrix(attributes.get("targets", 1))
        case "TreeEnsembleRegressor":
            return matrix(attributes.get("n_targets", 1))
        case "LinearClassifier" | "TreeEnsembleClassifier" if output == node.outputs[1]:
            [labels] = (value for name, value in attributes.items() if "classlabels" in name)
            return matrix(len(labels))
    return None
