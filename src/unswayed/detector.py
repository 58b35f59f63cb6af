"""The detector, as a scikit-learn classifier."""

from collections.abc import Sequence
from dataclasses import replace
from numbers import Integral
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.utils.validation import check_is_fitted

from unswayed.data.arrays import as_table, classes_of, has_names, labelled
from unswayed.data.table import Table, headers_of, rows_of
from unswayed.errors import UnswayedError
from unswayed.modelfile import holds_image_classifier, read_model, write_model
from unswayed.models.bundle import ModelBundle
from unswayed.models.config import DetectorConfig, Kind, Runtime
from unswayed.models.detector_model import Method
from unswayed.threats import Threat, ThreatLike
from unswayed.training.calibration import calibrate
from unswayed.training.fit import fit_model
from unswayed.util.arrays import FloatArray
from unswayed.util.extras import require_torch
from unswayed.util.files import StrPath


class Detector(ClassifierMixin, BaseEstimator):
    """A classifier whose certified verdicts no change within `threat` can overturn.

    X is a Table, a DataFrame or a list of collections of names, all matched by name; or a bare
    matrix, dense or sparse, which must keep the columns of `fit`.

    Parameters
    ----------
    threat : a preset's name, the path of a TOML file, or a Threat.
    method : "certified"; or, for comparison, "natural", "normalized", "additive", "adversarial",
        "unified" or "trades", which prove no floor.
    model : "trees" or "mlp". The first three methods default to trees; the others need the mlp.
    fpr : the false-positive rate at which to cut, on validation rows.
    free_share : the share of `fpr` that goes to an ordinary model beside the certified core.
    feature_names : the names of a bare matrix's columns.
    random_state : decides which rows are held out, and every draw of a network's training.
    epochs, device : for a network; 20 by default, and "auto", "cpu" or "cuda".
    checkpoint : the start of a path at which a network keeps its progress until `fit` ends.
    beta : for "trades", the weight 1/λ of the divergence; 6 by default.
    min_count : features in fewer training rows are left out. The guarantee still covers them.

    Attributes
    ----------
    threat_ : the Threat.
    validation_ : `fpr`, `fnr` and `certified_fnr` on the rows that set the cut-offs in `fit`.
    calibration_ : after `calibrate`, the same three at the new cut-offs; otherwise None.
    classes_, feature_names_in_, n_features_in_ : as in scikit-learn; `classes_[1]` is malicious.
    """

    def __init__(
        self,
        threat: ThreatLike = "add",
        *,
        method: Method = "certified",
        fpr: float = 0.05,
        free_share: float = 0.1,
        feature_names: Sequence[str] | None = None,
        random_state: int = 0,
        model: Kind | None = None,
        epochs: int | None = None,
        device: str = "auto",
        checkpoint: StrPath | None = None,
        beta: float | None = None,
        min_count: int = 1,
    ) -> None:
        self.threat = threat
        self.method = method
        self.fpr = fpr
        self.free_share = free_share
        self.feature_names = feature_names
        self.random_state = random_state
        self.model = model
        self.epochs = epochs
        self.device = device
        self.checkpoint = checkpoint
        self.beta = beta
        self.min_count = min_count

    def fit(self, X: Any, y: Any = None, validation: Table | tuple[Any, Any] | None = None) -> Self:
        """Without `validation`, a Table or a pair (X, y), a quarter of the rows is held out."""
        for name in "random_state", "epochs", "min_count":
            value = getattr(self, name)
            if not (isinstance(value, Integral) or (name == "epochs" and not value)):
                raise UnswayedError(f"{name} must be an integer, not {value!r}.")
        settings = DetectorConfig(
            self.method,
            float(self.fpr),
            float(self.free_share),
            int(self.random_state),
            self.model,
            self.epochs and int(self.epochs),
            None if self.beta is None else float(self.beta),
            int(self.min_count),
        )
        runtime = Runtime(str(self.device), Path(self.checkpoint) if self.checkpoint else None)
        threat = Threat.load(self.threat).as_relation()
        if not has_names(X) and self.feature_names is None and threat.needs_names:
            raise UnswayedError(
                "This threat goes by names, and a bare matrix has none. Give feature_names; "
                'behind a Normalizer, which has dealt with the swaps, use threat="add".'
            )
        if y is None and not isinstance(X, Table):
            raise UnswayedError("Detector requires y to be passed, but the target y is None.")
        y = X.y if y is None else y
        classes = classes_of(y, skip_unlabelled=isinstance(X, Table))
        table = as_table(X, self.feature_names, "Detector")
        if isinstance(validation, tuple):
            rows = as_table(validation[0], table.names, "Detector")
            validation = labelled(rows, validation[1], classes)
        table = labelled(table, y, classes)
        model = fit_model(table, validation, threat, settings, runtime)
        runtime.discard_checkpoints()
        if not has_names(X):  # a bare matrix keeps its columns, rare or not
            model = replace(model, model=replace(model.model, vocabulary=table.names))
        return self._take(replace(model, classes=tuple(classes.tolist())))

    def decision_function(self, X: Any) -> FloatArray:
        """Scores. A row is malicious where its score is above 0."""
        return self._fitted().model.score(self._table(X))

    def predict(self, X: Any) -> NDArray[Any]:
        malicious = self.decision_function(X) > 0
        return np.take(self.classes_, malicious.astype(int))

    def floor(self, X: Any) -> FloatArray:
        """A proved lower bound on every score reachable from each row; -inf without a core."""
        scorer, table = self._fitted().model, self._table(X)
        floors = scorer.scores_and_floors(scorer.encode(table))[1]
        return np.full(len(table), -np.inf) if floors is None else floors

    def radius(self, X: Any) -> FloatArray:
        """How many additions and removals each verdict of malicious is proved to withstand.

        inf where there is no limit, and 0 where nothing is proved or the row is benign.
        """
        scorer = self._fitted().model
        rows = scorer.encode(self._table(X))
        return scorer.radii(rows, scorer.scores_and_floors(rows)[1])

    def calibrate(self, X: Any, fpr: float, confidence: float | None = None) -> "Detector":
        """A copy that is cut at `fpr` on the benign rows X. Nothing is trained.

        With `confidence`, the true rate stays under `fpr` with that probability, if the rows are
        independent draws. Of a Table, rows labelled malicious and repeated files are left out.
        """
        model, _ = calibrate(self._fitted(), rows_of(self._table(X)), fpr, confidence)
        copy: Detector = clone(self).set_params(fpr=fpr)
        return copy._take(model)

    def save(self, path: StrPath) -> None:
        write_model(self._fitted(), path)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.positive_only = True
        tags.classifier_tags.multi_class = False
        tags.classifier_tags.poor_score = True  # on measurements, all of which are "present"
        return tags

    def _take(self, model: ModelBundle) -> Self:
        self._model = model
        self.threat_ = model.model.threat
        self.validation_, self.calibration_ = model.validation, model.calibration
        self.classes_: NDArray[Any] = np.array(model.classes)
        self.feature_names_in_ = np.array(model.model.vocabulary, object)
        self.n_features_in_ = len(self.feature_names_in_)
        return self

    def _fitted(self) -> ModelBundle:
        check_is_fitted(self)
        return self._model

    def _table(self, X: Any) -> Table:
        scorer = self._fitted().model
        table = as_table(X, scorer.vocabulary, "Detector")
        if headers_of(table):
            scorer.expected_columns.check_table(table)
        return table


def load(path: StrPath) -> Detector | Any:
    """Open a model file. Its certificate is checked again, and a broken one is refused.

    A model that was trained under a ball comes as a torch module, with `threat` and `classes`.
    """
    if holds_image_classifier(path):
        require_torch()
        from unswayed.modelfile.images import read_image_classifier

        return read_image_classifier(path)
    model = read_model(path)
    return Detector(
        model.model.threat,
        method=model.model.method,
        fpr=model.calibration.target_fpr if model.calibration else model.config.fpr,
        free_share=model.config.free_share,
        random_state=model.config.seed,
        model=model.config.model,
        epochs=model.config.epochs,
        beta=model.config.beta,
        min_count=model.config.min_count,
    )._take(model)
