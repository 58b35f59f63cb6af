"""Opening an ONNX model, and running it with ONNX Runtime.

The adapter imports this module before it knows whether ONNX is installed, so the libraries are
imported only when a model is opened.
"""

import re
from collections.abc import Iterator
from functools import cached_property, partial
from importlib import import_module
from math import ceil
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_matrix

from unswayed.adapters.inputs import InputConverter
from unswayed.models.encoder import FeatureEncoder
from unswayed.threats import Threat
from unswayed.util.arrays import BoolArray

# How ONNX Runtime names the types of outputs. The last kind of score comes from a ZipMap.
_SCORE_TYPES = "tensor(float)", "tensor(double)", "seq(map("
_LABEL_TYPES = re.compile(r"tensor\((u?int\d+|bool|string)\)")
# The outputs that `unswayed export` writes.
_EXPORTED_OUTPUTS = "score", "malicious", "floor", "certified"
_LOG_FATAL_ONLY = 4


class OnnxModel:
    """An ONNX model with one input, which has a row for each sample.

    The constructor raises ValueError for a model of any other shape.

    Attributes
    ----------
    graph : onnx.GraphProto
    score_output : str
        The name of the first output that holds scores or probabilities.
    label_output : str or None
        The name of the first output that holds labels.
    classes_, n_features_in_, feature_names
        As in scikit-learn and XGBoost. The last two are None if the model does not record them.
    is_half_precision : bool
        Whether the input or any weight is float16 or bfloat16.
    encoder : FeatureEncoder or None
        For a graph from `unswayed export`, its mapping from names to columns.
    own_threat : Threat or None
        For such a graph, the threat that it was trained against.
    exported_outputs : list of str
        For such a graph, those of the exported outputs that it still has.
    """

    def __init__(self, content: bytes) -> None:
        onnx = import_module("onnx")
        self._content = content
        proto = onnx.load_from_string(content)
        tensors = list(_all_tensors(proto))
        if any(map(_is_external, tensors)):
            raise ValueError("its weights lie in other files, which are never opened")
        inputs = self._session.get_inputs()
        outputs = self._session.get_outputs()
        if len(inputs) != 1 or len(inputs[0].shape) != 2:
            raise ValueError("it must have one input, of the shape (rows, features)")
        score_outputs = [output.name for output in outputs if output.type.startswith(_SCORE_TYPES)]
        if not score_outputs:
            raise ValueError("no output is a score or a probability")
        label_outputs = (output.name for output in outputs if _LABEL_TYPES.fullmatch(output.type))
        self.graph = proto.graph
        self.score_output: str = score_outputs[0]
        self.label_output: str | None = next(label_outputs, None)
        self.classes_ = np.array(_class_labels(proto.graph) or [0, 1])

        # A dimension that is not fixed is a name or None.
        n_rows, n_columns = inputs[0].shape
        self._input_name = inputs[0].name
        self._batch_size = n_rows if isinstance(n_rows, int) and n_rows > 0 else None
        self.n_features_in_ = n_columns if isinstance(n_columns, int) else None
        declared = next(value for value in proto.graph.input if value.name == self._input_name)
        input_type = declared.type.tensor_type.elem_type
        self._input_dtype = onnx.helper.tensor_dtype_to_np_dtype(input_type)
        types = {input_type, *(tensor.data_type for tensor in tensors)}
        self.is_half_precision = bool(types & {onnx.TensorProto.FLOAT16, onnx.TensorProto.BFLOAT16})

        metadata = {entry.key: entry.value for entry in proto.metadata_props}
        self.feature_names = _decode_names(metadata.get("feature_names"))
        self.encoder = _exported_encoder(metadata, self.feature_names)
        self.own_threat = msgspec.json.decode(
            metadata.get("unswayed.threat", "null"), type=Threat | None
        )
        self.exported_outputs: list[str] = []
        if self.encoder:
            self.exported_outputs = [out.name for out in outputs if out.name in _EXPORTED_OUTPUTS]
            if "score" not in self.exported_outputs:
                raise ValueError("it lacks the output `score`, which `export` wrote")
            self.score_output = "score"
            self.label_output = "malicious" if "malicious" in self.exported_outputs else None

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the runtime session, which cannot be pickled and is made again on demand."""
        return {key: value for key, value in vars(self).items() if key != "_session"}

    def output(self, name: str | None, X: csr_matrix) -> NDArray[Any]:
        """Return the named output, with a row for each sample in X."""
        return InputConverter("dense").predict_batched(partial(self._run, name), X)

    def certified(self, X: csr_matrix) -> BoolArray:
        """Return the output `certified` of an exported graph."""
        return self.output("certified", X)[:, 0] > 0

    def _run(self, name: str | None, rows: NDArray[Any]) -> NDArray[Any]:
        # If the graph fixes its batch size, the last batch is filled up with repeated rows.
        batch_size = self._batch_size or len(rows)
        n_padded = ceil(len(rows) / batch_size) * batch_size
        padded = np.resize(rows, (n_padded, rows.shape[1])).astype(self._input_dtype)
        results = []
        for start in range(0, n_padded, batch_size):
            batch = padded[start : start + batch_size]
            [result] = self._session.run([name], {self._input_name: batch})
            if isinstance(result, list):  # a ZipMap gives a dict for each row
                result = [[row[label] for label in self.classes_.tolist()] for row in result]
            results.append(np.atleast_1d(result))
        return np.concatenate(results)[: len(rows)]

    @cached_property
    def _session(self) -> Any:
        runtime = import_module("onnxruntime")
        options = runtime.SessionOptions()
        options.intra_op_num_threads = 1  # so that sums are always added in the same order
        options.log_severity_level = _LOG_FATAL_ONLY
        # A fallback would print a banner, and then try the same provider again.
        return runtime.InferenceSession(
            self._content, options, providers=["CPUExecutionProvider"], enable_fallback=False
        )


def _all_tensors(message: Any) -> Iterator[Any]:
    """Yield every tensor in a protobuf message, at any depth."""
    if message.DESCRIPTOR.name == "TensorProto":
        yield message
        return
    for field, value in message.ListFields():
        if field.message_type:
            children = [value] if hasattr(value, "ListFields") else value
            for child in children:
                yield from _all_tensors(child)


def _is_external(tensor: Any) -> bool:
    return bool(tensor.data_location or tensor.external_data)


def _class_labels(graph: Any) -> list[Any] | None:
    """Return the labels of a ZipMap or a classifier, or a network's stored list of classes."""
    for node in reversed(graph.node):
        for attribute in node.attribute:
            if attribute.name.startswith("classlabels_") and (attribute.ints or attribute.strings):
                return list(attribute.ints) or [label.decode() for label in attribute.strings]
    for tensor in graph.initializer:
        if tensor.name == "classes":
            return list(import_module("onnx").numpy_helper.to_array(tensor).tolist())
    return None


def _decode_names(text: str | None) -> list[str] | None:
    """Decode a JSON list of names, or return None if another tool has put something else there."""
    try:
        return msgspec.json.decode(text or "", type=list[str])
    except msgspec.MsgspecError:
        return None


def _exported_encoder(
    metadata: dict[str, str], features: list[str] | None
) -> FeatureEncoder | None:
    """Return the encoder that `unswayed export` recorded, or None for any other graph."""
    if "unswayed.swaps" not in metadata:
        return None
    swaps = msgspec.json.decode(metadata["unswayed.swaps"], type=Threat).only_swaps
    if not features or list(dict.fromkeys(map(swaps.normal_form, features))) != features:
        raise ValueError("its features are not distinct normal forms")
    vocabulary = _decode_names(metadata.get("unswayed.vocabulary")) or features
    return FeatureEncoder(swaps, vocabulary, features)
