"""Deciding which of a model's two classes is the malicious one.

A mistake here would swap the meaning of every result, so any guess is stated in the report.
"""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unswayed.data.labels import BENIGN_WORDS, MALICIOUS_WORDS, label_word
from unswayed.errors import UnswayedError, warn
from unswayed.util.text import format_list, quote


@dataclass(frozen=True)
class Classes:
    """A model's two classes, and which of them is malicious."""

    labels: NDArray[Any]
    """The benign label, then the malicious one."""
    sign: int
    """1 if the model's second class is malicious, and -1 if its first is."""
    notes: tuple[str, ...] = ()

    @classmethod
    def from_model(cls, model: Any, positive: Collection[object]) -> "Classes":
        """Find the malicious class from `positive`, or else from the names of the classes.

        A model without `classes_`, such as a Booster, a module or a function, has 0 and 1.
        """
        labels = np.asarray(getattr(model, "classes_", [0, 1]))
        if labels.shape != (2,):
            raise UnswayedError(
                f"Only two classes can be audited, not {format_list(list(labels))}."
            )
        first, second = map(class_word, labels)
        positive_words = set(map(class_word, positive))
        if (first in positive_words) != (second in positive_words):
            sign = 1 if second in positive_words else -1
            return cls(labels[::sign], sign)

        # Of the classes 1 and 2 either may be malicious, although 1 usually is.
        if _maliciousness(first) == _maliciousness(second) or (first, second) == ("1", "2"):
            if positive_words:
                raise UnswayedError(
                    f"The model's classes are {format_list(labels)}, and `positive` names "
                    f"{format_list(list(positive))}. Give it the model's malicious class."
                )
            note = (
                f"Of the classes {format_list(labels)} the second counts as malicious. If that is "
                "wrong, name the malicious class with --positive."
            )
            warn(note)
            return cls(labels, 1, (note,))

        sign = 1 if _maliciousness(second) > _maliciousness(first) else -1
        if not positive_words:
            return cls(labels[::sign], sign)
        benign, malicious = map(quote, labels[::sign])
        note = (
            f"The label {format_list(list(positive))} is not a class of the model, so its class "
            f"{malicious} is taken to mean malicious. If {benign} is the malicious class, give "
            "that as a further --positive."
        )
        return cls(labels[::sign], sign, (note,))


def class_word(label: object) -> str:
    """Return a class as text, in which False, 0 and 0.0 are the same."""
    word = label_word(label)
    return {"false": "0", "true": "1"}.get(word, word)


def _maliciousness(word: str) -> int:
    """Return 1 for a word that means malicious, -1 for one that means benign, and 0 otherwise."""
    if word in MALICIOUS_WORDS:
        return 1
    return -1 if word in BENIGN_WORDS else 0
