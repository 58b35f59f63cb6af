"""An ONNX model, run by ONNX Runtime. Its verdict is its score against a cut-off."""

from functools import cached_property
from importlib import import_module
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_matrix
from scipy.special import logit

from unswayed.auditing.feeding import Feed, difference
from unswayed.auditing.functions import SATURATION, look_like_probabilities
from unswayed.auditing.subject import Adapter
from unswayed.errors import UnswayedError, listed, warn
from unswayed.models.foreign import UnreadError
from unswayed.models.rows import Floats
from unswayed.models.scorer import Part, Sight
from unswayed.threats import Threat

_SCORES = "tensor(float)", "tensor(double)", "seq(map("
_EXPORTED = "The audit takes it that every name is put in the normal form that was exported."


class OnnxModel:
    """Has the attributes by which a scikit-learn classifier tells its columns and classes."""

    def __init__(self, content: bytes) -> None:
        self._content = content
        model = import_module("onnx").load_from_string(content)
        if any(map(_lies_outside, _tensors(model))):
            raise ValueError("its weights lie in other files, which are never opened")
        inputs, outputs = self._session.get_inputs(), self._session.get_outputs()
        if len(inputs) != 1 or len(inputs[0].shape) != 2:
            raise ValueError("it must have one input, of the shape (rows, features)")
        scores = [output.name for output in outputs if output.type.startswith(_SCORES)]
        if not scores:
            raise ValueError("no output is a score or a probability")
        self.output, self.graph = scores[0], model.graph
        self.label = next(
            (
                o.name
                for o in outputs
                if o.type.endswith(("int64)", "string)")) and o.name not in scores
            ),
            None,
        )
        self._input, (height, width) = inputs[0].name, inputs[0].shape
        self._height = height if isinstance(height, int) and height > 0 else None
        kind = next(i for i in model.graph.input if i.name == self._input).type.tensor_type
        self._dtype = import_module("onnx").helper.tensor_dtype_to_np_dtype(kind.elem_type)
        self.n_features_in_ = width if isinstance(width, int) else None
        self.classes_ = np.array(_classes(model.graph) or [0, 1])
        about = {entry.key: entry.value for entry in model.metadata_props}
        self.feature_names = _names(about.get("feature_names"))
        self.sight = _sight(about, self.feature_names)
        self.own_threat = msgspec.json.decode(
            about.get("unswayed.threat", "null"), type=Threat | None
        )

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "_session"}

    def predict(self, rows: NDArray[Any]) -> NDArray[Any]:
        """The model's own labels."""
        return self._run(self.label, rows)

    def scores(self, rows: NDArray[Any]) -> NDArray[Any]:
        return self._run(self.output, rows)

    def _run(self, output: str | None, rows: NDArray[Any]) -> NDArray[Any]:
        step, answers = self._height or len(rows), []
        padded = np.resize(rows, (-(-len(rows) // step) * step, rows.shape[1])).astype(self._dtype)
        for start in range(0, len(padded), step):
            [answer] = self._session.run([output], {self._input: padded[start : start + step]})
            if isinstance(answer, list):  # a ZipMap
                answer = [[row[label] for label in self.classes_.tolist()] for row in answer]
            answers.append(np.atleast_1d(answer))
        return np.concatenate(answers)[: len(rows)]

    @cached_property
    def _session(self) -> Any:
        runtime = import_module("onnxruntime")
        options = runtime.SessionOptions()
        # One thread adds in one order.
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        # A fallback would print a banner, and then try the same provider again.
        return runtime.InferenceSession(
            self._content, options, providers=["CPUExecutionProvider"], enable_fallback=False
        )


def adapt_onnx(
    model: OnnxModel, probes: csr_matrix, malicious: object, threshold: float | None
) -> Adapter:
    from unswayed.models.foreign.graphs import read_graph

    feed, sign = Feed("dense"), 1 if model.classes_[1] == malicious else -1
    answers = feed.scores(model.scores, probes)
    try:
        reading = read_graph(model.graph, model.output, probes.shape[1], sign)
        is_sigmoid = reading.is_sigmoid
    except UnreadError as error:
        reading, unread, is_sigmoid = None, error, False

    def read() -> list[Part]:
        if reading is None:
            raise unread
        return reading.parts

    is_share = is_sigmoid or (not model.sight and look_like_probabilities(answers))
    if is_share and not is_sigmoid and threshold is None and answers.shape[1] == 1:
        warn("Every score lies from 0 to 1, so the cut-off is taken as 0.5. Or give --threshold.")

    def output(X: csr_matrix) -> Floats:
        scores = feed.scores(model.scores, X)
        if not is_share:
            return sign * difference(scores)
        return (
            scores[:, -1]
            if sign > 0
            else scores[:, 0]
            if scores.shape[1] == 2
            else 1 - scores[:, 0]
        )

    def raw(X: csr_matrix) -> Floats:
        logits: Floats = logit(output(X).clip(1e-30, 1 - 1e-15))
        return logits

    cut = 0.5 * is_share if threshold is None else threshold
    if model.label and threshold is None:
        flags, margins = feed.ask(model.predict, probes)[:, 0] == malicious, output(probes) - cut
        if np.any((flags != (margins > 0)) & (np.abs(margins) > 1e-5)):
            raise UnswayedError(
                f"The model's {listed([model.label])} is not its {listed([model.output])} cut at "
                f"{cut:g}. Give the --threshold at which you cut that score."
            )
    notes = (f"A row counts as malicious where the output {listed([model.output])} says so.",)
    notes = (_EXPORTED,) if model.sight else notes
    if is_sigmoid:
        return Adapter(output, cut, read, raw=raw, saturation=SATURATION, notes=notes)
    # A tree's two columns are p and 1 - p, or s and -s, and the reading is of their difference.
    if reading and is_share and answers.shape[1] == 2:
        return Adapter(lambda X: 2 * output(X) - 1, 2 * cut - 1, read, notes=notes)
    return Adapter(output, cut, read, notes=notes)


def _tensors(message: Any) -> Any:
    """Every tensor anywhere in a protobuf message."""
    if message.DESCRIPTOR.name == "TensorProto":
        yield message
        return
    for field, value in message.ListFields():
        if field.message_type:
            for inner in [value] if hasattr(value, "ListFields") else value:
                yield from _tensors(inner)


def _lies_outside(tensor: Any) -> bool:
    return bool(tensor.data_location or tensor.external_data)


def _classes(graph: Any) -> list[Any] | None:
    """Of a ZipMap or a classifier, or those that a network's converter looks its label up in."""
    for attribute in (a for node in reversed(graph.node) for a in node.attribute):
        if attribute.name.startswith("classlabels_") and (attribute.ints or attribute.strings):
            return list(attribute.ints) or [label.decode() for label in attribute.strings]
    for tensor in graph.initializer:
        if tensor.name == "classes":
            return list(import_module("onnx").numpy_helper.to_array(tensor).tolist())
    return None


def _names(text: str | None) -> list[str] | None:
    try:
        return msgspec.json.decode(text or "", type=list[str])
    except msgspec.MsgspecError:
        return None  # another tool's use of the key


def _sight(about: dict[str, str], features: list[str] | None) -> Sight | None:
    """Of a model that `export` wrote."""
    if "unswayed.swaps" not in about:
        return None
    view = msgspec.json.decode(about["unswayed.swaps"], type=Threat).only_swaps
    if not features or list(dict.fromkeys(map(view.normal_form, features))) != features:
        raise ValueError("its features are not distinct normal forms")
    return Sight(view, _names(about.get("unswayed.vocabulary")) or features, features)
