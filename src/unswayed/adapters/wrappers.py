"""What a fitted estimator is made of: the model within its wrappers, and its columns."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import Any

from sklearn.base import BaseEstimator
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from unswayed.adapters.components import (
    SCORING_METHODS,
    components,
    is_from,
    is_library_class,
    replaced_methods,
)
from unswayed.detector import Detector
from unswayed.normalizer import Normalizer


@dataclass(frozen=True)
class Estimator:
    """`inner` does the scoring, once all that merely wraps it is taken off `outer`."""

    outer: Any
    inner: Any
    normalizer: Normalizer | None = None
    own_cut: tuple[float, bool] | None = None
    """A wrapper's threshold for the second class, and whether it is on a probability."""

    @classmethod
    def from_model(cls, model: Any) -> "Estimator":
        found = cls(model, model)
        while (deeper := found._unwrapped()) is not None:
            found = deeper
        if isinstance(found.inner, BaseEstimator) and is_library_class(type(found.inner)):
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

    @property
    def is_booster(self) -> bool:
        return is_from(self.inner, "lightgbm") or is_from(self.inner, "xgboost")

    def boosters(self, library: str) -> list[Any]:
        """Return the library's Boosters that `inner` is or holds."""
        return [p for p in self._parts if is_from(p, library) and not hasattr(p, "fit")]

    @property
    def name_readers(self) -> list[Detector | Normalizer]:
        """The fitted objects of ours within `inner`, which take rows of any names."""
        ours = (part for part in self._parts if isinstance(part, Detector | Normalizer))
        return [part for part in ours if hasattr(part, "threat_")]

    @property
    def reads_known_names_only(self) -> bool:
        """Whether names go only to our own objects, and these match them exactly, by no rule."""
        modules = "sklearn.model_selection.", "unswayed."
        is_ours = all(type(part).__module__.startswith(modules) for part in self._parts)
        has_rule = any(reader.threat_.naming for reader in self.name_readers)
        return is_ours and not (has_rule or self.replaced_inner_method)

    @property
    def doubt(self) -> str | None:
        """Why nothing may be proved: the model scores rows by code that is not its library's."""
        replaced = chain(replaced_methods(self.outer), replaced_methods(self.inner))
        for name in (name for name in replaced if name in SCORING_METHODS):
            return f"the model replaces its library's `{name}`, so its scores may not be its kind's"
        return None

    @property
    def replaced_inner_method(self) -> str | None:
        """Any other replaced method, at any depth. The model is then a black box."""
        return next(chain.from_iterable(map(replaced_methods, components(self.outer))), None)

    @cached_property
    def _parts(self) -> list[Any]:
        return components(self.inner)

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
