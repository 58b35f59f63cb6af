"""The interface for minimising one member of a converted model over perturbation sets."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from unswayed.perturbations.values import ValueSet
from unswayed.problems.base import Deadline
from unswayed.problems.members import MemberView
from unswayed.util.arrays import FloatArray


@dataclass(frozen=True)
class Effort:
    """How hard to try. The three scores are in the units of the member's raw score."""

    deadline: Deadline
    max_work: float
    """A limit on the search for each sample that, unlike time, is the same in every run."""
    enough: float = np.inf
    """No bound needs to be higher than this."""
    low_enough: float = -np.inf
    """The search may stop at a point that scores no more than this."""
    comfortably_low: float = -np.inf
    """A point that scores no more than this is benign whatever the rounding."""


class Minima(NamedTuple):
    """For each sample, a lower bound on a member's raw score, and a point that scores low."""

    bounds: FloatArray
    points: FloatArray
    scores: FloatArray
    """About what each point scores. It says which points are worth validating, and no more."""


class Minimizer(ABC):
    """Bounds one member's raw score, with an allowance for the rounding of the user's model."""

    def __init__(self, view: MemberView, relative_error: float) -> None:
        self.view = view
        self.relative_error = relative_error

    @abstractmethod
    def minimize(self, reachable: ValueSet, effort: Effort) -> Minima:
        """Bound the raw score from below over each sample's set."""
