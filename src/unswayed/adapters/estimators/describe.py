"""Describing a fitted estimator: which of its outputs is the score, and where the threshold lies.

The answer depends on the user's options, on the wrappers around the model, and on whether it has
classes and probabilities. It does not depend on the library, so every estimator adapter ends its
`wrap` with a call to `describe_estimator`.
"""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from typing import Any, NamedTuple

from scipy.sparse import csr_matrix

from unswayed.adapters.context import AdapterContext
from unswayed.adapters.description import IR, ModelDescription, unsupported
from unswayed.adapters.estimators.components import (
    first_overridden_method,
    overridden_scoring_method,
)
from unswayed.adapters.inputs import InputConverter, second_class_score
from unswayed.adapters.verdicts import DecisionRule
from unswayed.errors import UnsupportedModelError, UnswayedError
from unswayed.util.arrays import BoolArray, FloatArray

_UNKNOWN_THRESHOLD = "its objective gives no probabilities, so its threshold is not known"


class _Threshold(NamedTuple):
    value: float
    is_probability: bool
    """Whether it applies to the probability of the malicious class rather than to a raw score."""


def describe_estimator(
    model: Any,
    context: AdapterContext,
    *,
    converter: InputConverter,
    output: Callable[[Any], Any],
    gives_probabilities: bool,
    raw_output: Callable[[Any], Any] | None,
    to_ir: Callable[[], IR],
    numeric_columns: Callable[[], Iterable[int]],
    steepness: float = 1.0,
    picks_class_by_raw_sign: bool = False,
    thresholds_any_output_at_half: bool = False,
    unverifiable_reason: str | None = None,
    notes: tuple[str, ...] = (),
) -> ModelDescription:
    """Describe an estimator, given the facts that only its library's adapter knows.

    Parameters
    ----------
    model, context
        As passed to `ModelAdapter.wrap`.
    converter
        The form of input that `output` and `raw_output` take.
    output, gives_probabilities
        The method that gives the model's final scores, and whether those are probabilities.
    raw_output
        The method that gives its scores before any link function, if it has one.
    to_ir
        Converts the model. The IR computes `context.sign` times the raw output, if there is one,
        and otherwise times the output.
    picks_class_by_raw_sign
        Whether the class is 1 exactly where the raw output is above 0, although no sigmoid links
        the raw output to the output.
    thresholds_any_output_at_half
        Whether the library's classifiers compare the output with 0.5 even if it is no probability.
    numeric_columns, steepness, unverifiable_reason, notes
        As in `ModelDescription`.
    """
    if context.dtype is not None:
        converter = replace(converter, dtype=context.dtype)
    to_ir = cache(to_ir)
    sign = context.sign
    outer = context.wrappers.outer
    has_classes = hasattr(outer, "classes_")
    user_threshold = context.threshold
    if picks_class_by_raw_sign and not (gives_probabilities or has_classes):
        # The output is the label itself, so every threshold between 0 and 1 means the same.
        _check_threshold_on_labels(user_threshold)
        user_threshold = None

    def raw_score(X: csr_matrix) -> FloatArray:
        return sign * second_class_score(converter.score_batched(raw_output or output, X))

    def decision_rule(are_probabilities: bool) -> DecisionRule:
        # Convert before scoring. That refuses a tree with a loop, on which a library would hang.
        with suppress(UnsupportedModelError):
            to_ir()
        outputs = partial(converter.predict_batched, output)
        return DecisionRule.from_probes(
            outputs, context.probes, sign, user_threshold, are_probabilities
        )

    if user_threshold is not None:
        threshold = _Threshold(user_threshold, gives_probabilities)
    else:
        has_raw_output = raw_output is not None
        threshold = _default_threshold(
            context, gives_probabilities, has_raw_output, picks_class_by_raw_sign
        )
    if method := first_overridden_method(outer):
        to_ir = unsupported(f"a part of it replaces its library's `{method}`")
    description = ModelDescription(
        score=raw_score,
        threshold=threshold.value,
        to_ir=to_ir,
        notes=notes,
        unverifiable_reason=_overridden_scoring_reason(model, outer) or unverifiable_reason,
        # A Normalizer itself turns every number above 0 into 1.
        numeric_columns=numeric_columns if context.wrappers.normalizer is None else None,
    )

    if threshold.is_probability or (user_threshold is not None and not has_classes):
        # The threshold applies to the final output.
        rule = decision_rule(threshold.is_probability)
        description = replace(
            description,
            score=rule.score,
            threshold=threshold.value if user_threshold is None else rule.threshold,
            predict=rule.predict,
            raw_score=raw_score if threshold.is_probability and raw_output else None,
            steepness=steepness,
            notes=(*notes, *rule.notes),
        )
    elif not has_classes:
        # The output is the label, or a probability for each class.
        description = replace(description, predict=decision_rule(True).predict)
    if user_threshold is not None or not has_classes:
        return description

    # A classifier at its own threshold is judged by the `predict` that the user calls.
    if thresholds_any_output_at_half and not (gives_probabilities or picks_class_by_raw_sign):
        # Taking 0.5 as a raw score guides the attacks, but no proof may rest on it.
        description = replace(
            description, threshold=sign * 0.5, to_ir=unsupported(_UNKNOWN_THRESHOLD)
        )
    return replace(description, predict=_outer_predict(context, converter))


def _default_threshold(
    context: AdapterContext,
    gives_probabilities: bool,
    has_raw_output: bool,
    picks_class_by_raw_sign: bool,
) -> _Threshold:
    """Return the threshold that the model, or a wrapper around it, applies by itself."""
    if context.wrappers.threshold is not None:
        value, is_probability = context.wrappers.threshold
        if context.sign < 0:  # the wrapper's threshold is for the second class
            value = 1 - value if is_probability else -value
        return _Threshold(value, is_probability)
    has_classes = hasattr(context.wrappers.outer, "classes_")
    if picks_class_by_raw_sign or (has_classes and (has_raw_output or not gives_probabilities)):
        return _Threshold(0.0, is_probability=False)
    if not gives_probabilities:
        raise UnswayedError(
            "The model gives neither classes nor probabilities, so it has no threshold of its "
            "own. Give a threshold: samples that score above it are malicious."
        )
    return _Threshold(0.5, is_probability=True)


def _outer_predict(
    context: AdapterContext, converter: InputConverter
) -> Callable[[csr_matrix], BoolArray]:
    """Return a function that gets verdicts from the `predict` of the outermost wrapper."""
    outer = context.wrappers.outer
    malicious = context.classes.labels[1]
    if context.wrappers.normalizer is not None:
        converter = InputConverter("table", names=list(context.wrappers.normalizer.vocabulary_))

    def predict(X: csr_matrix) -> BoolArray:
        # With `multi:softprob`, XGBClassifier answers with a 0/1 column for each class.
        is_malicious: BoolArray = converter.predict_batched(outer.predict, X)[:, -1] == malicious
        return is_malicious

    return predict


def _overridden_scoring_reason(model: Any, outer: Any) -> str | None:
    """Return why nothing may be proved, if the model scores with code that is not its library's."""
    method = overridden_scoring_method(outer) or overridden_scoring_method(model)
    if method is None:
        return None
    return f"the model replaces its library's `{method}`, so it may score differently from its base"


def _check_threshold_on_labels(threshold: float | None) -> None:
    if threshold is not None and not 0 < threshold < 1:
        raise UnswayedError(
            "The model gives the classes 0 and 1, and no score. Leave out `threshold`."
        )
