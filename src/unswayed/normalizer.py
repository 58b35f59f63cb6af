"""The normal form, as a scikit-learn transformer."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_matrix
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from unswayed.data.arrays import as_table, has_names
from unswayed.data.expected import ExpectedColumns
from unswayed.data.table import merge_columns
from unswayed.errors import warn
from unswayed.threats import Threat, ThreatLike
from unswayed.util.arrays import index_map


class Normalizer(TransformerMixin, BaseEstimator):
    """Makes each swap group of `threat` one 0/1 column, so that no swap changes what follows.

    Groups come from the threat's rule: a spelling that `fit` never saw still sets its column.
    X is taken as by Detector, and the result is a CSR matrix.
    """

    def __init__(
        self, threat: ThreatLike = "windows-api", *, feature_names: Sequence[str] | None = None
    ) -> None:
        self.threat = threat
        self.feature_names = feature_names

    def fit(self, X: Any, y: Any = None) -> Self:
        self.threat_ = Threat.load(self.threat).as_relation()
        names = as_table(X, self.feature_names, "Normalizer").names
        self.has_names_ = has_names(X) or self.feature_names is not None
        if not self.has_names_ and self.threat_.needs_names:
            warn("A bare matrix has no names, so nothing is merged. Give feature_names.")
        self.feature_names_in_ = np.array(names, object)
        self.n_features_in_ = len(names)
        self.vocabulary_ = index_map(sorted(set(map(self.threat_.normal_form, names))))
        return self

    def transform(self, X: Any) -> csr_matrix:
        check_is_fitted(self)
        table = as_table(X, names := self.feature_names_in_.tolist(), "Normalizer")
        ExpectedColumns(names, self.vocabulary_, self.threat_.normal_form).check_table(table)
        return merge_columns(table, self.threat_.normal_form, self.vocabulary_)

    def get_feature_names_out(self, input_features: Any = None) -> NDArray[np.object_]:
        check_is_fitted(self)
        return np.array(list(self.vocabulary_), object)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.positive_only = True
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags
