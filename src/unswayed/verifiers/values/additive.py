"""The minimum of a linear model or of naive Bayes, in closed form."""

import numpy as np

from unswayed.models.values.additive import AdditiveModel
from unswayed.perturbations.values import ValueSet
from unswayed.util.arrays import FloatArray
from unswayed.verifiers.values.base import Effort, Minima, Minimizer
from unswayed.verifiers.values.images import Images


class AdditiveMinimizer(Minimizer):
    """Exact if each number feeds one output, and a parabola's lowest point is one of its values."""

    def minimize(self, reachable: ValueSet, effort: Effort) -> Minima:
        model = self.view.member.predictor
        assert isinstance(model, AdditiveModel)
        totals, points, gains = Images(self.view, reachable).minimize_sum(self._least_terms)
        bounds = totals + model.bias - self.relative_error * abs(model.bias)

        # Leave out the moves with the smallest gains, as far as the point stays low enough.
        order = np.argsort(gains, axis=1)
        with np.errstate(invalid="ignore", over="ignore"):
            scores = bounds[:, None] + np.take_along_axis(gains, order, axis=1).cumsum(axis=1)
        is_unneeded = np.zeros(points.shape, bool)
        if effort.comfortably_low > -np.inf:
            np.put_along_axis(is_unneeded, order, scores < effort.comfortably_low, axis=1)
            # Beside a gain without limit the sums say nothing, and no other move is needed.
            is_unbounded = bounds == -np.inf
            is_unneeded[is_unbounded] = (gains < gains.max(axis=1, keepdims=True, initial=0))[
                is_unbounded
            ]
        return Minima(bounds, np.where(is_unneeded, reachable.start, points), scores=bounds)

    def _least_terms(self, first: FloatArray, second: FloatArray) -> tuple[FloatArray, FloatArray]:
        model = self.view.member.predictor
        assert isinstance(model, AdditiveModel)
        at_first, at_second = model.terms(first), model.terms(second)
        terms = np.minimum(at_first, at_second)
        shares = (at_second < at_first).astype(np.float64)
        with np.errstate(all="ignore"):
            if model.curvatures is not None:
                vertex = -model.weights / (2 * model.curvatures)
                vertex = vertex if model.centres is None else vertex + model.centres
                is_inside = (np.minimum(first, second) < vertex) & (
                    vertex < np.maximum(first, second)
                )
                is_inside &= model.curvatures > 0
                terms = np.where(is_inside, model.terms(np.where(is_inside, vertex, 0)), terms)
                shares = np.where(
                    is_inside, (vertex / 2 - first / 2) / (second / 2 - first / 2), shares
                )
            # This never decreases with the term, so the least term is still the least.
            return terms * (1 - self.relative_error * np.sign(terms)), shares
