"""Audits on numbers, categories and missing values, against enumeration on grids."""

import lightgbm
import pytest
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier, VotingClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import SVC
from support.mixed import GRIDS, LINF_GRIDS, THREATS, as_frame, as_samples, mixed_frame
from support.value_oracle import check_report

from unswayed import audit

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def booster(**options):
    return lightgbm.LGBMClassifier(
        n_estimators=25, num_leaves=6, min_child_samples=3, min_data_per_group=3, cat_smooth=1,
        verbose=-1, **options,
    )  # fmt: skip


def prepared(estimator):
    numbers = make_pipeline(SimpleImputer(add_indicator=True), StandardScaler())
    columns = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore", sparse_output=False), ["packer"]), remainder=numbers
    )
    return make_pipeline(columns, estimator)


def forest():
    return RandomForestClassifier(4, max_depth=4, random_state=0)


MODELS = {
    "lightgbm": booster,
    "zero as missing": lambda: booster(zero_as_missing=True),
    "forest with ties": lambda: prepared(RandomForestClassifier(2, random_state=0)),
    "linear": lambda: prepared(LogisticRegression()),
    "gaussian": lambda: prepared(GaussianNB()),
    "network": lambda: prepared(MLPClassifier((6,), solver="lbfgs", max_iter=60, random_state=0)),
    "calibrated": lambda: prepared(CalibratedClassifierCV(LogisticRegression(), cv=3)),
    "voting": lambda: prepared(
        VotingClassifier([("a", LogisticRegression()), ("b", forest())], voting="soft")
    ),
    "black box": lambda: prepared(SVC()),
}
# A network's bounds may be loose over an unbounded range, and a black box has no proof over an
# infinite set.
INCOMPLETE = {
    "network": set(THREATS) - {"bounded", "category", "remove", "linf"},
    "black box": set(THREATS),
}


@pytest.fixture(scope="module", params=MODELS)
def fitted(request):
    frame, y = mixed_frame(240, seed=0)
    model = MODELS[request.param]()
    if isinstance(model, lightgbm.LGBMClassifier):
        frame = frame.astype({"packer": "category"})
    return request.param, model.fit(frame[:200], y[:200]), frame[200:], y[200:]


@pytest.mark.parametrize("threat_name", THREATS)
def test_no_status_is_wrong_and_converted_models_leave_none_unknown(fitted, threat_name):
    name, model, frame, y = fitted
    threat = THREATS[threat_name]
    is_complete = threat_name not in INCOMPLETE.get(name, ())
    report = audit(model, frame, y, threat, row_time_limit=10 if is_complete else 0.1)
    counts = check_report(
        report,
        lambda samples: model.predict(as_frame(samples, frame)) == 1,
        as_samples(frame),
        threat,
        LINF_GRIDS if "ball" in threat else GRIDS,
    )
    assert counts["evaded"] + counts["proved"]
    if is_complete:
        assert not counts["unknown"], report.notes
