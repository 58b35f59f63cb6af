"""Making the audit's target from a text model, with the fidelity check of its conversion.

As in `adapters/fidelity.py`, the check is a test on samples: the user's own texts, and probes that
lie far from them.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
from sklearn.calibration import CalibratedClassifierCV

from unswayed.adapters.classes import Classes
from unswayed.adapters.estimators.components import first_overridden_method
from unswayed.adapters.fidelity import ERROR_SAFETY_FACTOR, MAX_RELATIVE_ERROR, MIN_RELATIVE_MARGIN
from unswayed.adapters.libraries.sklearn.naive_bayes import NAIVE_BAYES
from unswayed.adapters.libraries.sklearn.trees import TREE_MODELS
from unswayed.adapters.libraries.text.convert import (
    convert_calibrated,
    convert_pipeline,
    convert_trees,
    convert_with_columns,
)
from unswayed.adapters.libraries.text.frames import TextColumn
from unswayed.adapters.libraries.text.samples import find_vectorizers
from unswayed.adapters.libraries.text.scoring import Scorer
from unswayed.adapters.libraries.text.steps import pipeline_steps
from unswayed.adapters.libraries.text.vectorizers import tokenizer_of
from unswayed.errors import UnsupportedModelError, UnswayedError
from unswayed.models.target import title_with_threshold
from unswayed.models.text.target import TextSample, TextTarget
from unswayed.util.arrays import FloatArray

_N_PROBES = 64
_MAX_PROBE_WORDS = 256
_MAX_CHECKED_TEXTS = 1024


def text_target(
    model: Any,
    given: Sequence[TextSample],
    classes: Classes,
    threshold: float | None,
    to_input: Callable[[list[TextSample]], Any],
    column: TextColumn | None = None,
) -> TextTarget:
    """Return the target for a model on raw text, with its conversion if that is faithful."""
    vectorizers = find_vectorizers(model)
    if any(vectorizer.input != "content" for vectorizer in vectorizers):
        raise UnswayedError(
            "The model's vectorizer opens files, and the audit needs one that takes the texts "
            'themselves. Set its `input` to "content", which needs no new fit.'
        )
    steps, wrapper_threshold = pipeline_steps(model)
    scorer = Scorer(
        model=model,
        to_input=to_input,
        classes=classes,
        user_threshold=threshold,
        wrapper_threshold=wrapper_threshold,
        has_exact_log_odds=type(steps[-1]) in NAIVE_BAYES,
    )
    on_words = [vectorizer for vectorizer in vectorizers if vectorizer.analyzer == "word"]
    ngrams = chain.from_iterable(getattr(vectorizer, "vocabulary_", ()) for vectorizer in on_words)
    target = TextTarget(
        title=title_with_threshold(" + ".join(type(step).__name__ for step in steps), threshold),
        predict=scorer.predict,
        score=scorer.score,
        tokenizer=tokenizer_of((on_words or vectorizers)[0]),
        known_words=sorted({token for ngram in ngrams for token in str(ngram).split(" ")}),
        notes=classes.notes,
    )
    samples = _samples_to_check(given, target.known_words)
    try:
        if method := first_overridden_method(model):
            raise UnsupportedModelError(f"a part of it replaces its library's `{method}`")
        converted = _converted(target, scorer, steps, column, given)
        if converted.score == scorer.score and not scorer.is_sigmoid(samples):
            raise UnsupportedModelError("its probabilities are not a sigmoid of its raw scores")
    except UnsupportedModelError as error:
        return _checked_black_box(target, samples, str(error))
    return _checked_conversion(converted, samples, scorer.probability_threshold)


def _converted(
    target: TextTarget,
    scorer: Scorer,
    steps: list[Any],
    column: TextColumn | None,
    given: Sequence[TextSample],
) -> TextTarget:
    """Return the target with its conversion, which is not yet checked."""
    sign = scorer.classes.sign
    final = steps[-1]
    by_probability = replace(target, score=scorer.probability_score)
    probability = scorer.probability_threshold or 0.5
    if column is None and type(final) is CalibratedClassifierCV:
        return replace(by_probability, members=convert_calibrated(steps, sign, probability))
    if column is None and isinstance(final, TREE_MODELS):
        if hasattr(final, "predict_proba") and not hasattr(final, "decision_function"):
            return replace(by_probability, trees=convert_trees(steps, sign, probability))
        return replace(target, trees=convert_trees(steps, sign, scorer.raw_threshold))
    linear = convert_with_columns(steps, column, sign) if column else convert_pipeline(steps, sign)
    target = replace(target, linear=replace(linear, bias=linear.bias - scorer.raw_threshold))
    if column is None or not column.other_columns:
        return target
    # Without its text, a row scores what its other columns add to the bias.
    return replace(target, biases=scorer.score([sample._replace(text="") for sample in given]))


def _samples_to_check(given: Sequence[TextSample], known_words: Sequence[str]) -> list[TextSample]:
    """Return the empty text, texts with more and more words appended, and some as they are."""
    rng = np.random.default_rng(0)
    chosen = [given[row] for row in rng.permutation(len(given))[:_MAX_CHECKED_TEXTS]]
    words = [*known_words, *(word for sample in chosen for word in sample.text.split()), "unseen"]
    probes = [TextSample("")]
    for place, n_words in enumerate(np.geomspace(1, _MAX_PROBE_WORDS, _N_PROBES).astype(int)):
        pool = rng.integers(len(words), size=rng.integers(1, n_words + 1))  # Some words repeat.
        added = [words[index] for index in rng.choice(pool, n_words)]
        probes.append(chosen[place % len(chosen)].appended(added))
    return probes + chosen


def _checked_black_box(target: TextTarget, samples: list[TextSample], reason: str) -> TextTarget:
    scores = target.score(samples[:_N_PROBES])
    if not _agree(target.score(samples[:_N_PROBES][::-2]), scores[::-2]):
        reason = "the model scored the same samples differently when it was asked again"
        return unverifiable(target, reason)
    note = (
        f"The model is a black box to the audit, because {reason}. A sample is proved only if "
        "everything that an attacker can turn it into was tried."
    )
    return replace(target, notes=(note, *target.notes))


def _checked_conversion(
    target: TextTarget, samples: list[TextSample], probability: float | None
) -> TextTarget:
    """Return the target with a margin, or as unverifiable if its conversion disagrees with it."""
    scores = target.score(samples)
    converted = np.array(list(map(target.converted_score, samples)))
    error = np.abs(converted - scores).max()
    if not _agree(converted, scores):
        reason = f"the model's converted form is up to {error:.3g} away from its own scores"
        return unverifiable(replace(target, linear=None, trees=None, members=()), reason)
    margin = MIN_RELATIVE_MARGIN * _scale(scores) + ERROR_SAFETY_FACTOR * error
    if probability is not None:  # The model compares a rounded probability.
        margin += np.finfo(np.float32).eps / (probability * (1 - probability))
    if np.any((target.predict(samples) != (converted > 0)) & (np.abs(converted) > margin)):
        reason = "the model's verdicts do not follow from its scores and its threshold"
        return unverifiable(replace(target, linear=None, trees=None, members=()), reason)
    return replace(target, margin=float(margin))


def _scale(scores: FloatArray) -> float:
    return 1 + float(np.abs(scores).max())


def _agree(first: FloatArray, second: FloatArray) -> bool:
    return bool(np.abs(first - second).max() <= MAX_RELATIVE_ERROR * _scale(second))


def unverifiable(target: TextTarget, reason: str) -> TextTarget:
    """Return the target with proofs ruled out. `reason` follows "because"."""
    note = f"Nothing is proved, because {reason}. Each witness was still confirmed by the model."
    return replace(target, is_verifiable=False, notes=(note, *target.notes))
