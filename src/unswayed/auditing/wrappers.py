"""What a fitted estimator is made of: the model within its wrappers, its columns and classes."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from unswayed.auditing.boosters import is_from
from unswayed.data.rows import BENIGN_WORDS, MALICIOUS_WORDS
from unswayed.errors import UnswayedError, listed, warn
from unswayed.normalizer import Normalizer

_LIBRARIES = "sklearn", "lightgbm", "xgboost", "unswayed"
_SCORING = "predict", "predict_proba", "decision_function"


@dataclass(frozen=True)
class Estimator:
    """`inner` does the scoring, once all that merely wraps it is taken off `outer`."""

    outer: Any
    inner: Any
    normalizer: Normalizer | None = None
    own_cut: tuple[float, bool] | None = None
    """A wrapper's threshold for the second class, and whether it is on a probability."""

    @classmethod
    def of(cls, model: Any) -> "Estimator":
        found = cls(model, model)
        while (deeper := found._unwrapped()) is not None:
            found = deeper
        if isinstance(found.inner, BaseEstimator) and _is_known(type(found.inner)):
            check_is_fitted(found.inner)
        return found

    @property
    def names(self) -> list[str] | None:
        """Of the columns that `inner` was fitted on."""
        model = getattr(self.inner, "booster_", self.inner)
        if is_from(model, "lightgbm"):
            return list(model.feature_name())
        names = getattr(model, "feature_names_in_", getattr(model, "feature_names", None))
        return None if names is None else list(map(str, names))

    @property
    def width(self) -> int | None:
        if hasattr(self.inner, "num_features"):
            return int(self.inner.num_features())
        return len(self.names or ()) or getattr(self.inner, "n_features_in_", None)

    def classes(self, positive: Collection[object]) -> NDArray[Any]:
        """[benign, malicious]."""
        classes = np.asarray(getattr(self.outer, "classes_", [0, 1]))
        if classes.shape != (2,):
            raise UnswayedError(f"Only two classes can be audited, not {listed(list(classes))}.")
        words = [str(label).casefold().removesuffix(".0") for label in classes]
        named = {str(label).casefold() for label in positive}
        for malicious, benign in (named, ()), ({*MALICIOUS_WORDS, "bad"}, {*BENIGN_WORDS, "good"}):
            votes = [(word in malicious) - (word in benign) for word in words]
            if votes[0] != votes[1] and (malicious is named or words != ["1", "2"]):
                return classes if votes[1] > votes[0] else classes[::-1]
        warn(
            f"Of the classes {listed(classes)} the second counts as malicious. Or give `positive`."
        )
        return classes

    @property
    def doubt(self) -> str | None:
        return _overridden(self.outer) or _overridden(self.inner)

    def _unwrapped(self) -> "Estimator | None":
        model, kind = self.inner, type(self.inner)
        if kind.__module__.startswith("sklearn.") and hasattr(model, "best_estimator_"):
            return replace(self, inner=model.best_estimator_)
        if kind in (FixedThresholdClassifier, TunedThresholdClassifierCV) and not self.own_cut:
            return self._without_threshold()
        if kind is not Pipeline:
            return None
        steps = [(name, step) for name, step in model.steps if step not in (None, "passthrough")]
        if len(steps) == 1:
            return replace(self, inner=steps[0][1])
        first = steps[0][1]
        if (
            type(first) is Normalizer
            and getattr(first, "has_names_", False)
            and not self.normalizer
        ):
            return replace(self, inner=Pipeline(steps[1:]), normalizer=first)
        return None

    def _without_threshold(self) -> "Estimator | None":
        model = self.inner
        inner = getattr(model, "estimator_", model.estimator)
        if isinstance(model, FixedThresholdClassifier):
            cut, label = model.threshold, model.pos_label
        else:
            cut, label = model.best_threshold_, model._curve_scorer._get_pos_label()
        if label is not None and label != inner.classes_[1]:
            return None
        on_probability = model.response_method != "decision_function" and hasattr(
            inner, "predict_proba"
        )
        own_cut = 0.5 * on_probability if cut == "auto" else float(cut), on_probability
        return replace(self, inner=inner, own_cut=own_cut)


def _is_known(kind: type) -> bool:
    return kind.__module__.partition(".")[0] in _LIBRARIES


def _overridden(model: Any) -> str | None:
    """A subclass may answer like its parent on every row that we try, and otherwise elsewhere."""
    for name in _SCORING:
        owners = [_is_known(kind) for kind in type(model).__mro__ if name in vars(kind)]
        if any(owners) and (name in vars(model) or not owners[0]):
            return f"the model replaces its library's `{name}`, so its scores may not be its kind's"
    return None
