"""Audits of ONNX models agree with enumeration through ONNX Runtime."""

from functools import cache

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper
from skl2onnx import to_onnx
from sklearn.ensemble import GradientBoostingClassifier, RandomForestRegressor
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.svm import LinearSVC
from support.zoo import NAMES, SPACE, X, Y, ZooModel, small_ensemble
from support.zoo_audits import THREATS, outcomes

from unswayed import UnswayedError, audit

pytestmark = pytest.mark.usefixtures("few_trees")


def graph_of(*nodes, batch_size="n", **constants):
    """Build a model from x to y. Each node is (operator, input names, output name, attributes)."""
    rows = helper.make_tensor_value_info("x", TensorProto.FLOAT, [batch_size, 10])
    score = helper.make_tensor_value_info("y", TensorProto.FLOAT, None)
    weights = [numpy_helper.from_array(np.float32(v), name) for name, v in constants.items()]
    made = [
        helper.make_node(kind, inputs.split(), [output], **more)
        for kind, inputs, output, more in nodes
    ]
    graph = helper.make_graph(made, "g", [rows], [score], weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=10)


def network(outputs, *last, **options):
    """Build a network with one hidden layer, whose `logits` go into the `last` nodes."""
    draw = np.random.default_rng(3).normal
    return graph_of(
        ("Flatten", "x", "flat", {}),
        ("Gemm", "flat w b", "sums", {"transB": 1, "alpha": 0.5, "beta": 2.0}),
        ("Relu", "sums", "units", {}),
        ("Gemm", "units v c", "logits", {}),
        *last,
        w=draw(size=(6, 10)), b=draw(size=6) / 4, v=draw(size=(6, outputs)), c=[0, 2][-outputs:],
        **options,
    )  # fmt: skip


def sklearn_graph(model, labels=Y, **options):
    return to_onnx(model.fit(X, labels), X[:1], options=options or None)


MODELS = {
    "logistic": lambda: sklearn_graph(LogisticRegression()),
    "logistic, malware first": lambda: sklearn_graph(
        LogisticRegression(), np.where(Y, "malware", "safe")
    ),
    "svc": lambda: sklearn_graph(LinearSVC()),
    "forest": lambda: sklearn_graph(small_ensemble(), zipmap=False),
    "forest, malware first": lambda: sklearn_graph(
        small_ensemble(), np.where(Y, "malware", "safe")
    ),
    "regressor": lambda: sklearn_graph(small_ensemble(RandomForestRegressor)),
    "boosting": lambda: sklearn_graph(
        small_ensemble(GradientBoostingClassifier, learning_rate=0.5)
    ),
    "perceptron": lambda: sklearn_graph(MLPClassifier(6, solver="lbfgs", tol=0.1, random_state=0)),
    "one logit": lambda: network(1, ("Identity", "logits", "y", {})),
    "one row at a time": lambda: network(1, ("Sigmoid", "logits", "y", {}), batch_size=1),
    "softmax": lambda: network(2, ("Softmax", "logits", "y", {})),
}


@cache
def case(kind):
    """Return a model with its verdicts, which come from its first output."""
    model = MODELS[kind]()
    session = onnxruntime.InferenceSession(model.SerializeToString())
    first = np.array(
        [session.run(None, {session.get_inputs()[0].name: r[None]})[0][0] for r in SPACE]
    )
    if first.dtype.kind != "f":
        return ZooModel(model, np.isin(first.astype(str), ["1", "malware"]))
    return ZooModel(model, first[:, -1] > (0 if kind == "one logit" else 0.5))


@pytest.mark.parametrize("kind", MODELS)
def test_a_converted_graph_decides_each_sample_as_enumeration_does(kind, without_enumeration):
    found = [
        (result.status, truth) for result, truth in outcomes(case(kind), [THREATS[0], THREATS[4]])
    ]
    assert all(status == truth for status, truth in found)
    assert {status for status, _ in found} == {"proved", "evaded"}


def test_an_operator_that_acts_on_one_row_alone_stops_every_bound():
    """The fidelity check alone could not tell this graph from its linear part."""
    trigger = SPACE[0b1101101011]
    model = graph_of(
        ("MatMul", "x w", "plain", {}),
        ("MatMul", "x key", "match", {}),
        ("Sub", "match least", "over", {}),
        ("Relu", "over", "door", {}),
        ("Sub", "plain door", "y", {}),
        w=np.ones((10, 1)), key=200 * trigger[:, None] - 100, least=100 * trigger.sum() - 50,
    )  # fmt: skip
    row = SPACE[[0b1101101010]]
    report = audit(model, row, [1], "add", feature_names=NAMES)
    assert (report.rows[0].status, "black box" in report.notes[0]) == ("evaded", True)


def test_a_graph_that_cannot_be_converted_is_a_black_box():
    model = sklearn_graph(KNeighborsClassifier(3).set_params(weights="uniform"), zipmap=False)
    flags = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"X": SPACE})[0] == 1
    found = list(outcomes(ZooModel(model, flags), THREATS[:1]))
    assert all(result.status == truth for result, truth in found)
    assert {result.proof for result, _ in found} == {None, "enumeration"}


def test_weights_in_other_files_are_never_opened(run, rows_file):
    onnx.save(MODELS["one logit"](), "m.onnx", save_as_external_data=True, size_threshold=0)
    assert "other files" in run("audit", "m.onnx", rows_file, "--threat", "add").err


def test_a_label_that_is_not_the_scores_asks_for_a_threshold():
    model = network(1, ("Sigmoid", "logits", "y", {}), ("Greater", "y limit", "is", {}), limit=0.9)
    model.graph.node.append(helper.make_node("Cast", ["is"], ["label"], to=TensorProto.INT64))
    model.graph.output.append(helper.make_tensor_value_info("label", TensorProto.INT64, None))
    with pytest.raises(UnswayedError, match="--threshold"):
        audit(model, X, Y, "add", feature_names=NAMES)
