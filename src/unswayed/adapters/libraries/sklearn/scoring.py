"""How to get scores from a scikit-learn estimator: which method to call, on which form of input."""

from collections.abc import Callable
from copy import copy
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.ensemble import BaggingClassifier, GradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags

from unswayed.adapters.context import AdapterContext
from unswayed.adapters.estimators.base import boosters_by_adapter
from unswayed.adapters.inputs import InputConverter
from unswayed.adapters.libraries.sklearn.naive_bayes import NAIVE_BAYES
from unswayed.adapters.libraries.sklearn.structure import is_hard_voting, steps_of, voting_weights


class OutputMethods(NamedTuple):
    """The methods that give an estimator's scores."""

    output: Callable[[Any], Any]
    """Gives the final scores, which are probabilities if the estimator has any."""
    raw_output: Callable[[Any], Any] | None
    """Gives the scores before any link function."""


def output_methods(model: Any) -> OutputMethods:
    """Choose the most informative methods that the estimator has."""
    decision_function = getattr(model, "decision_function", None)
    *transformers, final = steps_of(model)
    if type(final) is BaggingClassifier:
        decision_function = None  # its verdicts go by the mean probability, and not by this
    elif (raw_output := _hidden_raw_output(final)) is not None:
        decision_function = partial(_after_transformers, transformers, raw_output)
    if hasattr(model, "predict_proba"):
        return OutputMethods(model.predict_proba, decision_function)
    if not hasattr(model, "classes_"):  # a regressor
        return OutputMethods(model.predict, None)

    def label_as_score(rows: Any) -> Any:
        """Return 1 for the second class, and -1 for the first."""
        return np.where(model.predict(rows) == model.classes_[1], 1, -1)

    return OutputMethods(decision_function or label_as_score, decision_function)


def _hidden_raw_output(model: Any) -> Callable[[Any], Any] | None:
    """Return a score that does not saturate, for a classifier without a decision function."""
    if type(model) in NAIVE_BAYES:
        joint_log_likelihoods: Callable[[Any], Any] = model.predict_joint_log_proba
        return joint_log_likelihoods
    if type(model) is MLPClassifier and model.n_outputs_ == 1:
        without_sigmoid = copy(model)
        without_sigmoid.out_activation_ = "identity"
        return lambda rows: without_sigmoid.predict_proba(rows)[:, 1]
    if is_hard_voting(model):
        weights = voting_weights(model)
        return lambda rows: model.transform(rows) @ weights - 0.5
    return None


def _after_transformers(transformers: list[Any], method: Callable[[Any], Any], rows: Any) -> Any:
    for transformer in transformers:
        rows = transformer.transform(rows)
    return method(rows)


def sigmoid_steepness(model: Any) -> int:
    """Return k where the estimator's probability is sigmoid(k * decision_function)."""
    final = steps_of(model)[-1]
    is_exponential = isinstance(final, GradientBoostingClassifier) and final.loss != "log_loss"
    # Before scikit-learn 1.8, logistic regression could apply a softmax to (-score, score).
    is_softmax = isinstance(final, LogisticRegression) and (
        getattr(final, "multi_class", None) == "multinomial"
    )
    return 2 if is_exponential or is_softmax else 1


def choose_converter(model: Any, context: AdapterContext) -> InputConverter:
    """Keep the user's form of input, unless the model needs names or cannot take sparse rows."""
    form = context.input_form
    names = context.stored_names
    if form is None:
        # The steps of a Pipeline may select their columns by name.
        has_steps = any(isinstance(component, Pipeline) for component in context.components)
        if names and has_steps and find_spec("pandas"):
            return context.converter("frame", names)
        # Many estimators take missing values and categories only in dense rows.
        if names or has_steps or context.domains or not isinstance(model, BaseEstimator):
            return context.converter("dense")
        form = context.converter("sparse")
    if form.passes_names or form.kind == "dense":
        return form
    if form.kind == "frame":
        return replace(form, names=names or form.names)
    if form.kind == "sparse" and _should_stay_sparse(model, context):
        return form
    return context.converter("dense")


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
