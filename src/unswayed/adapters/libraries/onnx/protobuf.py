"""Reading the parts of an ONNX graph's protobuf messages as plain Python values."""

from typing import Any

from onnx import TensorProto, helper, numpy_helper

# A cast to one of these keeps every value.
FULL_PRECISION_TYPES = TensorProto.FLOAT, TensorProto.DOUBLE


def attributes_of(node: Any) -> dict[str, Any]:
    """Return a node's attributes, with tensors as arrays and single strings as text."""
    attributes = {}
    for attribute in node.attribute:
        value = helper.get_attribute_value(attribute)
        if isinstance(value, TensorProto):
            value = numpy_helper.to_array(value)
        elif isinstance(value, bytes):
            value = value.decode(errors="replace")
        attributes[attribute.name] = value
    return attributes


def initializers_of(graph: Any) -> dict[str, Any]:
    """Return the graph's stored tensors as arrays, by name."""
    return {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
