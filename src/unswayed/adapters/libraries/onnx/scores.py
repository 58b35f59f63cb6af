"""Symbolic scores: weighted sums of what a graph's predictors compute.

The `input` of a term names the value of the graph that it reads. Arithmetic that leaves this form,
such as the product of two scores, raises ValueError.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from math import inf

import numpy as np
from scipy.special import expit

from unswayed.models.values.trees import NumericTrees
from unswayed.util.arrays import FloatArray


@dataclass(frozen=True)
class Units:
    """The entries of a value, or the last of some layers of ReLUs on them."""

    input: str
    output: str
    """The value that holds the units. Without layers, that is the input."""
    layers: tuple[tuple[FloatArray, FloatArray], ...] = field(default=(), compare=False)
    """The weight and the bias of each layer."""


@dataclass(frozen=True, eq=False)
class Linear:
    """A weighted sum of units."""

    units: Units
    weights: FloatArray


@dataclass(frozen=True, eq=False)
class Squares:
    """The sum of `factors * (input - centres) ** 2`, as in Gaussian naive Bayes."""

    input: str
    factors: FloatArray
    centres: FloatArray


@dataclass(frozen=True, eq=False)
class Trees:
    """A sum of trees."""

    input: str
    trees: NumericTrees


@dataclass(frozen=True, eq=False)
class Curve:
    """A function of a score that never decreases."""

    function: Callable[[FloatArray], FloatArray]
    argument: "Score"
    slack: float = 0.0
    """If the function has steps, how far the graph's rounding may move them."""


@dataclass(frozen=True, eq=False)
class Maximum:
    """The greatest of several scores."""

    scores: "tuple[Score, ...]"


Term = Linear | Squares | Trees | Curve | Maximum


@dataclass(frozen=True, eq=False)
class Score:
    """A constant plus some terms, each times its coefficient."""

    terms: Mapping[Term, float]
    constant: float = 0.0

    @classmethod
    def of(cls, term: Term, constant: float = 0.0) -> "Score":
        return cls({term: 1.0}, float(constant))

    @classmethod
    def sum(cls, scores: "Iterable[Score | float]") -> "Score":
        terms: dict[Term, float] = {}
        constant = 0.0
        for score in map(_as_score, scores):
            constant += score.constant
            for term, coefficient in score.terms.items():
                terms[term] = terms.get(term, 0.0) + coefficient
        return cls({term: value for term, value in terms.items() if value}, constant)

    def __add__(self, other: "Score | float") -> "Score":
        return Score.sum([self, other])

    def __mul__(self, other: "Score | float") -> "Score":
        factor = _number(other)
        terms = {term: factor * value for term, value in self.terms.items() if factor}
        return Score(terms, factor * self.constant)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> "Score":
        return self * -1

    def __sub__(self, other: "Score | float") -> "Score":
        return self + -other

    def __rsub__(self, other: float) -> "Score":
        return -self + other

    def __truediv__(self, other: "Score | float") -> "Score":
        return self * (1 / _number(other))

    def __rtruediv__(self, other: float) -> "Score":
        """Recognise `1 / (1 + exp(s))`, which is how sigmoid calibration is written."""
        argument = (self - 1).argument_of(np.exp)
        if argument is None:
            raise ValueError("a division by a score")
        return other * sigmoid(-argument)

    def only_term(self) -> Term | None:
        """Return the term that the score is equal to, if there is one."""
        is_bare = self.constant == 0 and list(self.terms.values()) == [1]
        return next(iter(self.terms)) if is_bare else None

    def argument_of(self, function: Callable[..., FloatArray]) -> "Score | None":
        """Return s if the score is `function(s)`."""
        term = self.only_term()
        return term.argument if isinstance(term, Curve) and term.function is function else None

    def bounds(self) -> tuple[float, float]:
        """Return numbers between which the score lies."""
        low = high = self.constant
        for term, coefficient in self.terms.items():
            ends = np.array([-inf, inf])
            if isinstance(term, Curve):
                ends = term.function(ends)
            low += min(coefficient * ends)
            high += max(coefficient * ends)
        return low, high

    def as_layer(self) -> tuple[Units, FloatArray]:
        """Return the units that the score is a weighted sum of, and their weights."""
        terms = [term for term in self.terms if isinstance(term, Linear)]
        if len(terms) < len(self.terms):
            raise ValueError("not a linear function")
        [units] = {term.units for term in terms}
        return units, np.sum([self.terms[term] * term.weights for term in terms], axis=0)


def sigmoid(score: Score) -> Score:
    return Score.of(Curve(expit, score))


def both_probabilities(logit: Score) -> list[Score]:
    """Return 1 - p and p, where p is the sigmoid of the logit."""
    probability = sigmoid(logit)
    return [1 - probability, probability]


def _as_score(value: Score | float) -> Score:
    return value if isinstance(value, Score) else Score({}, float(value))


def _number(value: Score | float) -> float:
    score = _as_score(value)
    if score.terms or not np.isfinite(score.constant):
        raise ValueError("not a number")
    return score.constant
