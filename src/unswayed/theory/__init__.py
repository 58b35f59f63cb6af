"""Both papers' definitions and theorems, computed.

For logical relations (Wang et al.): the graph, its normal form, and exact robust accuracies. For
TRADES (Zhang et al. 2019): errors, the ψ-transform, and the bound.
"""

from typing import TYPE_CHECKING, Any

from unswayed.theory.accuracy import Distribution
from unswayed.theory.bound import TightExample, UpperBound, tight_example, upper_bound
from unswayed.theory.calibration import Calibration
from unswayed.theory.examples import claim_2, figure_1
from unswayed.theory.graph import RelationGraph
from unswayed.theory.risks import Errors, Scores, toy_example
from unswayed.theory.surrogates import SURROGATES

if TYPE_CHECKING:
    from unswayed.theory.normalizing import NormalizeAndPredict

__all__ = [
    "SURROGATES",
    "Calibration",
    "Distribution",
    "Errors",
    "NormalizeAndPredict",
    "RelationGraph",
    "Scores",
    "TightExample",
    "UpperBound",
    "claim_2",
    "figure_1",
    "tight_example",
    "toy_example",
    "upper_bound",
]


def __getattr__(name: str) -> Any:
    """The TRADES loss imports this package, and should not wait for scikit-learn."""
    if name != "NormalizeAndPredict":
        raise AttributeError(f"module 'unswayed.theory' has no attribute {name!r}")
    from unswayed.theory.normalizing import NormalizeAndPredict

    return NormalizeAndPredict
