"""Turning a model's numeric outputs into a score, a threshold and verdicts.

A model may give one number for each sample or two, and they may be probabilities or not. The
malicious class may be either one, and the user may have set a threshold. `DecisionRule` covers
every combination, for all the built-in adapters.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_matrix
from scipy.special import logit

from unswayed.adapters.inputs import checked_scores, second_class_score
from unswayed.errors import warn
from unswayed.util.arrays import BoolArray, FloatArray

# Two columns can be probabilities only if each row adds up to 1 within this.
_SUM_TOLERANCE = 1e-2
# Probabilities are clipped to this range so that their logits are finite.
_PROBABILITY_RANGE = 1e-30, 1 - 1e-15
_ASSUMED_PROBABILITIES = (
    "Every score lies from 0 to 1, so the threshold is taken as 0.5. To set another, give "
    "--threshold."
)


@dataclass(frozen=True, kw_only=True)
class DecisionRule:
    """The rule by which a model's outputs become verdicts."""

    outputs: Callable[[csr_matrix], NDArray[Any]]
    """Return what the model gives: a column for each class, or one that rises with class 1."""
    are_probabilities: bool
    has_two_columns: bool
    sign: int
    """1 if class 1 is malicious, and -1 if class 0 is."""
    user_threshold: float | None
    notes: tuple[str, ...] = ()

    @classmethod
    def from_probes(
        cls,
        outputs: Callable[[csr_matrix], NDArray[Any]],
        probes: csr_matrix,
        sign: int,
        user_threshold: float | None,
        are_probabilities: bool | None = None,
    ) -> "DecisionRule":
        """Work out the rule from the model's outputs on some probe samples.

        If `are_probabilities` is None, outputs that all lie from 0 to 1 count as probabilities.
        """
        probe_outputs = outputs(probes)
        scores = checked_scores(probe_outputs)
        has_two_columns = scores.shape[1] == 2
        notes = []
        if are_probabilities is None:
            add_up = not has_two_columns or np.allclose(scores.sum(axis=1), 1, atol=_SUM_TOLERANCE)
            are_probabilities = add_up and bool(np.all((scores >= 0) & (scores <= 1)))
            if are_probabilities and user_threshold is None and not has_two_columns:
                notes.append(_ASSUMED_PROBABILITIES)
                warn(_ASSUMED_PROBABILITIES)
        if user_threshold is not None and sign < 0 and not (are_probabilities or has_two_columns):
            notes.append(
                "Class 0 is malicious, so a sample is flagged if it scores at most "
                f"{user_threshold:g}."
            )
        if user_threshold is not None and probe_outputs.dtype.kind == "f":
            # In NumPy and PyTorch, `scores > threshold` rounds the threshold to the scores' type.
            user_threshold = float(probe_outputs.dtype.type(user_threshold))
        return cls(
            outputs=outputs,
            are_probabilities=are_probabilities,
            has_two_columns=has_two_columns,
            sign=sign,
            user_threshold=user_threshold,
            notes=tuple(notes),
        )

    @property
    def threshold(self) -> float:
        """The value of `score` above which a sample is malicious."""
        if self.user_threshold is None:
            return 0.5 if self.are_probabilities else 0.0
        if self._scores_the_malicious_class:
            return self.user_threshold
        return self.sign * self.user_threshold

    def score(self, X: csr_matrix) -> FloatArray:
        """Return the probability of the malicious class, or a score that rises with it."""
        scores = checked_scores(self.outputs(X))
        if not self.are_probabilities:
            return self.sign * second_class_score(scores)
        if self.sign > 0:
            return scores[:, -1]
        return scores[:, 0] if self.has_two_columns else 1 - scores[:, 0]

    def logit(self, X: csr_matrix) -> FloatArray:
        """Return the logit of `score`, which must be a probability."""
        logits: FloatArray = logit(self.score(X).clip(*_PROBABILITY_RANGE))
        return logits

    def predict(self, X: csr_matrix) -> BoolArray:
        """Mark the malicious samples.

        At the model's own threshold a tie goes to class 0, as it does under argmax. That is why
        this is not simply `score > threshold`: class 0 may be the malicious one.
        """
        if self.user_threshold is not None and self._scores_the_malicious_class:
            return self.score(X) > self.user_threshold
        if self.has_two_columns:
            boundary = 0.0
        elif self.user_threshold is None:
            boundary = self.threshold
        else:
            boundary = self.user_threshold
        is_class_1: BoolArray = second_class_score(checked_scores(self.outputs(X))) > boundary
        return is_class_1 if self.sign > 0 else ~is_class_1

    @property
    def _scores_the_malicious_class(self) -> bool:
        """Whether the outputs give a score for either class, and not only for class 1."""
        return self.are_probabilities or self.has_two_columns
