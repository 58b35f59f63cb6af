"""How to get scores from a scikit-learn estimator: which method to call, on which form of input."""

from collections.abc import Callable
from dataclasses import replace
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.ensemble import GradientBoostingClassifier
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags

from unswayed.adapters.context import AdapterContext
from unswayed.adapters.estimators.base import boosters_by_adapter
from unswayed.adapters.inputs import InputConverter


class OutputMethods(NamedTuple):
    """The methods that give an estimator's scores."""

    output: Callable[[Any], Any]
    """Gives the final scores, which are probabilities if the estimator has any."""
    raw_output: Callable[[Any], Any] | None
    """Gives the scores before any link function."""


def output_methods(model: Any) -> OutputMethods:
    """Choose the most informative methods that the estimator has."""
    decision_function = getattr(model, "decision_function", None)
    if hasattr(model, "predict_proba"):
        return OutputMethods(model.predict_proba, decision_function)
    if not hasattr(model, "classes_"):  # a regressor
        return OutputMethods(model.predict, None)

    def label_as_score(rows: Any) -> Any:
        """Return 1 for the second class, and -1 for the first."""
        return np.where(model.predict(rows) == model.classes_[1], 1, -1)

    return OutputMethods(decision_function or label_as_score, decision_function)


def sigmoid_steepness(model: Any) -> int:
    """Return k where the estimator's probability is sigmoid(k * decision_function)."""
    is_exponential = isinstance(model, GradientBoostingClassifier) and model.loss != "log_loss"
    return 2 if is_exponential else 1


def choose_converter(model: Any, context: AdapterContext) -> InputConverter:
    """Keep the user's form of input, unless the model needs names or cannot take sparse rows."""
    form = context.input_form
    names = context.stored_names
    if form is None:
        # The steps of a Pipeline may select their columns by name.
        if names and isinstance(model, Pipeline) and find_spec("pandas"):
            return InputConverter("frame", names=names)
        if names or isinstance(model, Pipeline) or not isinstance(model, BaseEstimator):
            return InputConverter("dense")
        form = InputConverter("sparse")
    if form.passes_names or form.kind == "dense":
        return form
    if form.kind == "frame":
        return replace(form, names=names or form.names)
    if form.kind == "sparse" and _should_stay_sparse(model, context):
        return form
    return InputConverter("dense")


def _should_stay_sparse(model: Any, context: AdapterContext) -> bool:
    """Return whether the model takes sparse input, or might score a dense copy differently."""
    if isinstance(model, BaseEstimator):
        # An SVC that was fitted on dense rows refuses sparse ones, whatever its tags say.
        if get_tags(model).input_tags.sparse and getattr(model, "_sparse", True):
            return True
    elif context.wrappers.normalizer is None:  # the user's own code, given the user's own form
        return True
    boosters = boosters_by_adapter(context.components)
    return any(adapter.absent_is_missing_when_sparse for adapter, _ in boosters)
