"""Making CatBoost's other estimators follow scikit-learn's conventions, as its classifier does."""

from typing import Any


class CatBoostScorer:
    """A CatBoostRegressor, a CatBoostRanker or a plain CatBoost.

    All of them have `classes_`, which is empty unless the loss is for classification, and their
    `predict` never gives classes. This object has `classes_` only if its `predict` gives them.
    """

    def __init__(self, estimator: Any) -> None:
        self.estimator = estimator
        if len(estimator.classes_):
            self.classes_ = estimator.classes_

    def predict(self, rows: Any) -> Any:
        """Return the classes if the model has any, and otherwise its own predictions."""
        if hasattr(self, "classes_"):
            return self.estimator.predict(rows, prediction_type="Class")
        return self.estimator.predict(rows)
