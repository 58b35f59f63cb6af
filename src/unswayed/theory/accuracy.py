"""Definition 2, Theorem 1, Observation 2, and the best that any classifier can do."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.optimize import Bounds, LinearConstraint, milp
from scipy.sparse import bmat, identity, kron

from unswayed.errors import UnswayedError
from unswayed.theory.graph import Numbers, RelationGraph, reached
from unswayed.util.arrays import BoolArray, FloatArray

SOLVER_SECONDS = 60
_SCALE = 1e6  # the solver stops within 1e-6 of the optimum


class Distribution:
    """Labelled rows on a relation graph. All classes move, and there may be any number of them.

    A row may stand several times, with different labels. `mass` weighs the rows.

    A `classifier` is a fitted estimator, a mapping from node to label, or a function of one node.
    """

    def __init__(
        self, graph: RelationGraph, X: Any, y: ArrayLike, mass: ArrayLike | None = None
    ) -> None:
        self.graph, numbers = graph, graph.numbers(X)
        self.classes, labels = np.unique(y, return_inverse=True)
        weights = np.ones(len(numbers)) if mass is None else np.asarray(mass, np.float64)
        if not numbers.shape == labels.shape == weights.shape:
            raise UnswayedError("X, y and mass must be equally long, with one entry for each row.")
        if not (np.all(weights >= 0) and 0 < weights.sum() < np.inf):
            raise UnswayedError("mass must hold finite numbers from 0, and some above 0.")
        self._joint = np.zeros((len(graph.nodes), len(self.classes)))
        np.add.at(self._joint, (numbers, labels), weights / weights.sum())

    def accuracy(self, classifier: Any) -> float:
        return float(self._correct(self._verdicts(classifier)).sum())

    def robustness(self, classifier: Any) -> float:
        """The mass of the rows whose verdict no attacker can change."""
        return float(self._joint[self._is_robust(self._verdicts(classifier))].sum())

    def robust_accuracy(self, classifier: Any) -> float:
        verdicts = self._verdicts(classifier)
        return float(self._correct(verdicts)[self._is_robust(verdicts)].sum())

    def best_normalized_accuracy(self) -> float:
        """Theorem 1: each weak component takes its most likely label."""
        return float(self._mass_by(self.graph.weak_components).max(axis=1).sum())

    def cost_of_pair(self, x: Any, z: Any) -> float:
        """Observation 2: what `best_normalized_accuracy` loses if x may also become z."""
        components = self.graph.weak_components
        joined = self._mass_by(components)[np.unique(components[self.graph.numbers([x, z])])]
        return float(joined.max(axis=1).sum() - joined.sum(axis=0).max())

    def best_robust_accuracy(self, normalized_over: RelationGraph | None = None) -> float:
        """Of any classifier; or, as in Theorem 2, of any that first normalises over a relation.

        An integer program gives each normal form one label. A strong component counts for a
        label if its own nodes have it, and all the components that it leads to count for it.
        """
        graph, labels = self.graph, identity(len(self.classes))
        strong = graph.strong_components
        forms = strong if normalized_over is None else _forms(graph, normalized_over)
        counts, has = (identity(n.max() + 1, format="csr") for n in (strong, forms))
        before, after = graph.condensation.nonzero()
        owner, form = np.unique([strong, forms], axis=1)
        blocks = [
            [kron(counts[before] - counts[after], labels), None],
            [kron(counts[owner], labels), -kron(has[form], labels)],
            [None, kron(has, np.ones((1, len(self.classes))))],
        ]
        matrix, gain = bmat(blocks, format="csr"), self._mass_by(strong).ravel()
        is_choice = np.arange(matrix.shape[0]) >= matrix.shape[0] - has.shape[0]
        result = milp(
            -_SCALE * np.pad(gain, (0, matrix.shape[1] - len(gain))),
            integrality=1,
            bounds=Bounds(0, 1),
            constraints=LinearConstraint(matrix, ub=is_choice),
            options={"time_limit": SOLVER_SECONDS, "mip_rel_gap": 0},
        )
        if not result.success:
            raise UnswayedError(
                f"The best robust accuracy is unknown: the solver did not finish in "
                f"{SOLVER_SECONDS} s. Take fewer features or classes."
            )
        return float(gain[result.x[: len(gain)] > 0.5].sum())

    def _mass_by(self, parts: Numbers) -> FloatArray:
        mass = np.zeros((parts.max() + 1, len(self.classes)))
        np.add.at(mass, parts, self._joint)
        return mass

    def _verdicts(self, classifier: Any) -> NDArray[Any]:
        nodes = self.graph.nodes
        if hasattr(classifier, "predict"):
            reads_nodes = type(classifier).__module__.startswith("unswayed.")
            rows = nodes if reads_nodes else self.graph.features(nodes)
            return np.asarray(classifier.predict(rows))
        if not isinstance(classifier, Mapping):
            return np.array(list(map(classifier, nodes)))
        numbers = self.graph.numbers(classifier)
        if len(set(numbers)) != len(nodes):
            raise UnswayedError(f"The mapping must label all {len(nodes):,} nodes of the graph.")
        return np.array(list(classifier.values()))[np.argsort(numbers)]

    def _correct(self, verdicts: NDArray[Any]) -> FloatArray:
        return np.asarray((self._joint * (verdicts[:, None] == self.classes)).sum(axis=1))

    def _is_robust(self, verdicts: NDArray[Any]) -> BoolArray:
        """A row is not, exactly if it reaches an edge whose ends differ."""
        before, after = self.graph.edges.nonzero()
        return ~reached(self.graph.edges.T, np.unique(before[verdicts[before] != verdicts[after]]))


def _forms(graph: RelationGraph, other: RelationGraph) -> Numbers:
    numbers: dict[object, int] = {}
    return np.array([numbers.setdefault(other.normal_form(x), len(numbers)) for x in graph.nodes])
