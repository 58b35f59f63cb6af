"""A newly registered adapter also serves its models inside scikit-learn's wrappers."""

import subprocess
import sys
from functools import partial

import numpy as np
import pytest
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.calibration import CalibratedClassifierCV
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV
from sklearn.pipeline import make_pipeline
from support.conversions import ALL_MALICIOUS, ONE_ADDITION, ROWS, true_statuses
from support.zoo import NAMES, SPACE, SWAPS, X, Y

from unswayed import Normalizer, UnswayedError, audit
from unswayed.adapters import (
    ModelAdapter,
    ModelDescription,
    ReLUNetwork,
    register_adapter,
    unregister_adapter,
)
from unswayed.adapters.estimators.base import BoosterAdapter
from unswayed.adapters.estimators.describe import describe_estimator
from unswayed.adapters.inputs import InputConverter
from unswayed.adapters.libraries.sklearn.numeric import numeric_columns


class MeanDifference(ClassifierMixin, BaseEstimator):
    """A linear classifier that no built-in adapter can convert."""

    def fit(self, X, y):
        self.classes_ = np.unique(y)
        self.maxima_ = np.ravel(X.max(axis=0)) if isinstance(X, np.ndarray) else np.ones(1)
        self.weights_ = np.ravel(X[y == 1].mean(axis=0) - X[y == 0].mean(axis=0))
        self.bias_ = -np.mean(X @ self.weights_)
        return self

    def decision_function(self, X):
        return X @ self.weights_.astype(float) + self.bias_

    def predict(self, X):
        return (self.decision_function(X) > 0).astype(int)


MeanDifference.__module__ = "toylibrary"


def to_network(model, sign=1):
    return ReLUNetwork([(sign * model.weights_[:, None], np.zeros(1))])


class PlainAdapter(ModelAdapter):
    name = "toy"

    def matches(self, model):
        return type(model) is MeanDifference

    def wrap(self, model, context):
        to_ir = partial(to_network, model)
        return ModelDescription(score=model.decision_function, threshold=0, to_ir=to_ir)


class LibraryAdapter(BoosterAdapter):
    """An adapter as one would write it for `unswayed.adapters.libraries`."""

    name = "toy"
    package = "toylibrary"

    def numeric_columns(self, component):
        return np.flatnonzero(getattr(component, "maxima_", np.ones(1)) > 1).tolist()

    def wrap(self, model, context):
        return describe_estimator(
            model,
            context,
            converter=InputConverter("dense"),
            output=model.decision_function,
            gives_probabilities=False,
            raw_output=model.decision_function,
            to_ir=partial(to_network, model, context.sign),
            numeric_columns=partial(self.numeric_columns, model),
        )


@pytest.fixture
def register():
    yield register_adapter
    unregister_adapter("toy")


def statuses(model):
    report = audit(model, ROWS, ALL_MALICIOUS, ONE_ADDITION, feature_names=NAMES)
    return [row.status for row in report.rows]


@pytest.mark.parametrize("adapter", [PlainAdapter, LibraryAdapter])
@pytest.mark.parametrize(
    "wrap",
    [
        lambda model: model,
        make_pipeline,
        lambda model: GridSearchCV(model, {}, cv=2),
        lambda model: make_pipeline(Normalizer({"swap": SWAPS}, feature_names=NAMES), model),
    ],
)
def test_a_wrapped_model_is_converted(adapter, wrap, register, without_enumeration):
    register(adapter)
    model = wrap(MeanDifference()).fit(X, Y)
    found = statuses(model)
    assert found == true_statuses(model.predict(SPACE) == 1)
    assert "proved" in found


@pytest.mark.parametrize(
    ("adapter", "status"), [(PlainAdapter, "unknown"), (LibraryAdapter, "proved")]
)
def test_a_wrappers_threshold_is_never_ignored(adapter, status, register, without_enumeration):
    register(adapter)
    model = FixedThresholdClassifier(MeanDifference(), threshold=0.05).fit(X, Y)
    expected = true_statuses(model.predict(SPACE) == 1)
    assert "proved" in expected
    assert statuses(model) == [true.replace("proved", status) for true in expected]


def test_a_subclass_that_overrides_a_new_librarys_scoring_proves_nothing(register):
    class Overriding(MeanDifference):
        def predict(self, X):
            return super().predict(X)

    register(LibraryAdapter)
    assert "proved" not in statuses(Overriding().fit(X, Y))


def test_a_nested_booster_is_asked_for_evidence_of_numeric_columns(register):
    model = CalibratedClassifierCV(MeanDifference(), cv=2).fit(3 * X, Y)
    assert not list(numeric_columns(model, 10))
    register(LibraryAdapter)
    assert list(numeric_columns(model, 10)) == list(range(10))


def test_an_instance_or_a_taken_name_is_refused(register):
    register(PlainAdapter)
    with pytest.raises(UnswayedError, match="not an instance"):
        register(PlainAdapter())
    with pytest.raises(UnswayedError, match="already named 'toy'"):
        register(LibraryAdapter)


@pytest.mark.parametrize("saturation", [0, 1, -6, np.nan])
def test_a_saturation_that_would_blind_the_conversion_test_is_refused(saturation):
    with pytest.raises(UnswayedError, match="must be at least 6"):
        ModelDescription(score=np.sum, threshold=0.5, saturation=saturation)


@pytest.mark.slow
def test_offering_our_own_model_file_to_every_adapter_imports_no_library(model_file):
    code = (
        "import pathlib, sys\n"
        "from unswayed.adapters.model_files import load_foreign_model\n"
        "assert load_foreign_model(pathlib.Path(sys.argv[1])) is None\n"
        "print(sorted({'sklearn', 'torch', 'onnx', 'xgboost', 'lightgbm'} & {*sys.modules}))"
    )
    output = subprocess.check_output([sys.executable, "-c", code, model_file], text=True)
    assert output.strip() == "[]"
