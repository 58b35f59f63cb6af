"""The differential test of `differential.py`, on numbers, categories and missing values.

Each trial fits a random model on the synthetic table of `mixed.py`, and audits it under random
threats, from Python and through the command. `value_oracle.py` checks every status with the model's
own `predict`, on the form of input that it was trained on.
"""

import contextlib
import io
import random
import tempfile
import warnings
from collections import Counter
from dataclasses import dataclass
from math import inf
from pathlib import Path
from typing import Any
from unittest import mock

import catboost
import lightgbm
import msgspec
import numpy as np
import skl2onnx
import skops.io
import xgboost
from onnxruntime import InferenceSession
from scipy import sparse
from sklearn import calibration, ensemble, linear_model, naive_bayes, preprocessing, svm, tree
from sklearn.compose import make_column_transformer
from sklearn.feature_selection import SelectKBest
from sklearn.impute import SimpleImputer
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline

import unswayed
from support.differential import to_toml
from support.mixed import GRIDS, LINF_GRIDS, as_frame, as_samples, mixed_frame
from support.value_oracle import check_report
from unswayed.cli import main
from unswayed.results.audit import AuditReport

AUDITS_PER_MODEL = 4
SAMPLES_PER_AUDIT = 6
N_TRAINING_ROWS = 160


@dataclass
class UserModel:
    """A fitted model, the conversion of a DataFrame to its input, and its verdicts on that."""

    model: Any
    form: Any
    predict: Any
    save: Any = None
    flags: tuple = ()


def fitted(model, form, frame, y, **fields):
    model.fit(form(frame), y)
    return UserModel(model, form, lambda rows: np.ravel(model.predict(rows)) == 1, **fields)


def matrix_form(rng, may_be_sparse=False):
    dtype = rng.choice([np.float32, np.float64])
    container = rng.choice([np.asarray, sparse.csr_matrix]) if may_be_sparse else np.asarray
    return lambda frame: container(frame.to_numpy(dtype))


def with_categories(frame):
    return frame.astype({"packer": "category"})


def lightgbm_model(rng, frame, y):
    model = lightgbm.LGBMClassifier(
        n_estimators=12, learning_rate=0.4, num_leaves=rng.choice([3, 8]), min_child_samples=3,
        min_data_per_group=3, cat_smooth=1, zero_as_missing=rng.random() < 0.3, n_jobs=1,
        verbose=-1,
    )  # fmt: skip
    if "packer" not in frame:
        return fitted(model, matrix_form(rng, may_be_sparse=True), frame, y)
    return fitted(model, with_categories, frame, y, save=lambda p: model.booster_.save_model(p))


def xgboost_model(rng, frame, y):
    model = xgboost.XGBClassifier(
        n_estimators=10, max_depth=3, enable_categorical=True, n_jobs=1,
        max_cat_to_onehot=rng.choice([1, 8]),
    )  # fmt: skip
    if "packer" not in frame:
        return fitted(model, matrix_form(rng, may_be_sparse=True), frame, y)
    categories = with_categories(frame).packer.dtype

    def form(rows):  # XGBoost refuses an unseen category, so a known one takes its place.
        known = rows.packer.astype(str).where(rows.packer.isin(categories.categories), "UPX")
        return rows.assign(packer=known.astype(categories))

    def save(path):
        path.write_bytes(model.get_booster().save_raw("json"))

    return fitted(model, form, frame, y, save=save, flags=("--xgboost-input", "dense"))


def catboost_model(rng, frame, y):
    model = catboost.CatBoostClassifier(
        iterations=10, depth=3, learning_rate=0.5, thread_count=1, verbose=False,
        allow_writing_files=False, cat_features=["packer"] if "packer" in frame else None,
        one_hot_max_size=rng.choice([1, 10]), nan_mode=rng.choice(["Min", "Max"]),
        grow_policy=rng.choice(["SymmetricTree", "Depthwise"]),
    )  # fmt: skip
    return fitted(model, lambda rows: rows, frame, y, save=lambda path: model.save_model(str(path)))


def sklearn_trees(rng, frame, y):
    if "packer" in frame:
        model = ensemble.HistGradientBoostingClassifier(max_iter=8, learning_rate=0.5, max_depth=3)
        return fitted(model, with_categories, frame, y)
    model = rng.choice([
        tree.DecisionTreeClassifier(max_depth=5),
        ensemble.RandomForestClassifier(rng.choice([2, 5]), max_depth=4),
        ensemble.ExtraTreesClassifier(3, max_depth=5),
    ]).set_params(random_state=0)  # fmt: skip
    return fitted(model, matrix_form(rng), frame, y)


def _final_estimator(rng):
    linear = linear_model.LogisticRegression()
    forest = ensemble.RandomForestClassifier(3, max_depth=3, random_state=0)
    return rng.choice([
        linear,
        svm.LinearSVC(),
        forest,
        ensemble.GradientBoostingClassifier(n_estimators=6, learning_rate=0.6, random_state=0),
        naive_bayes.GaussianNB(),
        naive_bayes.BernoulliNB(),
        ensemble.BaggingClassifier(rng.choice([linear, None]), 3, max_features=0.7, random_state=0),
        ensemble.VotingClassifier([("a", linear), ("b", forest)], voting="soft",
        weights=np.array([2, 1])), calibration.CalibratedClassifierCV(
            rng.choice([linear, forest]), cv=2, method=rng.choice(["sigmoid", "isotonic"])
        ),
        MLPClassifier((5,), solver="lbfgs", max_iter=40, random_state=0),
    ])  # fmt: skip


def _number_steps(rng):
    scaler = rng.choice(
        [preprocessing.StandardScaler, preprocessing.MinMaxScaler, preprocessing.RobustScaler]
    )
    return [SimpleImputer(strategy=rng.choice(["mean", "median"])), scaler()]


def sklearn_pipeline(rng, frame, y):
    steps = _number_steps(rng)
    if "packer" in frame:
        encoder = preprocessing.OneHotEncoder(handle_unknown="ignore", sparse_output=False)
        steps = [make_column_transformer((encoder, ["packer"]), remainder=make_pipeline(*steps))]
    selector = [SelectKBest(k=4)] if rng.random() < 0.3 else []
    model = make_pipeline(*steps, *selector, _final_estimator(rng))
    if "packer" not in frame:
        return fitted(model, matrix_form(rng), frame, y)
    return fitted(model, lambda rows: rows, frame, y, save=lambda path: skops.io.dump(model, path))


def onnx_graph(rng, frame, y):
    if "packer" in frame:
        return sklearn_pipeline(rng, frame, y)

    def form(rows):
        return rows.to_numpy(np.float32)

    estimator = _final_estimator(rng)
    while isinstance(estimator, svm.LinearSVC):  # skl2onnx fails on it inside a pipeline.
        estimator = _final_estimator(rng)
    if isinstance(estimator, ensemble.VotingClassifier):
        estimator.set_params(flatten_transform=False)
    model = make_pipeline(*_number_steps(rng), estimator).fit(form(frame), y)
    graph = skl2onnx.to_onnx(model, form(frame[:1]))
    session = InferenceSession(graph.SerializeToString())
    return UserModel(graph, form, lambda rows: session.run(None, {"X": rows})[0] == 1)


def own_detector(rng, frame, y):
    threat = random_threat(rng, list(frame), may_be_ball=False)
    model = unswayed.Detector(threat, fpr=0.2)
    return fitted(model, lambda rows: rows, frame, y, save=model.save)


VALUE_FAMILIES = [
    *(lightgbm_model, xgboost_model, catboost_model, sklearn_trees),
    *(sklearn_pipeline, sklearn_pipeline, onnx_graph, own_detector),
]


def random_threat(rng, names, may_be_ball=True):
    """Draw a threat that moves few enough features for its grid to be enumerated quickly."""
    if may_be_ball and rng.random() < 0.1:
        return {"ball": {"norm": "linf", "radius": rng.choice([0.25, 0.5]), "bounds": [-9, 99]}}
    moved = rng.sample(names, 4)
    threat = {}
    for verb in "add", "remove":
        if rng.random() < 0.5:
            threat[verb] = {"features": rng.sample(moved, rng.randint(1, 3))}
            threat[verb] |= {"budget": rng.randint(1, 2)} if rng.random() < 0.6 else {}
    for _ in range(rng.randint(0 if threat else 1, 2)):
        rule = {key: rng.choice([0, 0.5, 1, 2, inf]) for key in ("up", "down")}
        rule |= {"features": rng.sample(moved, rng.randint(1, 2)), "integer": rng.random() < 0.4}
        rule |= {"range": rng.choice([[0, 4], [1, 2.5], [-1, inf]])} if rng.random() < 0.5 else {}
        threat.setdefault("change", []).append(rule)
    return threat


def audit_files(user_model, rows, threat):
    """Run the audit through the command line, on files in a temporary folder."""
    with tempfile.TemporaryDirectory() as folder:
        model, table, rules = (Path(folder, name) for name in ("m", "r.csv", "t.toml"))
        user_model.save(model)
        rows.assign(label=1).to_csv(table, index=False)
        rules.write_text("".join(f"{key} = {to_toml(value)}\n" for key, value in threat.items()))
        call = ["audit", model, table, "--threat", rules, "--json", "-", "--row-time-limit", 0.5]
        out, err = io.StringIO(), io.StringIO()
        with (
            contextlib.redirect_stdout(out),
            contextlib.redirect_stderr(err),
            contextlib.suppress(SystemExit),
        ):
            main(list(map(str, [*call, *user_model.flags])))
    assert out.getvalue(), err.getvalue()
    return msgspec.json.decode(out.getvalue(), type=AuditReport)


def check_value_seed(seed):
    """Run the trial of one seed, and return counts of what was checked.

    Raises AssertionError at the first wrong status.
    """
    rng = random.Random(seed)
    totals = Counter()
    frame, y = mixed_frame(400, seed, gaps=rng.random() < 0.6, categories=rng.random() < 0.5)
    malicious = frame[N_TRAINING_ROWS:][y[N_TRAINING_ROWS:] == 1]
    logger = mock.patch("unswayed.util.progress._is_info_enabled", return_value=False)
    with warnings.catch_warnings(action="ignore"), logger:
        family = VALUE_FAMILIES[seed % len(VALUE_FAMILIES)]
        user_model = family(rng, frame[:N_TRAINING_ROWS], y[:N_TRAINING_ROWS])

        def is_malicious(samples):
            return user_model.predict(user_model.form(as_frame(samples, frame)))

        for _ in range(AUDITS_PER_MODEL):
            threat = random_threat(rng, list(frame))
            rows = malicious.sample(SAMPLES_PER_AUDIT, random_state=rng.getrandbits(32))
            if user_model.save and rng.random() < 0.4:
                report = audit_files(user_model, rows, threat)
            else:
                report = unswayed.audit(
                    user_model.model, user_model.form(rows), [1] * len(rows), threat,
                    feature_names=list(frame), row_time_limit=0.5,
                )  # fmt: skip
            grids = dict.fromkeys(report.domains, (-1, 0, 0.5, 1, 2)) | GRIDS
            grids = LINF_GRIDS if "ball" in threat else grids
            try:
                counts = check_report(report, is_malicious, as_samples(rows), threat, grids)
            except AssertionError as error:
                raise AssertionError(f"{user_model.model}, {threat}: {error}") from error
            totals += counts + Counter({"audits on values": 1})
    return totals
