"""ONNX graphs over numbers and categories convert to models that score as ONNX Runtime does."""

from itertools import product

import cloudpickle
import numpy as np
import pandas as pd
import pytest
from onnx import numpy_helper
from scipy.sparse import csr_matrix
from sklearn import ensemble, naive_bayes, preprocessing
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from support.onnx_graphs import (
    FRAME,
    NAMES,
    NUMBERS,
    PIPELINES,
    WITH_GAPS,
    convert,
    first_output,
    graph_from_nodes,
    logistic,
    one_hot,
    pipeline_graph,
    tree,
)

from unswayed import UnswayedError
from unswayed.adapters.dispatch import ModelOptions, adapt
from unswayed.adapters.libraries.onnx import OnnxAdapter
from unswayed.threats import Threat

ML = {"domain": "ai.onnx.ml"}
MODES = "LEQ", "LT", "GTE", "GT", "EQ", "NEQ", "MEMBER"
SMALL_SETS = [0, 2, 1], [2, 3, 1], [0.1, 2, 2.5]
# Given a wide set, ONNX Runtime may cut off a number's fraction before it looks the number up.
WIDE_SETS = [0, 2, 1], [2, 3, 1], [0, 40, 2], [-3, 2**24, -4]
THRESHOLDS = [0, 0.1, 2, 2.5, 40, -3, 2**24]


def target_of(graph, samples, **options):
    frame = pd.DataFrame(samples, columns=NAMES[: samples.shape[1]])
    return adapt(graph, frame, np.ones(len(frame), int), Threat(), ModelOptions(**options))


def kinds_of(graph):
    adapter = OnnxAdapter()
    model = adapter.prepare(graph)
    return adapter.column_kinds(model, model.n_features_in_, None)


def random_trees(operator, modes, dtype, seed):
    """Build trees of three splits on two features. The last split's branches share a leaf."""
    rng = np.random.default_rng(seed)
    n_trees = 24
    floats = np.float64 if dtype == np.float64 else np.float32
    chosen = rng.choice([MODES.index(mode) for mode in modes], 3 * n_trees)
    features = rng.integers(2, size=3 * n_trees)
    thresholds = rng.choice(THRESHOLDS, 3 * n_trees).astype(floats)
    tracks_true = rng.integers(2, size=3 * n_trees)
    leaves = rng.integers(-9, 10, 3 * n_trees).astype(floats)
    firsts = 3 * np.arange(n_trees)[:, None]
    if operator == "TreeEnsemble":
        pool = SMALL_SETS if seed % 2 else WIDE_SETS
        sets = [
            [*rng.permutation(pool[rng.integers(len(pool))]), np.nan] for _ in chosen[chosen == 6]
        ]
        attributes = {
            "tree_roots": firsts.ravel(),
            "nodes_modes": numpy_helper.from_array(chosen.astype(np.uint8)),
            "nodes_splits": numpy_helper.from_array(thresholds),
            "nodes_featureids": features,
            "nodes_missing_value_tracks_true": tracks_true,
            "nodes_truenodeids": np.ravel(firsts + np.array([1, 0, 1])),
            "nodes_falsenodeids": np.ravel(firsts + np.array([2, 1, 2])),
            "nodes_trueleafs": [0, 1, 1] * n_trees,
            "nodes_falseleafs": [0, 1, 1] * n_trees,
            "leaf_targetids": [0] * len(leaves),
            "leaf_weights": numpy_helper.from_array(leaves),
            "aggregate_function": seed % 2,
            "post_transform": 2 * (seed % 2),
        }
        if sets:
            attributes["membership_values"] = numpy_helper.from_array(np.ravel(sets).astype(floats))
    else:

        def with_leaves(values, fill=0):
            rows = np.reshape(values, (n_trees, 3)).tolist()
            return [value for row in rows for value in [*row, *[fill] * 4]]

        attributes = {
            "nodes_treeids": np.repeat(np.arange(n_trees), 7),
            "nodes_nodeids": list(range(7)) * n_trees,
            "nodes_modes": with_leaves([f"BRANCH_{MODES[mode]}" for mode in chosen], "LEAF"),
            "nodes_featureids": with_leaves(features),
            "nodes_missing_value_tracks_true": with_leaves(tracks_true),
            "nodes_truenodeids": with_leaves([1, 3, 5] * n_trees),
            "nodes_falsenodeids": with_leaves([2, 4, 6] * n_trees),
            "target_treeids": np.repeat(np.arange(n_trees), 3),
            "target_nodeids": [3, 4, 5] * n_trees,
            "target_ids": [0] * len(leaves),
            "target_weights": leaves.tolist(),
            "base_values": [0.5],
        }
        values = with_leaves(thresholds, 0.0)
        if dtype == np.float64 and seed % 2:
            attributes["nodes_values_as_tensor"] = numpy_helper.from_array(np.array(values))
        else:
            attributes["nodes_values"] = values
    node = operator, "x", "y", {**ML, "n_targets": 1, **attributes}
    return graph_from_nodes([node], dtype, 2, ml_version=5 if operator == "TreeEnsemble" else 3)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("operator", ["TreeEnsemble", "TreeEnsembleRegressor"])
def test_trees_decide_ties_rounding_and_missing_values_as_the_runtime_does(operator, dtype):
    exact = np.array([*THRESHOLDS, np.float32(0.1)])
    near = [np.nextafter(exact.astype(kind), end) for kind in "fd" for end in (-1e9, 1e9)]
    values = np.concatenate([exact, *near, exact * (1 + 4e-8), [np.nan, 1, -1, 3, 41, -3.5, 1e39]])
    grid = np.array(list(product(values, repeat=2)))
    modes = MODES if operator == "TreeEnsemble" else MODES[:-1]
    for seed, chosen in enumerate([*([mode] for mode in modes), modes, modes]):
        graph = random_trees(operator, chosen, dtype, seed)
        target, _ = target_of(graph, grid[::97], numeric=["*"])
        with np.errstate(over="ignore"):
            expected = first_output(graph)(pd.DataFrame(grid))
        found = target.value_model.score(csr_matrix(grid))
        np.testing.assert_allclose(found, expected, atol=1e-5, err_msg=str(chosen))


@pytest.mark.parametrize("kind", PIPELINES)
def test_a_pipeline_converts_and_the_conversion_can_be_pickled(kind):
    graph, frame = pipeline_graph(kind)
    target, table = target_of(graph, frame)
    model = cloudpickle.loads(cloudpickle.dumps(target)).value_model
    assert model, target.notes
    flags = model.score(target.encoder.encode(table)) > 0
    assert flags.tolist() == (first_output(graph)(frame) == 1).tolist()
    assert 0 < flags.mean() < 1


def test_encoders_show_categories_and_scalers_show_numbers():
    kinds = kinds_of(pipeline_graph("strict one-hot")[0])
    assert set(kinds.numeric) == {0, 1}
    assert kinds.categories == {2: sorted(set(FRAME["c"])), 3: [0, 7, 14, 21, 28]}
    assert set(kinds.refuses_unseen) == {2, 3}
    assert not kinds_of(pipeline_graph("ordinal")[0]).refuses_unseen


def test_trees_that_only_match_integers_show_categories():
    def categories(*modes):
        return kinds_of(random_trees("TreeEnsemble", modes, np.float32, 0)).categories

    assert categories("MEMBER")[0] == [-4, -3, 0, 1, 2, 3, 40, 2**24]
    assert not categories("MEMBER", "LEQ")


@pytest.mark.parametrize(
    "make_steps",
    [
        lambda: [ensemble.ExtraTreesClassifier(3, random_state=0)],
        lambda: [ensemble.HistGradientBoostingClassifier(max_iter=3)],
        lambda: [SimpleImputer(), preprocessing.StandardScaler(), logistic()],
        lambda: [SimpleImputer(), preprocessing.MinMaxScaler(), tree()],
    ],
)
def test_a_model_of_bits_with_gaps_is_not_taken_for_one_of_numbers(make_steps):
    bits = np.where(np.isnan(WITH_GAPS), WITH_GAPS, NUMBERS > 2)
    assert not kinds_of(convert(make_steps(), bits)).numeric
    assert 0 in kinds_of(convert(make_steps(), WITH_GAPS)).numeric


def test_a_marker_for_missing_values_is_no_evidence_of_numbers():
    bits = np.where(np.isnan(WITH_GAPS), WITH_GAPS, NUMBERS > 2)
    steps = SimpleImputer(strategy="constant", fill_value=-9), preprocessing.StandardScaler()
    assert not kinds_of(convert([*steps, logistic()], bits)).numeric


def test_an_unfollowed_step_affects_only_its_own_columns():
    columns = make_column_transformer(
        (preprocessing.Normalizer(), [0, 1]),
        (preprocessing.PowerTransformer(), [2]),
        remainder="passthrough",
    )
    target, _ = target_of(convert([columns, tree()], NUMBERS + 1), NUMBERS + 1)
    preprocessor = target.value_model.members[0].preprocessor
    sources = [row.indices.tolist() for row in preprocessor.sources]
    assert sources == [[0, 1], [0, 1], [2], [3]]
    assert preprocessor.is_monotone.tolist() == [False, False, False, True]


@pytest.mark.parametrize(
    ("steps", "is_monotone"),
    [
        ([("Mul", "x minus", "z", {})], True),
        ([("IsNaN", "x", "gap", {}), ("Where", "gap minus x", "z", {})], True),
        ([("Abs", "x", "z", {})], False),
        ([("Mul", "x x", "z", {})], False),
        ([("Mul", "x zero", "z", {})], False),
        ([("Add", "x half", "more", {}), ("Div", "minus more", "z", {})], False),
        ([("Less", "x half", "low", {}), ("Where", "low half x", "z", {})], False),
        ([("Imputer", "x", "z", {**ML, "imputed_value_floats": [9.0]})], False),
        ([("Cast", "x", "n", {"to": 6}), ("Cast", "n", "z", {"to": 1})], False),
    ],
)
def test_only_a_step_that_keeps_the_order_of_all_numbers_is_monotone(steps, is_monotone):
    constants = {"minus": -2, "zero": 0, "half": 0.5, "w": [[1], [2], [3], [4]]}
    nodes = [*steps, ("MatMul", "z w", "y", {})]
    graph = graph_from_nodes(nodes, **{k: np.float32(v) for k, v in constants.items()})
    [member] = target_of(graph, NUMBERS, threshold=0.5)[0].value_model.members
    assert set(member.preprocessor.is_monotone) == {is_monotone}


@pytest.mark.parametrize(
    "steps",
    [
        [("ReduceMin", "x first", "least", {}), ("Max", "x least", "z", {})],
        [("Softmax", "x", "shares", {"axis": 0}), ("Max", "x shares", "z", {})],
        [("Transpose", "x", "t", {}), ("Reshape", "t shape", "z", {})],
    ],
)
def test_a_step_that_mixes_samples_is_not_converted(steps):
    nodes = [*steps, ("MatMul", "z w", "y", {})]
    graph = graph_from_nodes(nodes, first=[0], shape=[-1, 4], w=np.ones((4, 1), np.float32))
    assert target_of(graph, NUMBERS + 1)[0].value_model is None


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        ("b", 1.5, "int64, but sample 2 has 1.5"),
        ("b", np.nan, "sample 2 has a missing value"),
        ("a", "text", "takes numbers for"),
    ],
)
def test_a_value_that_its_input_cannot_hold_is_refused(column, value, message):
    graph, frame = pipeline_graph("one-hot and trees")
    frame = frame.assign(**{column: [value if row == 1 else 1 for row in frame.index]})
    with pytest.raises(UnswayedError, match=message):
        target_of(graph, frame)


def test_a_fraction_for_an_integer_is_never_called_benign():
    graph, frame = pipeline_graph("one-hot and logistic")
    target, table = target_of(graph, frame)
    samples = target.encoder.encode(table).toarray()
    assert not target.predict(csr_matrix(samples)).all()
    samples[:, 1] += 0.25
    assert target.predict(csr_matrix(samples)).all()


def test_a_missing_string_is_spelt_as_the_imputer_expects():
    frame = FRAME.assign(c=FRAME["c"].where(FRAME.index % 5 > 0, ""))
    imputer = SimpleImputer(missing_values="", strategy="most_frequent")
    encoder = preprocessing.OneHotEncoder()
    columns = make_column_transformer((make_pipeline(imputer, encoder), ["c"]), (one_hot(), ["d"]))
    graph = convert([columns, logistic()], frame)
    target, table = target_of(graph, frame.replace("", None))
    flags = target.value_model.score(target.encoder.encode(table)) > 0
    assert flags.tolist() == (first_output(graph)(frame) == 1).tolist()
    assert target.value_model.members[0].preprocessor.is_lookup.all()
    assert any("as the string ''" in note for note in target.notes)


def test_a_label_that_compares_a_logit_with_one_half_is_not_bounded():
    """ONNX Runtime does that if no leaf is negative. Here no sample shows it."""
    attributes = {
        "nodes_treeids": [0] * 3,
        "nodes_nodeids": [0, 1, 2],
        "nodes_modes": ["BRANCH_LEQ", "LEAF", "LEAF"],
        "nodes_featureids": [0] * 3,
        "nodes_values": [1e25, 0, 0],
        "nodes_truenodeids": [1, 0, 0],
        "nodes_falsenodeids": [2, 0, 0],
        "class_treeids": [0, 0],
        "class_nodeids": [1, 2],
        "class_ids": [0, 0],
        "class_weights": [2, 0.25],
        "classlabels_int64s": [0, 1],
        "post_transform": "LOGISTIC",
    }
    attributes |= {name: np.float32(attributes[name]) for name in ("nodes_values", "class_weights")}
    node = "TreeEnsembleClassifier", "x", "label y", {**ML, **attributes}
    graph = graph_from_nodes([node], outputs=["label", "y"])
    assert first_output(graph)(pd.DataFrame([[1e26, 0, 0, 0]])) == 0
    assert target_of(graph, NUMBERS)[0].value_model is None


def test_a_term_that_both_classes_share_still_counts_towards_rounding():
    samples = NUMBERS * np.float32([1, 1, 1, 0])
    target, _ = target_of(convert([naive_bayes.GaussianNB()], samples), samples, numeric=["d"])
    [member] = target.value_model.members
    sizes = member.term_sizes(csr_matrix([[1, 1, 1, 0], [1, 1, 1, 1.0]]))
    assert sizes[0] < 100 < 1e8 < sizes[1]
