"""ONNX graphs over numbers and categories, on synthetic data, and their verdicts."""

import warnings
from functools import cache

import numpy as np
import onnxruntime
import pandas as pd
from onnx import ValueInfoProto, helper, numpy_helper
from skl2onnx import to_onnx
from sklearn import ensemble, linear_model, naive_bayes, preprocessing
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.feature_selection import SelectKBest
from sklearn.impute import SimpleImputer
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier

_rng = np.random.default_rng(0)
NAMES = ["a", "b", "c", "d"]
NUMBERS = _rng.integers(0, 5, (200, 4)).astype(np.float32)
LABELS = (NUMBERS @ [1, -0.8, 0.6, 0] + _rng.normal(size=200) > 1.2).astype(int)
WITH_GAPS = np.where(_rng.random(NUMBERS.shape) < 0.1, np.float32("nan"), NUMBERS)
FRAME = pd.DataFrame(
    {
        "a": WITH_GAPS[:, 0],
        "b": NUMBERS[:, 1].astype(np.int64),
        "c": np.array(["none", "upx", "mew", "fsg", "aspack"], object)[NUMBERS[:, 2].astype(int)],
        "d": NUMBERS[:, 3].astype(np.int64) * 7,
    }
)


def logistic():
    return linear_model.LogisticRegression()


def tree():
    return DecisionTreeClassifier(max_depth=4, random_state=0)


def boosting():
    return ensemble.GradientBoostingClassifier(n_estimators=6, learning_rate=0.5, random_state=0)


def scaled_columns(encoder):
    scaler = make_pipeline(SimpleImputer(), preprocessing.StandardScaler())
    return make_column_transformer((scaler, ["a", "b"]), (encoder, ["c", "d"]))


def one_hot(**options):
    return preprocessing.OneHotEncoder(**{"handle_unknown": "ignore", **options})


# Each entry has the samples to fit on, and a function that returns the steps of a pipeline.
PIPELINES = {
    "forest": (NUMBERS, lambda: [ensemble.RandomForestClassifier(5, max_depth=3, random_state=0)]),
    "boosting": (NUMBERS, lambda: [boosting()]),
    "boosting with gaps": (
        WITH_GAPS,
        lambda: [ensemble.HistGradientBoostingClassifier(max_iter=5, learning_rate=0.5)],
    ),
    "logistic": (NUMBERS, lambda: [logistic()]),
    "scaled logistic in float64": (
        NUMBERS.astype(float),
        lambda: [preprocessing.StandardScaler(), logistic()],
    ),
    "scalers and trees": (
        WITH_GAPS,
        lambda: [
            SimpleImputer(),
            preprocessing.RobustScaler(),
            preprocessing.MinMaxScaler(clip=True),
            SelectKBest(k=3),
            boosting(),
        ],
    ),
    "principal components": (NUMBERS, lambda: [PCA(3), logistic()]),
    "perceptron": (
        NUMBERS,
        lambda: [
            preprocessing.StandardScaler(),
            MLPClassifier((4, 3), solver="lbfgs", max_iter=20, random_state=0),
        ],
    ),
    "huber": (
        NUMBERS,
        lambda: [linear_model.SGDClassifier("modified_huber", alpha=0.1, random_state=0)],
    ),
    "gaussian": (NUMBERS, lambda: [naive_bayes.GaussianNB()]),
    "multinomial": (NUMBERS, lambda: [naive_bayes.MultinomialNB()]),
    "complement": (NUMBERS, lambda: [naive_bayes.ComplementNB()]),
    "bernoulli": (NUMBERS, lambda: [naive_bayes.BernoulliNB(binarize=2)]),
    "categorical": (NUMBERS.astype(np.int64), lambda: [naive_bayes.CategoricalNB()]),
    "bagged trees": (
        NUMBERS,
        lambda: [ensemble.BaggingClassifier(tree(), 3, max_features=3, random_state=0)],
    ),
    "bagged logistic": (
        NUMBERS,
        lambda: [ensemble.BaggingClassifier(logistic(), 2, random_state=0)],
    ),
    "voting": (
        NUMBERS,
        lambda: [
            ensemble.VotingClassifier(
                [("linear", logistic()), ("tree", tree()), ("bayes", naive_bayes.GaussianNB())],
                voting="soft",
                weights=np.array([2, 1, 1]),
                flatten_transform=False,
            )
        ],
    ),
    "sigmoid calibration": (NUMBERS, lambda: [CalibratedClassifierCV(LinearSVC(), cv=2)]),
    "isotonic calibration": (
        NUMBERS,
        lambda: [CalibratedClassifierCV(logistic(), method="isotonic", cv=2)],
    ),
    "one-hot and trees": (FRAME, lambda: [scaled_columns(one_hot()), boosting()]),
    "one-hot and logistic": (FRAME, lambda: [scaled_columns(one_hot()), logistic()]),
    "strict one-hot": (
        FRAME,
        lambda: [scaled_columns(one_hot(handle_unknown="error", drop="first")), logistic()],
    ),
    "ordinal": (
        FRAME,
        lambda: [
            scaled_columns(
                preprocessing.OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1)
            ),
            tree(),
        ],
    ),
}


def convert(steps, samples, labels=LABELS):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        pipeline = make_pipeline(*steps).fit(samples, labels)
        # ZipMap cannot take float64.
        is_double = np.asarray(samples).dtype == np.float64
        options = {id(steps[-1]): {"zipmap": False}} if is_double else None
        return to_onnx(pipeline, samples[:1], options=options)


@cache
def pipeline_graph(kind):
    """Return the graph of one of PIPELINES, and its samples as a DataFrame."""
    samples, make_steps = PIPELINES[kind]
    return convert(make_steps(), samples), pd.DataFrame(samples, columns=NAMES)


def first_output(graph):
    """Return a function from a DataFrame to the graph's first output, by ONNX Runtime alone."""
    session = onnxruntime.InferenceSession(graph.SerializeToString())
    types = {
        value.name: helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type)
        for value in graph.graph.input
    }

    def run(frame):
        parts = {name: frame if len(types) == 1 else frame[[name]] for name in types}
        feed = {name: part.to_numpy().astype(types[name]) for name, part in parts.items()}
        for name, values in feed.items():
            assert values.dtype.kind != "i" or np.array_equal(values, parts[name])
        return np.ravel(session.run(None, feed)[0])

    return run


def graph_from_nodes(nodes, dtype=np.float32, width=4, outputs=("y",), ml_version=3, **constants):
    """Build a model on the input x. Each node is (operator, inputs, outputs, attributes)."""
    element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    graph = helper.make_graph(
        [helper.make_node(kind, a.split(), b.split(), **more) for kind, a, b, more in nodes],
        "graph",
        [helper.make_tensor_value_info("x", element, [None, width])],
        [ValueInfoProto(name=name) for name in outputs],
        [numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()],
    )
    opsets = [helper.make_opsetid("", 18), helper.make_opsetid("ai.onnx.ml", ml_version)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)
