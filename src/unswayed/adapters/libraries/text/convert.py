"""Converting a pipeline of a vectorizer, steps that rescale or drop columns, and a final model."""

from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from sklearn import feature_selection, preprocessing
from sklearn.feature_extraction.text import HashingVectorizer, TfidfTransformer, TfidfVectorizer
from sklearn.naive_bayes import BernoulliNB

from unswayed.adapters.libraries.sklearn import links
from unswayed.adapters.libraries.sklearn.naive_bayes import NAIVE_BAYES
from unswayed.adapters.libraries.sklearn.predictors import convert_predictor
from unswayed.adapters.libraries.sklearn.structure import steps_of
from unswayed.adapters.libraries.text.frames import TextColumn
from unswayed.adapters.libraries.text.vectorizers import counter_of, counter_of_hasher
from unswayed.errors import UnsupportedModelError
from unswayed.models.text.linear import LinearTextModel, TermFrequency
from unswayed.models.text.ngrams import NgramCounter
from unswayed.models.text.target import TextMember
from unswayed.models.text.trees import TreeTextModel
from unswayed.models.values.additive import AdditiveModel
from unswayed.models.values.trees import NumericTrees
from unswayed.util.arrays import FloatArray, IndexArray

_NORMS: dict[str, Literal[1, 2]] = {"l1": 1, "l2": 2}


@dataclass(frozen=True)
class _Features:
    """The output of some steps: `factors * f[columns] / ‖scales * f‖`, for term frequencies f."""

    frequency: TermFrequency
    columns: IndexArray
    factors: FloatArray
    scales: FloatArray
    norm: Literal[1, 2] | None = None

    @property
    def is_unscaled(self) -> bool:
        return self.norm is None and bool(np.all(self.factors == 1))

    def scaled(self, factors: FloatArray | float) -> "_Features":
        return replace(self, factors=self.factors * factors)

    def normalized(self, norm: str | None) -> "_Features":
        """Divide by a norm. That cancels any earlier division."""
        if norm is None:
            return self
        if norm not in _NORMS:
            raise UnsupportedModelError(f"it divides by the {norm} norm")
        return replace(self, norm=_NORMS[norm], scales=self.spread(np.abs(self.factors)))

    def spread(self, values: FloatArray) -> FloatArray:
        """Return a value for each of the vectorizer's columns, and 0 for any that is dropped."""
        return np.bincount(self.columns, values, len(self.scales)).astype(np.float64)


def convert_pipeline(steps: list[Any], sign: int) -> LinearTextModel:
    """Return a model of `sign` times the pipeline's raw score.

    Raises UnsupportedModelError for any step that is not known to keep that form.
    """
    *transformers, final = steps
    if not transformers:
        raise UnsupportedModelError("its vectorizer is inside another estimator")
    return _convert(transformers, final, sign)


def convert_calibrated(steps: list[Any], sign: int, threshold: float) -> list[TextMember]:
    """Convert steps that end in a CalibratedClassifierCV, which may itself hold the vectorizer.

    The members add up to the probability of the malicious class, less `threshold`.
    """
    *transformers, calibrated = steps
    folds = calibrated.calibrated_classifiers_
    share = links.chained(links.shifted(-threshold), links.weighted(1 / len(folds)))
    members = []
    for fold in folds:
        own_steps = [*transformers, *steps_of(fold.estimator)]
        takes_probability = not hasattr(fold.estimator, "decision_function")
        if takes_probability and type(own_steps[-1]) not in NAIVE_BAYES:
            raise UnsupportedModelError("it calibrates a model that is not linear")
        curve, inner_sign = links.calibration_link(fold.calibrators[0], takes_probability, sign)
        link = links.chained(links.sigmoid(1) if takes_probability else None, curve, share)
        members.append(TextMember(convert_pipeline(own_steps, inner_sign), link))
    return members


def convert_trees(steps: list[Any], sign: int, threshold: float) -> TreeTextModel:
    """Convert a pipeline that ends in trees, whose score is as `convert_predictor` describes."""
    *transformers, final = steps
    counter, features = _features_after(transformers)
    if not features.is_unscaled or features.frequency == "log":
        raise UnsupportedModelError("its trees read weighted words, and not plain counts")
    trees = convert_predictor(final, len(features.columns), sign)
    if not isinstance(trees, NumericTrees) or len(trees.boundaries) != len(trees.splits):
        raise UnsupportedModelError("its trees have splits of other kinds than thresholds")
    return TreeTextModel(
        counter=counter,
        is_binary=features.frequency == "presence",
        trees=trees.on_columns(features.columns, counter.n_columns),
        threshold=threshold,
    )


def convert_after_hasher(steps: list[Any], sign: int) -> LinearTextModel:
    """Do as `convert_pipeline` for a pipeline that starts with a FeatureHasher."""
    *transformers, final = steps
    return _convert(transformers, final, sign, on_names=True)


def convert_with_columns(steps: list[Any], column: TextColumn, sign: int) -> LinearTextModel:
    """Do as `convert_pipeline` after a ColumnTransformer, leaving out what other columns add."""
    if len(steps) > 2 or len(column.branches) > 1:
        raise UnsupportedModelError("its text does not go through one branch to its last step")
    columns, final = steps
    [(name, branch)] = column.branches
    return _convert(
        steps_of(branch),
        final,
        sign,
        outputs=columns.output_indices_[name],
        n_outputs=max(outputs.stop for outputs in columns.output_indices_.values()),
        weight=(columns.transformer_weights or {}).get(name, 1),
    )


def _convert(
    steps: list[Any],
    final: Any,
    sign: int,
    outputs: slice = slice(None),
    n_outputs: int | None = None,
    weight: float = 1,
    on_names: bool = False,
) -> LinearTextModel:
    """Convert steps whose result, times `weight`, is the part `outputs` of what `final` reads."""
    counter, features = _features_after(steps, on_names)
    features = features.scaled(weight)
    if counter.is_signed and features.frequency == "log":
        raise UnsupportedModelError("it takes the logarithm of counts that may be negative")
    if isinstance(final, BernoulliNB) and final.binarize is not None:
        features = _binarized(features, final.binarize)

    predictor = convert_predictor(final, n_outputs or len(features.columns), sign)
    if not isinstance(predictor, AdditiveModel) or predictor.curvatures is not None:
        raise UnsupportedModelError(f"its last step, a {type(final).__name__}, is not linear")
    return LinearTextModel(
        counter=counter,
        frequency=features.frequency,
        weights=features.spread(predictor.weights[outputs] * features.factors),
        bias=predictor.bias,
        norm=features.norm,
        scales=features.scales,
    )


def _features_after(steps: list[Any], on_names: bool = False) -> tuple[NgramCounter, _Features]:
    """Convert a vectorizer, or with `on_names` a FeatureHasher, and the transformers after it."""
    vectorizer, *transformers = steps
    counter = counter_of_hasher(vectorizer) if on_names else counter_of(vectorizer)
    ones = np.ones(counter.n_columns)
    frequency: TermFrequency = "presence" if not on_names and vectorizer.binary else "count"
    features = _Features(frequency, np.arange(counter.n_columns), ones, ones)
    if isinstance(vectorizer, HashingVectorizer):
        features = features.normalized(vectorizer.norm)
    elif isinstance(vectorizer, TfidfVectorizer):
        transformers.insert(0, vectorizer._tfidf)
    for transformer in transformers:
        features = _transformed(features, transformer)
    return counter, features


def _transformed(features: _Features, step: Any) -> _Features:
    """Return the features after one more step."""
    if type(step) is TfidfTransformer:
        return _tfidf(features, step)
    if type(step) is preprocessing.Normalizer:
        return features.normalized(step.norm)
    if type(step) is preprocessing.MaxAbsScaler and not getattr(step, "clip", False):
        return features.scaled(1 / step.scale_)
    if type(step) is preprocessing.StandardScaler and not step.with_mean:
        return features.scaled(1 / step.scale_) if step.with_std else features
    if isinstance(step, feature_selection.SelectorMixin) and _is_from_sklearn(step):
        kept = step.get_support()
        return replace(features, columns=features.columns[kept], factors=features.factors[kept])
    raise UnsupportedModelError(f"it has a {type(step).__name__} after its vectorizer")


def _tfidf(features: _Features, step: Any) -> _Features:
    if step.sublinear_tf:
        if not features.is_unscaled or features.frequency == "log":
            raise UnsupportedModelError("it takes the logarithm of values that are not counts")
        if features.frequency == "count":
            features = replace(features, frequency="log")
    if hasattr(step, "idf_"):
        features = features.scaled(step.idf_)
    return features.normalized(step.norm)


def _binarized(features: _Features, threshold: float) -> _Features:
    """Return the features after Bernoulli naive Bayes has compared each with a threshold."""
    tests_presence = threshold == 0 or (features.is_unscaled and 0 < threshold < 1)
    if not tests_presence or np.any(features.factors <= 0):
        raise UnsupportedModelError("its `binarize` asks for more than whether a word is present")
    return replace(
        features, frequency="presence", factors=np.ones(len(features.columns)), norm=None
    )


def _is_from_sklearn(step: Any) -> bool:
    return type(step).__module__.startswith("sklearn.")
