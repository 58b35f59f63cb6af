"""A certified submodel's floor, used as a verifier under a threat with rewrites.

Rewrites can lead to too many cases to audit one by one. A submodel that is monotone under the whole
threat needs no cases, because its floor already bounds every reachable score.
"""

import numpy as np

from unswayed.models.target import TargetModel
from unswayed.problems.base import Deadline, Stage
from unswayed.problems.discrete import DiscreteProblem
from unswayed.threats import Threat
from unswayed.util.arrays import IndexArray
from unswayed.verifiers.base import LowerBounds, Verifier
from unswayed.verifiers.monotone import non_monotone_features


class CertifiedFloors(Verifier[DiscreteProblem]):
    """Bounds the score by the floors of the submodels whose certificate holds under `threat`.

    It is made for one model and one threat, so it is not in the registry. The case split for
    rewrites runs it first.
    """

    name = "certified floors"
    problem_type = DiscreteProblem
    stage = Stage.BOUNDS

    def __init__(self, model: TargetModel, threat: Threat) -> None:
        features = model.encoder.features
        # A floor is valid only if the model's features are the threat's own swap groups.
        has_same_groups = model.encoder.canonicalizer.only_swaps == threat.only_swaps
        self._certified = [
            (submodel, submodel.sensitivity(features, threat))
            for submodel in model.submodels
            if has_same_groups and non_monotone_features(submodel, features, threat) is None
        ]

    def applies(self, problem: DiscreteProblem) -> bool:
        return bool(self._certified)

    def batch_size(self, problem: DiscreteProblem) -> int:
        """Take all samples at once, since they stay sparse."""
        return int(problem.encoded.shape[0])

    def bound(self, problem: DiscreteProblem, rows: IndexArray, deadline: Deadline) -> LowerBounds:
        samples = problem.encoded[rows]
        floors = [submodel.floor(samples, sensitivity) for submodel, sensitivity in self._certified]
        return LowerBounds(np.max(floors, axis=0))
