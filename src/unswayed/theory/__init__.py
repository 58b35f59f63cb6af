"""The theory of TRADES (Zhang et al. 2019), computed: errors, the ψ-transform, and the bound."""

from unswayed.theory.bound import TightExample, UpperBound, tight_example, upper_bound
from unswayed.theory.calibration import Calibration
from unswayed.theory.risks import Errors, Scores, toy_example
from unswayed.theory.surrogates import SURROGATES

__all__ = [
    "SURROGATES",
    "Calibration",
    "Errors",
    "Scores",
    "TightExample",
    "UpperBound",
    "tight_example",
    "toy_example",
    "upper_bound",
]
