"""Small fitted scikit-learn models of every kind that is converted, on a synthetic mixed table.

The table has a count, a size, a flag and a packer's name. `GRID` lists the values of each column,
and the training rows hold them all, so that thresholds and bin edges lie on or between them.
"""

import warnings
from functools import cache

import catboost
import lightgbm
import numpy as np
import pandas as pd
import xgboost
from sklearn import ensemble, linear_model, naive_bayes, preprocessing, svm, tree
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import ColumnTransformer, make_column_transformer
from sklearn.decomposition import PCA, TruncatedSVD
from sklearn.feature_selection import SelectKBest, VarianceThreshold
from sklearn.frozen import FrozenEstimator
from sklearn.impute import MissingIndicator, SimpleImputer
from sklearn.model_selection import GridSearchCV
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, StandardScaler

GRID = {
    "count": [0.0, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0],
    "size": [0.0, 0.1, 0.2, 0.3, 0.4],
    "flag": [0.0, 1.0],
    "packer": ["aspack", "none", "rare", "upx"],
}
NUMBERS = ["count", "size", "flag"]


def synthetic_table(*, has_packer, has_gaps):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({name: rng.choice(GRID[name], 200) for name in NUMBERS})
    packer = rng.choice(GRID["packer"], 200, p=[0.3, 0.36, 0.04, 0.3])
    scores = 2.5 - 0.6 * X["count"] + 4 * X["size"] - X["flag"] + rng.normal(0, 0.6, 200)
    if has_packer:
        X["packer"] = packer
        scores += 1.5 * (packer == "upx") - 0.5
    y = (scores > 0.7).to_numpy(int)
    if has_gaps:
        X.loc[rng.random(200) < 0.05 + 0.1 * y, "size"] = np.nan
    return X, y


class RowSum(TransformerMixin, BaseEstimator):
    """A transformer that the audit does not know."""

    def fit(self, X, y=None):
        self.is_fitted_ = True
        return self

    def transform(self, X):
        return np.asarray(X, float).sum(axis=1, keepdims=True)


logistic = linear_model.LogisticRegression


def forest(kind=ensemble.RandomForestClassifier):
    return kind(n_estimators=3, max_depth=3, random_state=0)


def histograms(**options):
    return ensemble.HistGradientBoostingClassifier(
        max_iter=5, learning_rate=0.5, max_depth=3, min_samples_leaf=5, **options
    )


def lightgbm_model():
    return lightgbm.LGBMClassifier(
        n_estimators=4, learning_rate=0.5, num_leaves=6, min_child_samples=5, verbose=-1, n_jobs=1
    )


def xgboost_model():
    return xgboost.XGBClassifier(n_estimators=4, max_depth=3, n_jobs=1)


def catboost_model(**options):
    return catboost.CatBoostClassifier(
        4, 0.5, 3, verbose=False, thread_count=1, allow_writing_files=False, **options
    )


def perceptron():
    return MLPClassifier((4,), solver="lbfgs", max_iter=30, random_state=0)


def bagging(member, **options):
    return ensemble.BaggingClassifier(member, n_estimators=3, random_state=0, **options)


def voting(*members, **options):
    named = [(f"m{index}", member) for index, member in enumerate(members)]
    return ensemble.VotingClassifier(named, **{"voting": "soft"} | options)


def calibrated(model, method):
    return CalibratedClassifierCV(model, method=method, cv=2)


def by_column(numbers, packer, **options):
    """Put the packer first, so that the outputs are not in the order of the inputs."""
    return ColumnTransformer(
        [("packer", packer, ["packer"]), ("numbers", numbers, NUMBERS)], **options
    )


def one_hot(**options):
    return OneHotEncoder(**{"handle_unknown": "ignore"} | options)


def ordinal():
    return OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1)


def _frozen():
    X, y = synthetic_table(has_packer=False, has_gaps=False)
    model = make_pipeline(StandardScaler(), svm.LinearSVC()).fit(X, y)
    return CalibratedClassifierCV(FrozenEstimator(model))


_ON_NUMBERS = {
    "logistic": logistic,
    "adaboost": lambda: ensemble.AdaBoostClassifier(n_estimators=6, random_state=0),
    "scaled boosting": lambda: make_pipeline(
        StandardScaler(),
        ensemble.GradientBoostingClassifier(n_estimators=5, learning_rate=0.5, random_state=0),
    ),
    "selected": lambda: make_pipeline(
        VarianceThreshold(), preprocessing.MinMaxScaler(clip=True), SelectKBest(k=2), logistic()
    ),
    "quantiles": lambda: make_pipeline(preprocessing.QuantileTransformer(n_quantiles=9), forest()),
    "power": lambda: make_pipeline(preprocessing.PowerTransformer(), logistic()),
    "logarithm": lambda: make_pipeline(
        preprocessing.FunctionTransformer(np.log1p), StandardScaler(), logistic()
    ),
    "union": lambda: make_pipeline(
        make_union(preprocessing.RobustScaler(), preprocessing.Binarizer(threshold=2)), logistic()
    ),
    "gaussian": naive_bayes.GaussianNB,
    "multinomial": naive_bayes.MultinomialNB,
    "bernoulli": lambda: naive_bayes.BernoulliNB(binarize=2),
    "binned bayes": lambda: make_pipeline(
        preprocessing.KBinsDiscretizer(3, encode="ordinal", strategy="uniform"),
        naive_bayes.CategoricalNB(),
    ),
    "perceptron": lambda: make_pipeline(StandardScaler(), perceptron()),
    "pca": lambda: make_pipeline(
        StandardScaler(), PCA(2, whiten=True), StandardScaler(), logistic()
    ),
    "svd perceptron": lambda: make_pipeline(TruncatedSVD(2, random_state=0), perceptron()),
    "bagged logistic": lambda: bagging(logistic(), bootstrap_features=True),
    "bagged pipelines": lambda: bagging(make_pipeline(StandardScaler(), naive_bayes.GaussianNB())),
    "bagged votes": lambda: bagging(svm.LinearSVC(), max_samples=30),
    "soft voting": lambda: voting(
        make_pipeline(StandardScaler(), logistic()),
        "drop",
        forest(),
        linear_model.SGDClassifier("modified_huber", alpha=0.1, random_state=0),
        weights=[2, 5, 1, 1],
    ),
    "hard voting": lambda: voting(
        logistic(),
        naive_bayes.GaussianNB(),
        tree.DecisionTreeClassifier(max_depth=2),
        voting="hard",
    ),
    "sigmoid calibration": lambda: calibrated(svm.LinearSVC(), "sigmoid"),
    "isotonic forest": lambda: calibrated(forest(), "isotonic"),
    "isotonic bayes": lambda: calibrated(naive_bayes.GaussianNB(), "isotonic"),
    "frozen": _frozen,
    "search inside": lambda: make_pipeline(
        StandardScaler(), GridSearchCV(logistic(), {"C": [0.1, 1]}, cv=2)
    ),
}
_WITH_GAPS = {
    "forest": forest,
    "extra trees": lambda: forest(ensemble.ExtraTreesClassifier),
    "histograms": histograms,
    "imputed": lambda: make_pipeline(
        SimpleImputer(add_indicator=True), preprocessing.MaxAbsScaler(), logistic()
    ),
    "indicator": lambda: make_pipeline(
        make_union(SimpleImputer(strategy="median"), MissingIndicator(features="all")), forest()
    ),
    "bagged trees": lambda: bagging(tree.DecisionTreeClassifier(max_depth=3), max_features=2),
    "voting forests": lambda: voting(forest(), forest(ensemble.ExtraTreesClassifier)),
    "scaled lightgbm": lambda: make_pipeline(StandardScaler(), lightgbm_model()),
    "scaled catboost": lambda: make_pipeline(StandardScaler(), catboost_model()),
    "voting boosters": lambda: voting(lightgbm_model(), xgboost_model(), catboost_model()),
    "bagged xgboost": lambda: bagging(xgboost_model(), max_features=2),
    "calibrated lightgbm": lambda: calibrated(lightgbm_model(), "sigmoid"),
    "isotonic xgboost": lambda: calibrated(xgboost_model(), "isotonic"),
}
_WITH_PACKER = {
    "categorical histograms": lambda: histograms(categorical_features=["packer"]),
    "one-hot": lambda: make_pipeline(
        by_column(make_pipeline(SimpleImputer(), StandardScaler()), one_hot()), logistic()
    ),
    "strict one-hot": lambda: make_pipeline(
        by_column(SimpleImputer(), OneHotEncoder(drop="first"), sparse_threshold=1), forest()
    ),
    "infrequent": lambda: make_pipeline(
        by_column(
            SimpleImputer(),
            make_pipeline(
                SimpleImputer(strategy="most_frequent"),
                one_hot(min_frequency=20, handle_unknown="infrequent_if_exist", drop="first"),
            ),
            transformer_weights={"numbers": 0.5},
        ),
        logistic(),
    ),
    "ordinal, as frames": lambda: make_pipeline(
        by_column("passthrough", ordinal()), StandardScaler(), forest()
    ).set_output(transform="pandas"),
    "target encoding": lambda: make_pipeline(
        make_column_transformer(
            (preprocessing.TargetEncoder(), ["packer"]), remainder="passthrough"
        ),
        histograms(),
    ),
    "unknown branch": lambda: make_pipeline(
        make_column_transformer(
            (make_pipeline(SimpleImputer(), RowSum()), ["size", "flag"]),
            (StandardScaler(), ["count"]),
            (one_hot(), ["packer"]),
        ),
        logistic(),
    ),
    "sparse xgboost": lambda: make_pipeline(
        by_column("passthrough", one_hot(), sparse_threshold=1), xgboost_model()
    ),
    "catboost's own categories": lambda: make_pipeline(
        by_column(StandardScaler(), "passthrough").set_output(transform="pandas"),
        catboost_model(cat_features=[0], one_hot_max_size=9),
    ),
    "calibrated pipeline": lambda: calibrated(
        make_pipeline(by_column(SimpleImputer(), one_hot()), logistic()), "sigmoid"
    ),
}
PIPELINES = [*_ON_NUMBERS, *_WITH_GAPS, *_WITH_PACKER]


@cache
def fitted_pipeline(kind):
    """Return the model of a kind in PIPELINES, with its table. They are shared, so keep them."""
    X, y = synthetic_table(has_packer=kind in _WITH_PACKER, has_gaps=kind not in _ON_NUMBERS)
    np.random.seed(0)  # for the estimators that take no seed
    with warnings.catch_warnings(action="ignore"):
        return (_ON_NUMBERS | _WITH_GAPS | _WITH_PACKER)[kind]().fit(X, y), X, y
