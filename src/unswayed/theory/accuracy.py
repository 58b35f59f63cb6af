"""Exact accuracy and robustness on a relation graph, and the best that any classifier can achieve.

This follows Sections 2 and 3 of Wang et al., "Robust Learning against Logical Adversaries".
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.optimize import Bounds, LinearConstraint, milp
from scipy.sparse import bmat, identity, kron

from unswayed.errors import UnswayedError
from unswayed.theory.graph import RelationGraph, reachable_mask
from unswayed.util.arrays import BoolArray, FloatArray, IndexArray

SOLVER_SECONDS = 60
# The solver stops within an absolute distance of 1e-6 from the optimum. Scaling the objective up
# makes that distance negligible.
_OBJECTIVE_SCALE = 1e6


class Distribution:
    """A distribution of labelled samples over the nodes of a relation graph.

    There may be any number of classes, and the attacker may change samples of every class. Numbered
    definitions and theorems are those of Wang et al.

    Parameters
    ----------
    graph : RelationGraph
        The attacker's steps. It must contain every sample of `X`.
    X : iterable, matrix or DataFrame
        The samples, in any form that `RelationGraph.as_nodes` accepts. A sample may appear several
        times, with different labels.
    y : array-like of shape (n_samples,)
        The labels.
    mass : array-like of shape (n_samples,), optional
        Non-negative weights, which are rescaled to sum to 1. By default they are equal.

    Attributes
    ----------
    graph : RelationGraph
        The graph that was given.
    classes : ndarray of shape (n_classes,)
        The distinct labels, sorted.

    Raises
    ------
    UnswayedError
        If a sample is not in the graph, the lengths differ, or `mass` is invalid.

    Examples
    --------
    A malicious sample can be turned into a benign one, so no classifier is robustly right on both.

    >>> from unswayed.theory import Distribution, RelationGraph
    >>> graph = RelationGraph([("malicious", "benign")])
    >>> data = Distribution(graph, ["malicious", "benign"], [1, 0], mass=[1, 3])
    >>> classifier = {"malicious": 1, "benign": 0}
    >>> data.accuracy(classifier), data.robust_accuracy(classifier)
    (1.0, 0.75)
    >>> data.best_robust_accuracy()
    0.75
    """

    def __init__(
        self, graph: RelationGraph, X: Any, y: ArrayLike, mass: ArrayLike | None = None
    ) -> None:
        self.graph = graph
        node_indices = graph.numbers(X)
        self.classes, class_indices = np.unique(y, return_inverse=True)
        weights = np.ones(len(node_indices)) if mass is None else np.asarray(mass, np.float64)
        if not node_indices.shape == class_indices.shape == weights.shape:
            raise UnswayedError("X, y and mass must each have one entry for every sample.")
        if not (np.all(weights >= 0) and 0 < weights.sum() < np.inf):
            raise UnswayedError("mass must hold finite numbers of at least 0, and not only zeros.")
        # The joint probability of each node and class. Users' pickles hold it under this name.
        self._joint = np.zeros((len(graph.nodes), len(self.classes)))
        np.add.at(self._joint, (node_indices, class_indices), weights / weights.sum())

    def accuracy(self, classifier: Any) -> float:
        """Return the probability that a prediction is correct without an attack.

        Parameters
        ----------
        classifier : estimator, mapping or callable
            A fitted estimator, a mapping from every node of the graph to its label, or a function
            from one node to its label. An estimator from Unswayed is given the nodes themselves,
            and any other is given `graph.features(nodes)`.

        Returns
        -------
        float

        Raises
        ------
        UnswayedError
            If a mapping does not label exactly the nodes of the graph.
        """
        return float(self._correct_mass(self._predict(classifier)).sum())

    def robustness(self, classifier: Any) -> float:
        """Return the probability that no attacker can change a prediction (Definition 2).

        Parameters
        ----------
        classifier : estimator, mapping or callable
            As in `accuracy`.

        Returns
        -------
        float
        """
        return float(self._joint[self._is_robust(self._predict(classifier))].sum())

    def robust_accuracy(self, classifier: Any) -> float:
        """Return the probability that a prediction is both correct and robust (Definition 2).

        Parameters
        ----------
        classifier : estimator, mapping or callable
            As in `accuracy`.

        Returns
        -------
        float
        """
        predictions = self._predict(classifier)
        return float(self._correct_mass(predictions)[self._is_robust(predictions)].sum())

    def best_normalized_accuracy(self) -> float:
        """Return the best accuracy of any classifier that normalises its input (Theorem 1).

        Such a classifier gives one label to each weakly connected component, so it is always
        robust, and does best with the component's most likely label.

        Returns
        -------
        float
        """
        return float(self._mass_by_component(self.graph.weak_components).max(axis=1).sum())

    def cost_of_pair(self, x: Any, z: Any) -> float:
        """Return how much `best_normalized_accuracy` falls if the attacker gains one more step.

        The step joins two components, which must then share one label (Observation 2).

        Parameters
        ----------
        x, z : sample
            The new step leads from `x` to `z`.

        Returns
        -------
        float

        Raises
        ------
        UnswayedError
            If either sample is not in the graph.
        """
        components = self.graph.weak_components
        joined_components = np.unique(components[self.graph.numbers([x, z])])
        mass = self._mass_by_component(components)[joined_components]
        return float(mass.max(axis=1).sum() - mass.sum(axis=0).max())

    def best_robust_accuracy(self, normalized_over: RelationGraph | None = None) -> float:
        """Return the best robust accuracy of any classifier, found by an integer program.

        Parameters
        ----------
        normalized_over : RelationGraph, optional
            If given, only classifiers that first normalise over this other graph are considered, as
            in Theorem 2.

        Returns
        -------
        float

        Raises
        ------
        UnswayedError
            If the solver does not finish within 60 seconds.
        """
        components = self.graph.strong_components
        if normalized_over is None:
            forms = components
        else:
            forms = _normal_form_indices(self.graph, normalized_over)
        constraints = self._labelling_constraints(forms)
        n_variables = constraints.A.shape[1]
        mass = self._mass_by_component(components).ravel()
        result = milp(
            -_OBJECTIVE_SCALE * np.pad(mass, (0, n_variables - len(mass))),
            integrality=1,
            bounds=Bounds(0, 1),
            constraints=constraints,
            options={"time_limit": SOLVER_SECONDS, "mip_rel_gap": 0},
        )
        if not result.success:
            raise UnswayedError(
                "The best robust accuracy is unknown, because the solver did not finish in "
                f"{SOLVER_SECONDS} seconds. Use fewer features or classes."
            )
        is_robust = result.x[: len(mass)] > 0.5
        return float(mass[is_robust].sum())

    def _labelling_constraints(self, forms: IndexArray) -> LinearConstraint:
        """Return the constraints of the integer program behind `best_robust_accuracy`.

        `forms` gives each node an index, and nodes with the same index must get the same label.
        There are two blocks of 0/1 variables, each flattened in row-major order:

        - robust[c, k]: every node that strong component c can reach is labelled k;
        - labelled[f, k]: the nodes with the index f are labelled k.
        """
        components = self.graph.strong_components
        n_classes = len(self.classes)
        n_forms = forms.max() + 1
        each_class = identity(n_classes)
        select_component = identity(components.max() + 1, format="csr")
        select_form = identity(n_forms, format="csr")
        sources, targets = self.graph.condensation.nonzero()
        node_components, node_forms = np.unique([components, forms], axis=1)
        blocks = [
            # robust[source, k] - robust[target, k] <= 0 for each edge between components.
            [kron(select_component[sources] - select_component[targets], each_class), None],
            # robust[c, k] - labelled[f, k] <= 0 if a node of component c has the index f.
            [
                kron(select_component[node_components], each_class),
                -kron(select_form[node_forms], each_class),
            ],
            # The sum of labelled[f, k] over k is at most 1.
            [None, kron(select_form, np.ones((1, n_classes)))],
        ]
        matrix = bmat(blocks, format="csr")
        upper_bounds = np.zeros(matrix.shape[0])
        upper_bounds[-n_forms:] = 1
        return LinearConstraint(matrix, ub=upper_bounds)

    def _mass_by_component(self, components: IndexArray) -> FloatArray:
        """Return the joint probabilities, with the shape (n_components, n_classes)."""
        mass = np.zeros((components.max() + 1, len(self.classes)))
        np.add.at(mass, components, self._joint)
        return mass

    def _predict(self, classifier: Any) -> NDArray[Any]:
        """Return the classifier's label for every node of the graph."""
        nodes = self.graph.nodes
        if hasattr(classifier, "predict"):
            takes_nodes = type(classifier).__module__.startswith("unswayed.")
            samples = nodes if takes_nodes else self.graph.features(nodes)
            return np.asarray(classifier.predict(samples))
        if not isinstance(classifier, Mapping):
            return np.array(list(map(classifier, nodes)))
        node_indices = self.graph.numbers(classifier)
        if len(set(node_indices)) != len(nodes):
            raise UnswayedError(f"The mapping must label all {len(nodes):,} nodes of the graph.")
        return np.array(list(classifier.values()))[np.argsort(node_indices)]

    def _correct_mass(self, predictions: NDArray[Any]) -> FloatArray:
        """Return, for each node, the probability of that node together with its predicted label."""
        return np.asarray((self._joint * (predictions[:, None] == self.classes)).sum(axis=1))

    def _is_robust(self, predictions: NDArray[Any]) -> BoolArray:
        """Return, for each node, whether all the nodes that it can reach have its prediction.

        That fails exactly if the node can reach an edge whose ends have different predictions. One
        search backwards from those edges finds all such nodes.
        """
        sources, targets = self.graph.edges.nonzero()
        evadable_in_one_step = np.unique(sources[predictions[sources] != predictions[targets]])
        return ~reachable_mask(self.graph.edges.T, evadable_in_one_step)


def _normal_form_indices(graph: RelationGraph, other: RelationGraph) -> IndexArray:
    """Return, for each node of `graph`, an index that identifies its normal form in `other`."""
    indices: dict[object, int] = {}
    forms = map(other.normal_form, graph.nodes)
    return np.array([indices.setdefault(form, len(indices)) for form in forms])
