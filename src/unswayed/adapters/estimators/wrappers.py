"""Taking off the scikit-learn wrappers that leave the scoring to one model inside them.

These are a parameter search, the two threshold classifiers, a Pipeline with one step, and a
Pipeline that starts with our `Normalizer`. Only scikit-learn's own classes count, since a subclass
may score differently.
"""

from dataclasses import replace
from typing import Any

from sklearn.base import BaseEstimator
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from unswayed.adapters.context import Wrappers, WrapperThreshold
from unswayed.adapters.estimators.base import package_of
from unswayed.adapters.estimators.components import library_packages
from unswayed.adapters.own_classes import is_exactly_normalizer

_THRESHOLD_CLASSIFIERS = FixedThresholdClassifier, TunedThresholdClassifierCV


def unwrap(model: Any) -> tuple[Any, Wrappers]:
    """Return the model that does the scoring, and what the wrappers around it add.

    Raises scikit-learn's NotFittedError if that model is not fitted.
    """
    wrappers = Wrappers(outer=model)
    while (unwrapped := _unwrap_once(model, wrappers)) is not None:
        model, wrappers = unwrapped
    if isinstance(model, BaseEstimator) and package_of(type(model)) in library_packages():
        check_is_fitted(model)
    return model, wrappers


def _unwrap_once(model: Any, wrappers: Wrappers) -> tuple[Any, Wrappers] | None:
    """Take off one wrapper, or return None if the model is not one that can be taken off."""
    if type(model).__module__.startswith("sklearn.") and hasattr(model, "best_estimator_"):
        return model.best_estimator_, wrappers
    if type(model) in _THRESHOLD_CLASSIFIERS and wrappers.threshold is None:
        return _unwrap_threshold_classifier(model, wrappers)
    if type(model) is Pipeline:
        return _unwrap_pipeline(model, wrappers)
    return None


def _unwrap_threshold_classifier(model: Any, wrappers: Wrappers) -> tuple[Any, Wrappers] | None:
    inner = getattr(model, "estimator_", model.estimator)
    if isinstance(model, FixedThresholdClassifier):
        value = model.threshold
        positive_label = model.pos_label
    else:
        value = model.best_threshold_
        positive_label = model._curve_scorer._get_pos_label()
    if positive_label is not None and positive_label != inner.classes_[1]:
        return None
    has_probabilities = hasattr(inner, "predict_proba")
    is_probability = has_probabilities and model.response_method != "decision_function"
    if value == "auto":
        value = 0.5 if is_probability else 0.0
    return inner, replace(wrappers, threshold=WrapperThreshold(float(value), is_probability))


def _unwrap_pipeline(pipeline: Any, wrappers: Wrappers) -> tuple[Any, Wrappers] | None:
    steps = [(name, step) for name, step in pipeline.steps if step not in (None, "passthrough")]
    _, first = steps[0]
    if len(steps) == 1:
        return first, wrappers
    if (
        is_exactly_normalizer(first)
        and getattr(first, "has_names_", False)
        and wrappers.normalizer is None
    ):
        return Pipeline(steps[1:]), replace(wrappers, normalizer=first)
    return None
