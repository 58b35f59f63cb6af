"""A model on raw text, in the form that the audit's attacks and verifiers know."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from unswayed.data.table import Table
from unswayed.models.text.linear import LinearTextModel
from unswayed.models.text.ngrams import Tokenizer
from unswayed.models.text.trees import TreeTextModel
from unswayed.util.arrays import BoolArray, FloatArray


class TextSample(NamedTuple):
    """One input of a text model."""

    text: str
    row: int = 0
    """The row of the user's DataFrame that holds its other columns, if the model reads any."""

    def appended(self, words: Sequence[str]) -> "TextSample":
        """Return the sample with words at the end of its text, each after a space."""
        return TextSample(" ".join([self.text, *words]), self.row)


class TextMember(NamedTuple):
    """One term of a calibrated model's score."""

    linear: LinearTextModel
    link: Callable[[FloatArray], FloatArray]
    """A function of the linear model's score that never decreases."""


class TextTable(NamedTuple):
    """Labelled texts. The table has a column for each distinct sample, and one 1 in each row."""

    table: Table
    samples: list[TextSample]


@dataclass(frozen=True, kw_only=True)
class TextTarget:
    """A text model under audit. It is to raw text what `TargetModel` is to tables."""

    title: str
    predict: Callable[[Sequence[TextSample]], BoolArray]
    """Return the model's own verdicts, with True for malicious. It confirms every witness."""
    score: Callable[[Sequence[TextSample]], FloatArray]
    """Return the model's own scores minus its threshold."""
    tokenizer: Tokenizer
    """Decides what counts as one word."""
    known_words: Sequence[str] = ()
    """The tokens in the model's vocabulary. A hashing model has none."""
    linear: LinearTextModel | None = None
    """The converted model, if it is linear. A black box has no `linear`, `trees` or `members`."""
    trees: TreeTextModel | None = None
    members: Sequence[TextMember] = ()
    """The converted form of a calibrated model, whose score is the sum of theirs."""
    biases: FloatArray | None = None
    """If the model reads other columns too, the bias that they give each row of the DataFrame."""
    margin: float = 0.0
    """Within this distance of 0, the converted model's score does not decide the verdict."""
    is_verifiable: bool = True
    """If False, nothing may be proved, not even by enumeration. The first note says why."""
    notes: tuple[str, ...] = ()

    def converted_score(self, sample: TextSample) -> float:
        """Return the score that the converted model gives a sample."""
        if self.linear:
            return self.linear_for(sample).score(sample.text)
        if self.trees:
            return self.trees.score(sample.text)
        terms = (link(np.array([linear.score(sample.text)])) for linear, link in self.members)
        return float(np.sum(list(terms)))

    def linear_for(self, sample: TextSample) -> LinearTextModel:
        """Return the converted model, with the sample's other columns as part of its bias."""
        assert self.linear
        if self.biases is None:
            return self.linear
        return replace(self.linear, bias=float(self.biases[sample.row]))
