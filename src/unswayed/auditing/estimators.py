"""Fitted estimators: what they wrap, where they cut, and which class is malicious."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_matrix
from sklearn.base import BaseEstimator
from sklearn.ensemble import GradientBoostingClassifier
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags
from sklearn.utils.validation import check_is_fitted

from unswayed.auditing.boosters import Library, is_from, lightgbm_library, xgboost_library
from unswayed.auditing.feeding import Feed, difference
from unswayed.auditing.subject import Adapter
from unswayed.data.rows import BENIGN_WORDS, MALICIOUS_WORDS
from unswayed.errors import UnswayedError, listed, warn
from unswayed.models.foreign.scikit import read_estimator
from unswayed.models.rows import Bits, Floats
from unswayed.normalizer import Normalizer

_LIBRARIES = "sklearn", "lightgbm", "xgboost", "unswayed"
_SCORING = "predict", "predict_proba", "decision_function"


@dataclass(frozen=True)
class Estimator:
    """`inner` does the scoring, once all that merely wraps it is taken off `outer`."""

    outer: Any
    inner: Any
    normalizer: Normalizer | None = None
    own_cut: tuple[float, str] | None = None
    """A wrapper's threshold for the second class, and the method whose output it cuts."""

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

    def adapter(
        self, width: int, given: Feed | None, malicious: object, threshold: float | None
    ) -> Adapter:
        library = self._library(width, Feed("sparse") if self.normalizer else given)
        classes = getattr(self.outer, "classes_", None)
        sign = 1 if classes is None or classes[1] == malicious else -1
        feed, read = library.feed, partial(library.read, sign)

        def raw(X: csr_matrix) -> Floats:
            return sign * difference(feed.scores(library.raw or library.output, X))

        def probability(X: csr_matrix) -> Floats:
            return feed.scores(library.output, X)[:, -1 if sign > 0 else 0]

        def predict(X: csr_matrix) -> Bits:
            own = Feed("table", list(self.normalizer.vocabulary_)) if self.normalizer else feed
            flags: Bits = own.ask(self.outer.predict, X)[:, 0] == malicious
            return flags

        cut, on_probability = self._cut(library, sign, threshold, classes is not None)
        doubt = _overridden(self.outer) or _overridden(self.inner)
        adapter = Adapter(raw, cut, read, doubt=doubt, notes=library.notes)
        if threshold is None and classes is not None:
            adapter = replace(adapter, predict=predict)
        if on_probability:
            has_sum = library.raw is not None
            return replace(
                adapter,
                output=probability,
                raw=raw if has_sum else None,
                steepness=library.steepness,
            )
        if classes is None:
            return replace(adapter, output=lambda X: difference(feed.scores(library.output, X)))
        return adapter

    def _cut(
        self, library: Library, sign: int, threshold: float | None, is_classifier: bool
    ) -> tuple[float, bool]:
        """The cut-off, and whether it is on a probability."""
        if threshold is not None:
            return threshold, library.gives_probabilities
        if self.own_cut:
            cut, method = self.own_cut
            if method != "decision_function" and library.gives_probabilities:
                return cut if sign > 0 else 1 - cut, True
            return sign * cut, False
        if is_classifier and (library.raw or not library.gives_probabilities):
            return 0.0, False
        if not library.gives_probabilities:
            raise UnswayedError(
                "The model gives neither classes nor probabilities, so it has no cut-off of its "
                "own. Give a threshold: rows that score above it are malicious."
            )
        return 0.5, True

    def _library(self, width: int, given: Feed | None) -> Library:
        model = self.inner
        if is_from(model, "lightgbm"):
            return lightgbm_library(model)
        if is_from(model, "xgboost"):
            return xgboost_library(model, given)
        decision, output = getattr(model, "decision_function", None), model.predict
        gives_probabilities = hasattr(model, "predict_proba")
        if gives_probabilities:
            output = model.predict_proba
        elif hasattr(model, "classes_"):
            output = decision or (lambda rows: 2 * (model.predict(rows) == model.classes_[1]) - 1)
        else:
            decision = None
        is_exponential = isinstance(model, GradientBoostingClassifier) and model.loss != "log_loss"
        return Library(
            self._feed(given),
            partial(read_estimator, model, width),
            decision,
            output,
            gives_probabilities,
            steepness=1 + is_exponential,
        )

    def _feed(self, given: Feed | None) -> Feed:
        if self.names and not isinstance(self.inner, Pipeline) and not given:
            return Feed("dense")
        if self.names and (given is None or given.kind == "frame"):
            return Feed("frame", self.names)
        takes_sparse = isinstance(self.inner, BaseEstimator) and (
            get_tags(self.inner).input_tags.sparse and getattr(self.inner, "_sparse", True)
        )
        wanted = given.kind == "sparse" if given else not isinstance(self.inner, Pipeline)
        return Feed("sparse" if wanted and takes_sparse else "dense")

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
        own_cut = None if cut == "auto" else (float(cut), model.response_method)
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
