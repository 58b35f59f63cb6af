"""Which of a model's classes is malicious, and how its scores become verdicts."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_matrix
from scipy.special import logit

from unswayed.adapters.inputs import checked_scores, difference
from unswayed.data.labels import BENIGN_WORDS, MALICIOUS_WORDS, label_word
from unswayed.errors import UnswayedError, warn
from unswayed.util.arrays import BoolArray, FloatArray
from unswayed.util.text import format_list, quoted


@dataclass(frozen=True)
class Classes:
    labels: NDArray[Any]
    """Benign, then malicious."""
    sign: int
    """1 if the model's second class is malicious, and -1 if its first is."""
    notes: tuple[str, ...] = ()

    @classmethod
    def from_model(cls, model: Any, positive: Collection[object]) -> "Classes":
        """A model without classes, such as a Booster, a module or a function, has 0 and 1."""
        own = np.asarray(getattr(model, "classes_", [0, 1]))
        if own.shape != (2,):
            raise UnswayedError(f"Only two classes can be audited, not {format_list(list(own))}.")
        words, named = list(map(class_word, own)), set(map(class_word, positive))
        if sign := (words[1] in named) - (words[0] in named):
            return cls(own[::sign], sign)
        votes = [(word in MALICIOUS_WORDS) - (word in BENIGN_WORDS) for word in words]
        if votes[0] == votes[1] or words == ["1", "2"]:
            if named:
                raise UnswayedError(
                    f"The model's classes are {format_list(own)}, and `positive` names "
                    f"{format_list(list(positive))}. Give it the model's malicious class."
                )
            note = (
                f"Of the classes {format_list(own)} the second counts as malicious. "
                "Or give --positive."
            )
            warn(note)
            return cls(own, 1, (note,))
        sign = 1 if votes[1] > votes[0] else -1
        benign, malicious = map(quoted, own[::sign])
        note = (
            f"The label {format_list(list(positive))} is no class of the model, whose class "
            f"{malicious} "
            f"is taken to mean malicious. If {benign} does, give that as a further --positive."
        )
        return cls(own[::sign], sign, (note,) if named else ())


def class_word(label: object) -> str:
    """Return a class as text, in which False, 0 and 0.0 are alike."""
    word = label_word(label)
    return {"false": "0", "true": "1"}.get(word, word)


@dataclass(frozen=True)
class ScoreRule:
    """Verdicts from a model's scores: one for each class, or one that rises with class 1."""

    ask: Callable[[csr_matrix], NDArray[Any]]
    """The model's answers as it gives them, with a line for each row."""
    are_probabilities: bool
    is_pair: bool
    sign: int
    threshold: float | None
    notes: tuple[str, ...] = ()

    @classmethod
    def from_probes(
        cls,
        ask: Callable[[csr_matrix], NDArray[Any]],
        probes: csr_matrix,
        sign: int,
        threshold: float | None,
        are_probabilities: bool | None = None,
    ) -> "ScoreRule":
        """Unless the model's kind tells, scores that all lie from 0 to 1 count as probabilities."""
        scores, notes = checked_scores(answers := ask(probes)), []
        is_pair = scores.shape[1] == 2
        if are_probabilities is None:
            add_up = not is_pair or np.allclose(scores.sum(axis=1), 1, atol=1e-2)
            are_probabilities = add_up and bool(np.all((scores >= 0) & (scores <= 1)))
            if are_probabilities and threshold is None and not is_pair:
                notes.append(
                    "Every score lies from 0 to 1, so the cut-off is taken as 0.5. Or give "
                    "--threshold."
                )
                warn(notes[-1])
        if threshold is not None and sign < 0 and not (are_probabilities or is_pair):
            notes.append(f"Class 0 is malicious: a row that scores at most {threshold:g}.")
        if threshold is not None and answers.dtype.kind == "f":
            # In NumPy and PyTorch, `scores > threshold` rounds the threshold to the scores' type.
            threshold = float(answers.dtype.type(threshold))
        return cls(ask, are_probabilities, is_pair, sign, threshold, tuple(notes))

    @property
    def cut(self) -> float:
        """The cut-off on `output`."""
        if self.threshold is None:
            return 0.5 if self.are_probabilities else 0.0
        return self.threshold if self._has_score_of_malicious_class else self.sign * self.threshold

    def output(self, X: csr_matrix) -> FloatArray:
        """Return the probability of the malicious class, or a score that rises with it."""
        scores = checked_scores(self.ask(X))
        if not self.are_probabilities:
            return self.sign * difference(scores)
        if self.sign > 0:
            return scores[:, -1]
        return scores[:, 0] if self.is_pair else 1 - scores[:, 0]

    def logit(self, X: csr_matrix) -> FloatArray:
        logits: FloatArray = logit(self.output(X).clip(1e-30, 1 - 1e-15))
        return logits

    def flags(self, X: csr_matrix) -> BoolArray:
        """At the model's own cut-off a tie goes to class 0, as it does under argmax."""
        if self.threshold is not None and self._has_score_of_malicious_class:
            return self.output(X) > self.threshold
        cut = 0.0 if self.is_pair else self.cut if self.threshold is None else self.threshold
        flags: BoolArray = (difference(checked_scores(self.ask(X))) > cut) == (self.sign > 0)
        return flags

    @property
    def _has_score_of_malicious_class(self) -> bool:
        return self.are_probabilities or self.is_pair
