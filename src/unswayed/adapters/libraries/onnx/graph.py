"""Converting an ONNX graph to the IR, by evaluating it symbolically from its input to its score.

Every operator on the way must be in the table in `operators`, so nothing can hide in a branch that
the fidelity check's samples do not take. Only shapes go unchecked: a wrong one shows on any sample.
"""

from typing import Any, NamedTuple

from unswayed.adapters.libraries.onnx.operators import (
    OPERATORS,
    Features,
    Layers,
    Maximum,
    Probability,
    TreeSum,
    single_score,
)
from unswayed.adapters.libraries.onnx.protobuf import attributes_of, initializers_of, producers_of
from unswayed.errors import UnsupportedModelError, UnswayedError
from unswayed.models.detector_model import Submodel
from unswayed.models.or_features import OrFeatures
from unswayed.models.relu_network import ReLUNetwork
from unswayed.models.tree_ensemble import Tree, TreeEnsemble
from unswayed.util.text import quote

_STANDARD_DOMAINS = "", "ai.onnx", "ai.onnx.ml"


class ConvertedGraph(NamedTuple):
    """The IR of a graph's score output."""

    submodels: list[Submodel]
    """Their greatest margin is the score. Of two columns, it is the second minus the first."""
    is_sigmoid: bool
    """Whether the graph goes on to turn that score into a probability."""


def convert_graph(graph: Any, output: str, n_features: int, sign: int) -> ConvertedGraph:
    """Convert `sign` times the named output. Raises UnsupportedModelError if that is impossible."""
    evaluator = _Evaluator(graph, n_features)
    try:
        value = evaluator.evaluate(output)
        is_sigmoid = isinstance(value, Probability) and not value.is_complement
        score = value.logit if is_sigmoid else value
        # The negation of a maximum is a minimum, which the IR cannot express.
        scores = score.scores if isinstance(score, Maximum) and sign > 0 else [score]
        submodels = [_to_submodel(single_score(score), sign) for score in scores]
    except UnswayedError as error:
        raise UnsupportedModelError(error) from error
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        raise UnsupportedModelError("its graph has an unusual shape") from error
    return ConvertedGraph(submodels, is_sigmoid)


class _Evaluator:
    """Computes the symbolic value of each name in a graph, once and on demand."""

    def __init__(self, graph: Any, n_features: int) -> None:
        self._producers = producers_of(graph)
        self._values: dict[str, Any] = {value.name: Features(n_features) for value in graph.input}
        self._values |= initializers_of(graph)

    def evaluate(self, name: str) -> Any:
        if name in self._values:
            return self._values[name]
        node = self._producers[name]
        operator = OPERATORS.get(node.op_type) if node.domain in _STANDARD_DOMAINS else None
        # A classifier's first output is its label, and its second holds the scores.
        understood_output = 1 if node.op_type.endswith("Classifier") else 0
        if operator is None or node.output[understood_output] != name:
            raise UnsupportedModelError(f"its graph has the operator {quote(node.op_type)}")
        attributes = attributes_of(node)
        # An empty name stands for an optional input that was left out.
        inputs = [self.evaluate(input_name) for input_name in node.input if input_name]
        value = operator(attributes, *inputs)
        if value is None:
            raise UnsupportedModelError(f"its graph uses {quote(node.op_type)} in an unusual way")
        self._values[name] = value
        return value


def _to_submodel(score: TreeSum | Layers, sign: int) -> Submodel:
    features = score.features
    or_features = None
    if features.or_groups:
        or_features = OrFeatures(features.or_groups, features.n_inputs)
    if isinstance(score, TreeSum):
        trees = [Tree(tree.nodes, [sign * leaf for leaf in tree.leaves]) for tree in score.trees]
        ensemble = TreeEnsemble(trees, features.n_columns)
        return Submodel(ensemble, threshold=-sign * score.constant, or_features=or_features)
    *hidden, (weight, bias) = score.layers
    network = ReLUNetwork([*hidden, (sign * weight, sign * bias)])
    return Submodel(network, threshold=0.0, or_features=or_features)
