"""A randomised differential test of `audit`, over libraries, options, input forms and arguments.

Each trial fits a random model and audits it several times. Every status is checked by calling the
model's own `predict`, on the form of input that it was trained on, for every sample that
`oracle.py` can reach. `test_differential.py` runs a few seeds, and `fuzz/audits.py` many.
All data is synthetic.
"""

import contextlib
import io
import json
import random
import tempfile
import warnings
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from unittest import mock

import lightgbm
import msgspec
import numpy as np
import pandas as pd
import skl2onnx
import skops.io
import torch
import xgboost
from onnxruntime import InferenceSession
from scipy import sparse
from sklearn import calibration, ensemble, linear_model, model_selection, naive_bayes, svm, tree
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler, StandardScaler
from torch import nn

import unswayed
from support import oracle
from unswayed.cli import main
from unswayed.verifiers import enumeration

AUDITS_PER_MODEL = 10
SAMPLES_PER_AUDIT = 8
# Names with spaces and a backslash, as in a table of words. Each replaces one name of `oracle.py`.
_WORDS = ["k_open", "open ex", "nt\\read", "zw_read", "send", "e_signer", "word a_b", "word perm"]
WORDS = dict(zip(oracle.NAMES, _WORDS, strict=True)) | {"@*": "word *"}


@dataclass
class TrainingData:
    """The training rows of one model, and the form in which its user gives it rows."""

    rng: random.Random
    names: list[str]
    X: np.ndarray
    y: np.ndarray
    kind: str = "dense"
    form: Callable[[np.ndarray], Any] = np.asarray
    has_counts: bool = False

    def pick(self, **choices):
        """Choose one value at random for each keyword."""
        return {key: self.rng.choice(values) for key, values in choices.items()}

    def choose_form(self, *kinds):
        """Choose at random one of these forms of input, and its data types."""
        self.kind, rng = self.rng.choice(kinds), self.rng
        if self.kind != "dense" and self.kind != "sparse" and ":" in "".join(self.names):
            self.kind = "dense"  # LightGBM refuses column names with a colon.
        if self.kind == "dense":
            dtype = rng.choice([np.float32, np.float64, np.int64, np.uint8])
            self.form = lambda X: X if np.isnan(X).any() else X.astype(dtype)
        elif self.kind == "sparse":
            self.form = rng.choice([sparse.csr_matrix, sparse.csc_matrix, sparse.csr_array])
        else:
            dtypes = {name: rng.choice([float, np.float32]) for name in self.names}
            for name in self.names if self.kind == "categories" else ():
                if rng.random() < 0.7:
                    dtypes[name] = pd.CategoricalDtype(rng.choice([[0, 1], [1, 0]]))
            cells = (lambda X: X.astype(int)) if self.kind == "categories" else np.asarray
            self.form = lambda X: pd.DataFrame(cells(X), columns=self.names).astype(dtypes)
        return self

    def rows(self, may_be_missing=False):
        """Return the training rows, perhaps with a column of counts or with missing cells."""
        X, draw = self.X.copy(), np.random.default_rng(self.rng.getrandbits(32))
        column, chance = draw.integers(X.shape[1]), self.rng.random()
        if self.kind != "categories" and chance < 0.25:
            X[:, column] *= draw.integers(1, 3, len(X)) + self.y * draw.integers(0, 2, len(X))
            self.has_counts = True
        elif self.kind in ("dense", "frame") and chance < 0.5 and may_be_missing:
            X[draw.random(len(X)) < 0.1 + 0.2 * self.y, column] = np.nan
        return self.form(X)


@dataclass
class UserModel:
    """A fitted model as its user holds it, with the functions that give its true verdicts.

    `predict` says which rows are of class 1. It and `probability` take rows in the user's form.
    """

    model: Any
    predict: Callable[[Any], Any]
    probability: Callable[[Any], Any] | None = None
    save: Callable[[Path], object] | None = None
    options: dict = field(default_factory=dict)
    is_made_of_trees: bool = False
    has_xgboost: bool = False


def fit_classifier(model, data, may_be_missing=False, **fields):
    """Fit a scikit-learn classifier, and wrap it. `fields` are passed on to `UserModel`."""
    model.fit(data.rows(may_be_missing), data.y)
    probability = getattr(model, "predict_proba", None)

    def predict(rows):
        return np.reshape(model.predict(rows), (rows.shape[0], -1))[:, -1] == 1

    return UserModel(
        model, predict, probability and (lambda rows: probability(rows)[:, 1]), **fields
    )


def sklearn_trees(data):
    depth, count = data.pick(max_depth=[2, 4, None]), data.pick(n_estimators=[2, 3, 6])
    model = data.rng.choice([
        tree.DecisionTreeClassifier(**depth, **data.pick(class_weight=[None, "balanced"])),
        ensemble.RandomForestClassifier(**depth, **count),
        ensemble.ExtraTreesClassifier(**depth, **count),
        ensemble.AdaBoostClassifier(tree.DecisionTreeClassifier(**depth), **count),
        ensemble.GradientBoostingClassifier(
            **depth, **count, learning_rate=0.7, **data.pick(loss=["log_loss", "exponential"])
        ),
        ensemble.HistGradientBoostingClassifier(max_iter=4, learning_rate=0.6, **depth),
    ]).set_params(random_state=0)  # fmt: skip
    is_histogram = isinstance(model, ensemble.HistGradientBoostingClassifier)
    data.choose_form("dense", "frame", "categories" if is_histogram else "sparse")
    user_model = fit_classifier(model, data, is_made_of_trees=True)
    if data.kind != "categories":  # The command refuses the functions in such a file.
        user_model.save = lambda path: skops.io.dump(model, path)
    return user_model


def sklearn_others(data):
    linear = linear_model.LogisticRegression(**data.pick(C=[0.05, 1, 100]))
    scaled_tree = make_pipeline(
        StandardScaler(with_mean=False), tree.DecisionTreeClassifier(random_state=0)
    )
    model = data.rng.choice([
        linear,
        linear_model.SGDClassifier(random_state=0, **data.pick(loss=["hinge", "modified_huber"])),
        linear_model.RidgeClassifier(),
        svm.LinearSVC(),
        naive_bayes.BernoulliNB(),
        make_pipeline(MaxAbsScaler(), linear),
        scaled_tree,
        model_selection.GridSearchCV(linear, {"C": [0.1, 9]}, cv=2, scoring="f1"),
        model_selection.FixedThresholdClassifier(linear, threshold=0.6),
        model_selection.TunedThresholdClassifierCV(linear, cv=2, thresholds=5),
    ])  # fmt: skip
    user_model = fit_classifier(model, data.choose_form("dense", "sparse", "frame"))
    if model is not scaled_tree:  # The command refuses a file with trees that it cannot convert.
        user_model.save = lambda path: skops.io.dump(model, path)
    return user_model


def _is_class_one(output):
    return output.argmax(axis=1) == 1 if output.ndim == 2 else output > 0.5


def _wrap_booster(model, predict, gives_probabilities, **fields):
    def probability(rows):
        return np.reshape(predict(rows), (rows.shape[0], -1))[:, -1]

    return UserModel(
        model,
        lambda rows: _is_class_one(predict(rows)),
        probability if gives_probabilities else None,
        is_made_of_trees=True,
        **fields,
    )


def lightgbm_model(data):
    """Fit a random LightGBM model, as an estimator or as a bare booster."""
    options = data.pick(
        objective=["binary", "binary", "cross_entropy", "multiclass", "multiclassova"],
        boosting_type=["gbdt", "gbdt", "dart", "rf"],
        num_leaves=[3, 12],
        zero_as_missing=[False, False, True],
        sigmoid=[1.0, 2.0],
    )
    options["linear_tree"] = not options["zero_as_missing"] and data.rng.random() < 0.15
    if options["objective"].startswith("multi"):
        options["num_class"] = 2
    model = lightgbm.LGBMClassifier(
        n_estimators=4, learning_rate=0.5, colsample_bytree=0.8, min_child_samples=5, n_jobs=1,
        min_data_per_group=5, cat_smooth=1, verbose=-1, **options,
    )  # fmt: skip
    data.choose_form("dense", "sparse", "frame", "categories")
    data.form = sparse.csr_matrix if data.form is sparse.csr_array else data.form
    user_model = fit_classifier(model, data, may_be_missing=True, is_made_of_trees=True)
    if data.rng.random() < 0.4:
        return user_model
    booster = model.booster_
    return _wrap_booster(booster, booster.predict, True, save=booster.save_model)


def xgboost_model(data):
    """Fit a random XGBoost model, as an estimator, inside a wrapper or as a bare booster."""
    data.choose_form("dense", "sparse", "frame", "categories")
    options = data.pick(
        objective=["binary:logistic"] * 3 + ["binary:hinge", "multi:softmax", "multi:softprob"],
        booster=["gbtree", "gbtree", "dart"],
        tree_method=["hist", "approx"] + ["exact"] * (data.kind != "categories"),
        max_depth=[2, 4],
    )
    options |= {"num_class": 2} if options["objective"].startswith("multi") else {}
    options |= {"rate_drop": 0.5} if options["booster"] == "dart" else {}
    options["enable_categorical"] = data.kind == "categories"
    model = xgboost.XGBClassifier(n_estimators=4, learning_rate=0.7, n_jobs=1, **options)
    fields = {"has_xgboost": True, "may_be_missing": True}
    chance = data.rng.random()
    if chance < 0.2 and options["objective"] == "binary:logistic":
        wrapped = data.rng.choice([
            calibration.CalibratedClassifierCV(model, cv=2),
            ensemble.VotingClassifier([("only", model)], voting="soft"),
        ])  # fmt: skip
        return fit_classifier(wrapped, data, **fields)
    if chance < 0.3 and data.kind == "dense":
        model.set_params(missing=0)
        fields["may_be_missing"] = False
    user_model = fit_classifier(model, data, is_made_of_trees=True, **fields)
    gives_probabilities = options["objective"] in ("binary:logistic", "multi:softprob")
    if chance < 0.55:
        user_model.probability = (
            None if options["objective"] == "binary:hinge" else user_model.probability
        )
        return user_model
    booster = model.get_booster()
    return _wrap_booster(
        booster,
        lambda rows: booster.predict(xgboost.DMatrix(rows, enable_categorical=True)),
        gives_probabilities,
        save=lambda path: path.write_bytes(booster.save_raw(data.rng.choice(["json", "ubj"]))),
        has_xgboost=True,
    )


def torch_module(data):
    """Create a random, untrained network whose outputs are centred on the data."""
    torch.manual_seed(data.rng.getrandbits(32))
    outputs, gives_probability = data.rng.choice([1, 2]), data.rng.random() < 0.5
    dtype = data.rng.choice([torch.float32] * 3 + [torch.float64, torch.bfloat16, torch.float16])
    first, last = nn.Linear(len(data.names), 6), nn.Linear(6, outputs)
    network = nn.Sequential(first, data.rng.choice([nn.ReLU()] * 3 + [nn.Tanh()]), last)
    with torch.no_grad():
        if isinstance(network[1], nn.ReLU):  # Rescale the units, without changing the function.
            scale = 10 ** (torch.rand(6) * data.rng.choice([0, 2, 3]))
            first.weight *= scale[:, None]
            first.bias *= scale
            last.weight /= scale
        last.weight *= data.rng.choice([1, 10])
        last.bias -= network(torch.tensor(data.X, dtype=torch.float32)).mean(dim=0)
    network.extend([nn.Sigmoid() if outputs == 1 else nn.Softmax(1)] if gives_probability else [])
    network.to(dtype).eval()
    data.kind, data.form = "tensor", lambda X: torch.tensor(X).to(dtype)

    def predict(rows):
        output = network(rows).detach()
        return output.argmax(dim=1) == 1 if outputs == 2 else output[:, 0] > 0.5 * gives_probability

    probability = gives_probability and dtype.itemsize > 2
    return UserModel(
        network, predict, (lambda X: network(X)[:, -1].detach()) if probability else None
    )


def scoring_function(data):
    """Fit a forest, but give the audit only a function that returns its probabilities."""
    forest = ensemble.RandomForestClassifier(4, max_depth=4, random_state=0)
    user_model = fit_classifier(forest, data.choose_form("dense", "sparse", "frame"))
    user_model.model = data.rng.choice([forest.predict_proba, user_model.probability])
    if user_model.model is user_model.probability:
        # At a probability of 0.5, rounding can make the forest's own `predict` differ.
        user_model.predict = lambda rows: user_model.probability(rows) > 0.5
    return user_model


def onnx_graph(data):
    model = data.rng.choice([
        linear_model.LogisticRegression(),
        ensemble.RandomForestClassifier(5, max_depth=4, random_state=0),
        ensemble.GradientBoostingClassifier(n_estimators=4, learning_rate=0.7, random_state=0),
    ]).fit(data.rows(), data.y)  # fmt: skip
    data.form = lambda X: X.astype(np.float32)
    graph = skl2onnx.to_onnx(model, data.form(data.X[:1]), options={"zipmap": False})
    session = InferenceSession(graph.SerializeToString())
    return UserModel(
        graph,
        lambda rows: session.run(None, {"X": rows})[0] == 1,
        lambda rows: session.run(None, {"X": rows})[1][:, 1],
        save=lambda path: path.write_bytes(graph.SerializeToString()),
        is_made_of_trees=not hasattr(model, "coef_"),
    )


# A seed picks its family by position, so a change here changes what the recorded seeds test.
FAMILIES = [
    *(
        sklearn_trees,
        sklearn_trees,
        sklearn_others,
        lightgbm_model,
        lightgbm_model,
        xgboost_model,
        xgboost_model,
        xgboost_model,
    ),
    *(torch_module, torch_module, scoring_function, onnx_graph),
]


class Trial:
    """One random model, and several audits of it. `totals` counts what was checked."""

    def __init__(self, seed, totals):
        rng = random.Random(seed)
        self.rng = rng
        self.totals = totals
        self.family = FAMILIES[seed % len(FAMILIES)]
        self.renaming = WORDS if rng.random() < 0.6 else {}
        self.known = rng.sample(oracle.NAMES, rng.randint(5, 8))
        rows, labels = oracle.random_rows(rng, self.known, 200)
        self.data = TrainingData(
            rng, self.in_trial_names(self.known), self.matrix(rows), np.array(labels)
        )
        self.model = self.family(self.data)

    def in_trial_names(self, value):
        """Replace the oracle's names by this trial's, anywhere in a row or a threat."""
        if isinstance(value, dict):
            return {key: self.in_trial_names(inner) for key, inner in value.items()}
        if isinstance(value, list | frozenset):
            return list(
                map(self.in_trial_names, sorted(value) if isinstance(value, frozenset) else value)
            )
        return self.renaming.get(value, value)

    def matrix(self, rows):
        return np.array([[name in row for name in self.known] for row in rows], float)

    def check_one_audit(self):
        """Audit the model under a random threat, input form and options, and check each result."""
        rng, data = self.rng, self.data
        threat = rng.choice([oracle.random_threat] * 2 + [oracle.random_mixed_threat])(rng)
        if self.renaming:
            threat.pop("naming", None)
        input_forms = ["own form"] * 3 + ["table", "names"]
        if self.model.save:
            input_forms.append("files")
        input_form = rng.choice(input_forms)
        if self.family is scoring_function:
            # For a table, a function would be given arrays, which may not be the form it expects.
            input_form = "own form"
        pool = self.known if input_form == "own form" else oracle.NAMES
        rows = [
            frozenset(n for n in pool if rng.random() < 0.4) for _ in range(4 * SAMPLES_PER_AUDIT)
        ]
        options = {"positive": 0} if rng.random() < 0.3 else {}
        if self.model.probability and rng.random() < 0.3 and not options:
            options["threshold"] = rng.choice([0.3, 0.5, 0.6, 0.75])
        # Only flagged samples can be proved, so most are chosen among those.
        order = np.argsort(~self.is_malicious(rows, options), kind="stable")
        rows = [rows[i] for i in order[: SAMPLES_PER_AUDIT - 1]] + [
            rows[order[-1]] | {self.known[0]}
        ]
        if self.model.has_xgboost and input_form != "own form" and rng.random() < 0.4:
            options["xgboost_input"] = "sparse" if data.kind == "sparse" else "dense"
        counts = np.ones((len(rows), len(self.known)))
        if input_form == "files" and data.has_counts and self.model.is_made_of_trees:
            counts = np.random.default_rng(rng.getrandbits(32)).integers(1, 4, counts.shape)

        # Enumeration would decide nearly every row of so small a model, and hide the verifiers.
        is_enumerated = rng.random() < 0.5
        patch = mock.patch.object(enumeration, "reachable_rows", return_value=None)
        with contextlib.nullcontext() if is_enumerated else patch:
            report = self.audit(input_form, rows, counts, self.in_trial_names(threat), options)
        self.totals["audits"] += 1
        if isinstance(report, str):
            # Which of an estimator's columns are categories is not always recorded.
            assert data.kind == "categories", report
            assert "on a DataFrame" in report, report
            self.totals["refused"] += 1
            return
        context = f"{self.family.__name__}, {data.kind}, {input_form}, {threat}, {options}"
        threat_oracle = oracle.Oracle(threat, frozenset(self.known))
        for row, row_counts, result in zip(rows, counts, report["rows"], strict=True):
            self.check_row(row, row_counts, result, threat_oracle, options, context)

    def is_malicious(self, rows, options, counts=1):
        X = self.data.form(self.matrix(rows) * counts)
        if "threshold" in options:
            return np.asarray(self.model.probability(X) > options["threshold"])
        return np.asarray(self.model.predict(X)) != ("positive" in options)

    def check_row(self, row, counts, result, threat_oracle, options, context):
        """Check one sample's status, and its proof or witness, with the model's own verdicts."""
        status, reachable = result["status"], list(threat_oracle.reachable(row))
        self.totals[status] += 1
        if status == "proved":
            self.totals[f"proved by {result['proof']}"] += 1
            # A feature that the row has keeps its count, and one that is added has the count 1.
            counts = np.where(self.matrix([row])[0], counts, 1)
            assert self.is_malicious(reachable, options, counts).all(), f"False proof: {context}"
        assert (status != "missed") == self.is_malicious([row], options)[0], (
            f"Wrong class: {context}"
        )
        if status == "evaded":
            oracle_names = {name: old for old, name in self.renaming.items()}
            add, remove = (
                {oracle_names.get(n, n) for n in result["witness"][k]} for k in ("add", "remove")
            )
            after = row - remove | add
            if self.renaming and not after <= set(oracle.NAMES):
                # LightGBM stores spaces as underscores, and no sample showed the original name.
                stored = {name.replace(" ", "_"): old for old, name in self.renaming.items()}
                after = frozenset(stored.get(name.replace(" ", "_"), name) for name in after)
            # A model that was fitted on counts shows that, and a witness may then raise them.
            counts = np.ones(len(self.known))
            for name, value in result["witness"].get("set", {}).items():
                column = [n.replace(" ", "_") for n in self.data.names].index(
                    name.replace(" ", "_")
                )
                after = after | {self.known[column]} if value else after - {self.known[column]}
                counts[column] = value
            assert not self.is_malicious([after], options, counts)[0], f"False witness: {context}"
            assert after in reachable or threat_oracle.naming, f"Unreachable witness: {context}"

    def audit(self, input_form, rows, counts, threat, options):
        """Return the report as JSON, or the message of a refusal."""
        names, labels = self.data.names, np.full(len(rows), options.get("positive", 1))
        if input_form == "files":
            return self.audit_files(self.matrix(rows) * counts, rows, labels, threat, options)
        has_names = self.data.kind in ("frame", "categories")
        named = {} if has_names and self.rng.random() < 0.7 else {"feature_names": names}
        if input_form == "own form":
            X = self.data.form(self.matrix(rows))
        elif input_form == "names":
            X = [set(self.in_trial_names(row)) for row in rows]
        else:
            order = self.rng.sample(oracle.NAMES, len(oracle.NAMES))
            cells = sparse.csr_matrix([[float(name in row) for name in order] for row in rows])
            X = unswayed.Table(
                cells, np.ones(len(rows), int), self.in_trial_names(order), [""] * len(rows)
            )
            labels = None
        try:
            report = unswayed.audit(self.model.model, X, labels, threat, **named, **options)
        except unswayed.UnswayedError as error:
            return str(error)
        return msgspec.to_builtins(report)

    def audit_files(self, cells, rows, labels, threat, options):
        """Run the same audit through the command line, on files in a temporary folder."""
        frame = pd.DataFrame(cells.astype(int), columns=self.data.names)
        for name in sorted(set(oracle.NAMES).difference(self.known)):
            frame[self.in_trial_names(name)] = [int(name in row) for row in rows]
        with tempfile.TemporaryDirectory() as folder:
            model, table, names, rules = (Path(folder, n) for n in ("m", "r.csv", "n", "t.toml"))
            self.model.save(model)
            frame.assign(label=labels).to_csv(table, index=False)
            names.write_text("\n".join(self.data.names))
            rules.write_text(
                "".join(f"{key} = {to_toml(value)}\n" for key, value in threat.items())
            )
            call = ["audit", model, table, "--threat", rules, "--binarize", "--json", "-"]
            call += ["--feature-names", names]
            for key, value in options.items():
                call += [f"--{key.replace('_', '-')}", value]
            out, err = io.StringIO(), io.StringIO()
            with (
                contextlib.redirect_stdout(out),
                contextlib.redirect_stderr(err),
                contextlib.suppress(SystemExit),
            ):
                main(list(map(str, call)))
        return json.loads(out.getvalue()) if out.getvalue() else err.getvalue()


def to_toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {to_toml(inner)}" for key, inner in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(to_toml, value))}]"
    return json.dumps(value).replace("Infinity", "inf")


def check_seed(seed):
    """Run the trial of one seed, and return counts of what was checked.

    Raises AssertionError at the first wrong status.
    """
    totals = Counter()
    logger = mock.patch("unswayed.util.progress._is_info_enabled", return_value=False)
    with warnings.catch_warnings(action="ignore"), logger:
        trial = Trial(seed, totals)
        for _ in range(AUDITS_PER_MODEL):
            trial.check_one_audit()
    return totals
