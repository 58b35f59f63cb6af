"""The paper's normalize-and-predict, over any relation that is small enough to enumerate."""

from typing import Any, Self

from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from unswayed.theory.graph import RelationGraph
from unswayed.util.arrays import FloatArray


class NormalizeAndPredict(ClassifierMixin, BaseEstimator):
    """Fits and asks `estimator` on normal forms alone, so it is robust everywhere (Theorem 1)."""

    def __init__(self, graph: RelationGraph, estimator: Any) -> None:
        self.graph = graph
        self.estimator = estimator

    def fit(self, X: Any, y: Any, **options: Any) -> Self:
        """`options`, such as sample_weight, go to the estimator."""
        self.estimator_ = clone(self.estimator).fit(self._forms(X), y, **options)
        self.classes_ = self.estimator_.classes_
        return self

    def predict(self, X: Any) -> NDArray[Any]:
        return self._ask("predict", X)

    @available_if(lambda self: hasattr(self.estimator, "predict_proba"))  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any) -> NDArray[Any]:
        return self._ask("predict_proba", X)

    def _ask(self, method: str, X: Any) -> NDArray[Any]:
        check_is_fitted(self)
        answers: NDArray[Any] = getattr(self.estimator_, method)(self._forms(X))
        return answers

    def _forms(self, X: Any) -> FloatArray:
        return self.graph.features(list(map(self.graph.normal_form, self.graph.as_nodes(X))))
