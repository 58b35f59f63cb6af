"""Finding one's way in an ONNX graph, and running a part of it."""

from collections.abc import Collection, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from onnx import ValueInfoProto, helper

from unswayed.adapters.libraries.onnx.inputs import GraphInput
from unswayed.adapters.libraries.onnx.protobuf import attributes_of, initializers_of
from unswayed.adapters.libraries.onnx.runtime import Runner

_STANDARD_DOMAINS = "", "ai.onnx", "ai.onnx.ml"
# What these compute from constants is a constant. That is not so of a random operator, or of one
# with a body, which can read any value of the graph.
_FOLDED_OPERATORS = frozenset(
    {"Constant", "Identity", "Cast", "Reshape", "Transpose", "Squeeze", "Unsqueeze", "Concat"}
    | {"Add", "Sub", "Mul", "Div", "Neg", "Exp", "Log", "Sqrt", "ReduceSum", "LabelEncoder"}
)


class Node(NamedTuple):
    """One operator of a graph. An empty name stands for an optional input that was left out."""

    operator: str
    """Its type. Outside the standard domains, that starts with the domain."""
    inputs: list[str]
    outputs: list[str]
    attributes: dict[str, Any]


class Graph:
    """The nodes and the constants of an ONNX model, by the names of their values."""

    def __init__(self, proto: Any, inputs: Sequence[GraphInput], batch_size: int | None) -> None:
        self.inputs = inputs
        self.batch_size = batch_size
        self.producer_name: str = proto.producer_name
        self._proto = proto
        self._constants: dict[str, NDArray[Any] | None] = initializers_of(proto.graph)
        self._positions = {
            output: position
            for position, node in enumerate(proto.graph.node)
            for output in node.output
            if output
        }

    @cached_property
    def nodes(self) -> list[Node]:
        nodes = []
        for node in self._proto.graph.node:
            prefix = "" if node.domain in _STANDARD_DOMAINS else f"{node.domain}."
            operator = prefix + node.op_type
            nodes.append(Node(operator, list(node.input), list(node.output), attributes_of(node)))
        return nodes

    def producer(self, name: str, *operators: str) -> Node | None:
        """Return the node that computes a value. If operators are given, it must be one of them."""
        node = self.nodes[self._positions[name]] if name in self._positions else None
        return node if node and (not operators or node.operator in operators) else None

    def constant(self, name: str) -> NDArray[Any] | None:
        """Return a value, or None if it may depend on the graph's inputs."""
        if name not in self._constants:
            node = self.producer(name, *_FOLDED_OPERATORS)
            value = None
            if node and isinstance(node.attributes.get("value"), np.ndarray):
                value = node.attributes["value"]
            elif node and all(self.constant(used) is not None for used in node.inputs if used):
                [value] = self.part([name]).run([name], {})
            self._constants[name] = value
        return self._constants[name]

    def is_number(self, name: str, number: float) -> bool:
        """Return whether a value is the constant `number` in every entry."""
        constant = self.constant(name)
        return constant is not None and bool(np.all(constant == number))

    def lineage(self, name: str, operators: Collection[str]) -> Iterator[str]:
        """Yield a value, and the first input of its node for as long as that is one of these."""
        yield name
        while node := self.producer(name, *operators):
            name = node.inputs[0]
            yield name

    def softmax_input(self, node: Node) -> str | None:
        """Return x if the node computes `exp(x - logsumexp(x))` by rows, as naive Bayes does."""
        difference = self.producer(node.inputs[0], "Sub") if node.operator == "Exp" else None
        if difference is None:
            return None
        scores, subtracted = difference.inputs
        *_, origin = self.lineage(subtracted, ["Reshape"])
        total = self.producer(origin, "ReduceLogSumExp")
        return scores if total and total.inputs[0] == scores and self.is_by_row(total) else None

    def is_by_row(self, reduction: Node) -> bool:
        """Return whether a node reduces each row of a matrix."""
        axes = reduction.attributes.get("axes")
        if axes is None and len(reduction.inputs) > 1:
            axes = self.constant(reduction.inputs[1])
        return axes is not None and np.ravel(axes).tolist() in ([1], [-1])

    def part(self, outputs: Sequence[str]) -> Runner:
        """Return the part of the model that computes some of its values."""
        graph = self._proto.graph
        needed = set()
        pending = list(outputs)
        while pending:
            name = pending.pop()
            if name not in needed:
                needed.add(name)
                if node := self.producer(name):
                    pending += node.inputs
        positions = sorted({self._positions[name] for name in needed & self._positions.keys()})
        part = helper.make_graph(
            nodes=[graph.node[position] for position in positions],
            name="part",
            inputs=[value for value in graph.input if value.name in needed],
            outputs=[ValueInfoProto(name=name) for name in outputs],
            initializer=[tensor for tensor in graph.initializer if tensor.name in needed],
        )
        for node in part.node:
            for attribute in node.attribute:
                # A verifier may try any number, so an unseen category must not raise an error.
                if node.op_type == "OneHotEncoder" and attribute.name == "zeros":
                    attribute.i = 1
        model = helper.make_model(
            part, opset_imports=self._proto.opset_import, ir_version=self._proto.ir_version
        )
        return Runner(model.SerializeToString())
