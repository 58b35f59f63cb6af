"""The normalize-and-predict defence of Wang et al., for any relation small enough to enumerate."""

from typing import Any, Self

from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from unswayed.theory.graph import RelationGraph
from unswayed.util.arrays import FloatArray


class NormalizeAndPredict(ClassifierMixin, BaseEstimator):
    """A classifier that replaces every sample with its normal form, in training and in prediction.

    A sample and everything that an attacker can turn it into have the same normal form, so no
    attack can change a prediction (Wang et al., Theorem 1). The price is that each weakly connected
    component of the graph gets a single label.

    Parameters
    ----------
    graph : RelationGraph
        The graph that defines the normal forms.
    estimator : scikit-learn classifier
        The classifier to train. It is cloned, and sees `graph.features` of the normal forms.

    Attributes
    ----------
    estimator_ : scikit-learn classifier
        The fitted clone.
    classes_ : ndarray of shape (n_classes,)
        The class labels.

    Examples
    --------
    >>> from sklearn.tree import DecisionTreeClassifier
    >>> from unswayed.theory import NormalizeAndPredict, RelationGraph
    >>> graph = RelationGraph({"swap": [["exec", "spawn"]]}, names=["exec", "spawn", "read"])
    >>> model = NormalizeAndPredict(graph, DecisionTreeClassifier(random_state=0))
    >>> model = model.fit([{"exec"}, {"read"}], [1, 0])
    >>> model.predict([{"spawn"}, {"read"}]).tolist()
    [1, 0]
    """

    def __init__(self, graph: RelationGraph, estimator: Any) -> None:
        self.graph = graph
        self.estimator = estimator

    def fit(self, X: Any, y: Any, **options: Any) -> Self:
        """Fit the estimator on the normal forms of the samples.

        Parameters
        ----------
        X : iterable, matrix or DataFrame
            Samples in any form that `RelationGraph.as_nodes` accepts.
        y : array-like of shape (n_samples,)
            The labels.
        **options
            Further arguments for the estimator's `fit`, such as `sample_weight`.

        Returns
        -------
        NormalizeAndPredict
            This object.

        Raises
        ------
        UnswayedError
            If a sample has no normal form in the graph.
        """
        self.estimator_ = clone(self.estimator).fit(self._normalized_features(X), y, **options)
        self.classes_ = self.estimator_.classes_
        return self

    def predict(self, X: Any) -> NDArray[Any]:
        """Predict the label of each sample's normal form.

        Parameters
        ----------
        X : iterable, matrix or DataFrame
            The samples, as in `fit`.

        Returns
        -------
        ndarray of shape (n_samples,)
        """
        check_is_fitted(self)
        labels: NDArray[Any] = self.estimator_.predict(self._normalized_features(X))
        return labels

    @available_if(lambda self: hasattr(self.estimator, "predict_proba"))  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any) -> NDArray[Any]:
        """Predict class probabilities. This method exists only if the estimator has it.

        Parameters
        ----------
        X : iterable, matrix or DataFrame
            The samples, as in `fit`.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
        """
        check_is_fitted(self)
        probabilities: NDArray[Any] = self.estimator_.predict_proba(self._normalized_features(X))
        return probabilities

    def _normalized_features(self, X: Any) -> FloatArray:
        normal_forms = [self.graph.normal_form(node) for node in self.graph.as_nodes(X)]
        return self.graph.features(normal_forms)
