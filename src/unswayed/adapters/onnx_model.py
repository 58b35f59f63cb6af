"""An ONNX model, run by ONNX Runtime. Its verdict is its label, or its score against a cut-off."""

import re
from dataclasses import replace
from functools import cached_property, partial
from importlib import import_module
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_matrix, vstack

from unswayed.adapters.exports import broken_output
from unswayed.adapters.fidelity import Adapter, probe_rows
from unswayed.adapters.functions import SATURATION
from unswayed.adapters.inputs import InputConverter
from unswayed.adapters.verdicts import Classes, ScoreRule
from unswayed.errors import UnsupportedModelError, UnswayedError
from unswayed.models.detector_model import Submodel
from unswayed.models.encoder import FeatureEncoder
from unswayed.threats import Threat
from unswayed.util.arrays import BoolArray
from unswayed.util.text import format_list, quoted

_SCORES = "tensor(float)", "tensor(double)", "seq(map("
_LABELS = re.compile(r"tensor\((u?int\d+|bool|string)\)")
_TOLERANCE = 1e-5
_EXPORTED_OUTPUTS = "score", "malicious", "floor", "certified"
_HALF_PRECISION_TYPES = 10, 16  # FLOAT16 and BFLOAT16 in TensorProto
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
        labels = (o.name for o in outputs if _LABELS.fullmatch(o.type))
        self.label = next(labels, None)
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
        self.exported_outputs = [
            o.name for o in outputs if self.sight and o.name in _EXPORTED_OUTPUTS
        ]
        if self.sight:
            self.output = "score"
            self.label = "malicious" if "malicious" in self.exported_outputs else None
            if self.output not in self.exported_outputs:
                raise ValueError("it lacks the output `score`, which `export` wrote")
        types = {kind.elem_type, *(tensor.data_type for tensor in _tensors(model))}
        self.is_half_precision = not types.isdisjoint(_HALF_PRECISION_TYPES)

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "_session"}

    def predict(self, rows: NDArray[Any]) -> NDArray[Any]:
        """The model's own labels."""
        return self.run(self.label, rows)

    def scores(self, rows: NDArray[Any]) -> NDArray[Any]:
        return self.run(self.output, rows)

    def certified(self, X: csr_matrix) -> BoolArray:
        """Return the output `certified` of a graph that `export` wrote."""
        return InputConverter("dense").predict_batched(partial(self.run, "certified"), X)[:, 0] > 0

    def run(self, output: str | None, rows: NDArray[Any]) -> NDArray[Any]:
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
    model: OnnxModel, rows: csr_matrix, classes: Classes, threshold: float | None
) -> Adapter:
    from unswayed.adapters.onnx_graph import read_graph
    from unswayed.adapters.onnx_trees import numeric_columns

    feed, sign, probes = InputConverter("dense"), classes.sign, probe_rows(rows)
    try:
        if model.is_half_precision:
            raise UnsupportedModelError(
                "it computes in half precision, whose rounding no bound covers"
            )
        reading = read_graph(model.graph, model.output, probes.shape[1], sign)
        is_sigmoid = reading.is_sigmoid
    except UnsupportedModelError as error:
        reading, unread, is_sigmoid = None, error, False

    def read() -> list[Submodel]:
        if reading is None:
            raise unread
        return reading.parts

    are_probabilities = True if is_sigmoid else False if model.sight else None
    ask = partial(feed.predict_batched, model.scores)
    rule = ScoreRule.from_probes(ask, probes, sign, threshold, are_probabilities)
    adapter = Adapter(rule.output, rule.cut, read, rule.flags)
    if is_sigmoid:
        adapter = replace(adapter, raw=rule.logit, saturation=SATURATION)
    elif reading and rule.are_probabilities and (rule.is_pair or sign < 0):
        # A tree's two columns are p and 1 - p, and the reading is of their difference.
        scale = 2 if rule.is_pair else 1
        adapter = replace(adapter, output=lambda X: scale * rule.output(X), cut=scale * rule.cut)

    deciding = model.label if model.label and threshold is None else model.output
    if model.label:
        adapter = _with_label(model, adapter, rule, classes, probes)
    if not (model.sight and model.own_threat):
        note = f"A row counts as malicious where the output {format_list([deciding])} says so."
        numeric = partial(numeric_columns, model.graph, probes.shape[1])
        return replace(adapter, notes=(note, *rule.notes), numeric_columns=numeric)

    outputs = {
        name: partial(feed.predict_batched, partial(model.run, name))
        for name in model.exported_outputs
    }
    parts = reading.parts if reading and sign > 0 else None
    tested = vstack([probes, rows], format="csr")
    fault = broken_output(outputs, parts, model.sight.features, model.own_threat, tested)
    notes = [_EXPORTED, *rule.notes]
    if parts is None and {"floor", "certified"} & outputs.keys():
        notes.append("Its `floor` and `certified` could only be checked against the witnesses.")
    return replace(adapter, doubt=fault and f"{fault}. Export the model again", notes=tuple(notes))


def _with_label(
    model: OnnxModel, adapter: Adapter, rule: ScoreRule, classes: Classes, probes: csr_matrix
) -> Adapter:
    """Let the graph's label decide, unless the user cuts its score at a threshold."""
    from unswayed.adapters.onnx_labels import label_follows_score

    def flags(X: csr_matrix) -> BoolArray:
        found: BoolArray = (
            InputConverter("dense").predict_batched(model.predict, X)[:, 0] == classes.labels[1]
        )
        return found

    def unread() -> list[Submodel]:
        raise UnsupportedModelError(f"its {label} does not plainly follow from its {score}")

    label, score = quoted(model.label), quoted(model.output)
    flagged, scores = flags(probes), rule.output(probes)
    highest_benign = scores[~flagged].max(initial=-np.inf)
    rises_with_label = bool(np.all(scores[flagged] >= highest_benign - _TOLERANCE))
    if rule.threshold is not None:
        if not (rises_with_label or model.sight):
            raise UnswayedError(
                f"The model's {score} does not rise with its malicious class, so it cannot be cut. "
                f"Leave out --threshold, and its {label} decides."
            )
        return adapter
    is_clear = np.abs(scores - rule.cut) > _TOLERANCE
    if not np.any((flagged != rule.flags(probes)) & is_clear):
        cut = 0.5 if rule.are_probabilities else 0.0
        follows = label_follows_score(model.graph, model.label or "", model.output, cut)
        return replace(adapter, predict=flags, read=adapter.read if follows else unread)
    if rises_with_label and not model.sight:
        raise UnswayedError(
            f"The model's {label} is not its {score} cut at {rule.cut:g}. Give the --threshold at "
            "which you cut that score."
        )
    # The score cannot even guide a search, as that of scikit-learn's SVC, which is reversed.
    return Adapter(lambda X: 2.0 * flags(X) - 1, 0.0, unread, flags)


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


def _sight(about: dict[str, str], features: list[str] | None) -> FeatureEncoder | None:
    """Of a model that `export` wrote."""
    if "unswayed.swaps" not in about:
        return None
    view = msgspec.json.decode(about["unswayed.swaps"], type=Threat).only_swaps
    if not features or list(dict.fromkeys(map(view.normal_form, features))) != features:
        raise ValueError("its features are not distinct normal forms")
    return FeatureEncoder(view, _names(about.get("unswayed.vocabulary")) or features, features)
