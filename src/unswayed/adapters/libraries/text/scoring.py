"""Getting scores and verdicts from an estimator that is given its samples as Python objects."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import expit, logit

from unswayed.adapters.classes import Classes
from unswayed.adapters.context import WrapperThreshold
from unswayed.adapters.inputs import checked_scores, second_class_score
from unswayed.errors import UnswayedError
from unswayed.util.arrays import BoolArray, FloatArray

_BATCH_SIZE = 4096
_SMALLEST_PROBABILITY = 1e-15
_SIGMOID_TOLERANCE = 1e-5


@dataclass(frozen=True, kw_only=True)
class Scorer:
    """Calls the object that the user calls, wrappers and all."""

    model: Any
    to_input: Callable[[list[Any]], Any]
    """Gives a batch of samples the form that the model takes."""
    classes: Classes
    user_threshold: float | None
    wrapper_threshold: WrapperThreshold | None
    has_exact_log_odds: bool
    """Whether `predict_log_proba` stays precise where a probability rounds to 0 or 1."""

    def __post_init__(self) -> None:
        if self.user_threshold is None and not hasattr(self.model, "classes_"):
            raise UnswayedError(
                "The model gives neither classes nor probabilities, so it has no threshold of its "
                "own. Give a threshold: samples that score above it are malicious."
            )
        probability = self.probability_threshold
        if probability is not None and not 0 < probability < 1:
            raise UnswayedError(
                "This model gives probabilities, so the threshold must lie between 0 and 1, "
                f"and is {probability:g}."
            )

    @property
    def probability_threshold(self) -> float | None:
        """The threshold on the probability of the malicious class, if that decides the verdict."""
        if self.user_threshold is not None:
            return self.user_threshold if hasattr(self.model, "predict_proba") else None
        if self.wrapper_threshold is None or not self.wrapper_threshold.is_probability:
            return None
        value = self.wrapper_threshold.value
        return value if self.classes.sign > 0 else 1 - value

    @property
    def raw_threshold(self) -> float:
        """The threshold on `raw_score`, provided that `is_sigmoid` holds."""
        if self.probability_threshold is not None:
            return float(logit(self.probability_threshold))
        if self.user_threshold is not None:
            has_classes = hasattr(self.model, "classes_")
            return self.user_threshold if has_classes else self.classes.sign * self.user_threshold
        return self.classes.sign * self.wrapper_threshold.value if self.wrapper_threshold else 0

    def raw_score(self, samples: Sequence[Any]) -> FloatArray:
        """Return the decision function or the log-odds, with the malicious class above."""
        model = self.model
        if hasattr(model, "decision_function"):
            outputs = self._call(model.decision_function, samples)
        elif self.has_exact_log_odds:
            outputs = self._call(model.predict_log_proba, samples)
        elif hasattr(model, "predict_proba"):
            probabilities = checked_scores(self._call(model.predict_proba, samples))
            outputs = np.log(probabilities.clip(_SMALLEST_PROBABILITY))
        elif hasattr(model, "classes_"):
            outputs = np.where(self._call(model.predict, samples) == model.classes_[1], 1, -1)
        else:
            outputs = self._call(model.predict, samples)
        return self.classes.sign * second_class_score(checked_scores(outputs))

    def score(self, samples: Sequence[Any]) -> FloatArray:
        """Return the raw score less its threshold."""
        return self.raw_score(samples) - self.raw_threshold

    def probability_score(self, samples: Sequence[Any]) -> FloatArray:
        """Return the probability of the malicious class less its threshold."""
        return checked_scores(self._probability(samples)) - (self.probability_threshold or 0.5)

    def predict(self, samples: Sequence[Any]) -> BoolArray:
        """Mark the malicious samples, by the model's own `predict` unless a threshold is given."""
        is_malicious: BoolArray
        if self.user_threshold is None:
            is_malicious = self._call(self.model.predict, samples)[:, -1] == self.classes.labels[1]
        elif self.probability_threshold is not None:
            is_malicious = self._probability(samples) > self.user_threshold
        elif self.classes.sign < 0 and not hasattr(self.model, "classes_"):
            is_malicious = self.score(samples) >= 0  # Class 1 lies strictly above the threshold.
        else:
            is_malicious = self.score(samples) > 0
        return is_malicious

    def is_sigmoid(self, samples: Sequence[Any]) -> bool:
        """Return whether a threshold on the probability, if there is one, suits the raw score."""
        return self.probability_threshold is None or np.allclose(
            expit(self.raw_score(samples)), self._probability(samples), 0, _SIGMOID_TOLERANCE
        )

    def _probability(self, samples: Sequence[Any]) -> Any:
        return self._call(self.model.predict_proba, samples)[:, -1 if self.classes.sign > 0 else 0]

    def _call(self, method: Callable[[Any], Any], samples: Sequence[Any]) -> Any:
        """Call a method in batches, and return its outputs with a row for each sample."""
        outputs = []
        for start in range(0, len(samples), _BATCH_SIZE):
            batch = list(samples[start : start + _BATCH_SIZE])
            outputs.append(np.asarray(method(self.to_input(batch))).reshape(len(batch), -1))
        return np.concatenate(outputs) if outputs else np.empty((0, 1))
