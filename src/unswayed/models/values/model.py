"""A converted model over numbers, categories and missing values."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.sparse import csr_matrix

from unswayed.models.relu_network import ReLUNetwork
from unswayed.models.values.additive import AdditiveModel
from unswayed.models.values.preprocessor import Preprocessor
from unswayed.models.values.trees import NumericTrees
from unswayed.util.arrays import BoolArray, FloatArray

Predictor = NumericTrees | AdditiveModel | ReLUNetwork
Link = Callable[[FloatArray], FloatArray]
_MAX_CELLS_PER_BATCH = 1 << 22


@dataclass(frozen=True, eq=False)
class Member:
    """One part of a model, which computes `link(predictor(preprocessor(x)))`."""

    preprocessor: Preprocessor
    predictor: Predictor
    link: Link | None = None
    """A function that never decreases, such as a weighted sigmoid or a calibration curve. It must
    accept infinities. If there is one, the predictor's score must include its constant term."""

    def used_outputs(self) -> BoolArray:
        """Mark the outputs of the preprocessor that the predictor may depend on."""
        if isinstance(self.predictor, ReLUNetwork):
            return np.asarray(self.predictor.layers[0].weight.any(axis=1))
        return self.predictor.used_features()

    def raw_score(self, X: csr_matrix) -> FloatArray:
        """Return the predictor's score for each encoded sample."""
        is_network = isinstance(self.predictor, ReLUNetwork)
        return self._map(lambda Z: self.predictor.score(csr_matrix(Z) if is_network else Z), X)

    def term_sizes(self, X: csr_matrix) -> FloatArray:
        """Return the total size of the terms in each raw score, which its rounding grows with.

        For trees that is 0, because the margin covers their rounding.
        """
        predictor = self.predictor
        if isinstance(predictor, NumericTrees):
            return np.zeros(X.shape[0])
        if isinstance(predictor, AdditiveModel):
            return self._map(lambda Z: np.abs(predictor.terms(Z)).sum(axis=1), X)
        return self._map(lambda Z: network_term_sizes(predictor, np.abs(Z)), X)

    def _map(self, function: Callable[[FloatArray], FloatArray], X: csr_matrix) -> FloatArray:
        """Apply a function to the preprocessor's outputs, a batch of samples at a time."""
        size = max(1, _MAX_CELLS_PER_BATCH // max(self.preprocessor.sources.shape))
        batches = (X[start : start + size] for start in range(0, X.shape[0], size))
        results = (function(self.preprocessor.transform(batch)) for batch in batches)
        return np.concatenate([np.empty(0), *results])

    def linked(self, raw_scores: FloatArray) -> FloatArray:
        """Apply the link function, if there is one."""
        return raw_scores if self.link is None else self.link(raw_scores)


@dataclass(frozen=True, eq=False)
class ValueModel:
    """The sum or the maximum of some members' scores, less a threshold.

    Most models have one member. Soft voting, bagging of linear models and calibration with several
    folds have one for each estimator, and one of our detectors has one for each submodel.
    """

    members: Sequence[Member]
    combination: Literal["sum", "max"] = "sum"
    threshold: float = 0.0
    """An adapter leaves this at 0, and the fidelity check estimates it."""
    relative_error: float = 0.0
    """The share of a term's size that the user's model may lose to rounding. The fidelity check
    sets it. It does not apply to trees, whose terms are bounded and covered by the margin."""

    def combine(self, raw_scores: Sequence[FloatArray]) -> FloatArray:
        """Return the score, given each member's raw score. It never falls if one of those rises."""
        linked = [member.linked(raw) for member, raw in zip(self.members, raw_scores, strict=True)]
        total = np.sum(linked, axis=0) if self.combination == "sum" else np.max(linked, axis=0)
        scores: FloatArray = total - self.threshold
        return scores

    def score(self, X: csr_matrix) -> FloatArray:
        """Return the score of each encoded sample. The sample is flagged if that is above 0."""
        return self.combine([member.raw_score(X) for member in self.members])

    def used_features(self) -> BoolArray:
        """Mark the inputs that the score may depend on."""
        masks = [
            member.preprocessor.sources[member.used_outputs()].getnnz(axis=0) > 0
            for member in self.members
        ]
        is_used: BoolArray = np.any(masks, axis=0)
        return is_used


def network_term_sizes(network: ReLUNetwork, sizes: FloatArray) -> FloatArray:
    """Return the network's output if no term cancelled another, given the sizes of its inputs."""
    for weight, bias in network.layers:
        sizes = sizes @ np.abs(weight) + np.abs(bias)
    return sizes[:, 0]
