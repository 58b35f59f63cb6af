"""From any model and any X to a Subject and a Table."""

import sys
from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
from scipy.sparse import issparse

from unswayed.auditing.columns import are_generated, column_names
from unswayed.auditing.estimators import adapt_estimator
from unswayed.auditing.feeding import Feed, is_tensor
from unswayed.auditing.functions import adapt_callable, adapt_module
from unswayed.auditing.sessions import OnnxModel, adapt_onnx
from unswayed.auditing.subject import Subject, checked, probe_rows, titled
from unswayed.auditing.wrappers import Estimator
from unswayed.data.arrays import as_table, has_names, labelled
from unswayed.data.table import UNLABELLED, Table
from unswayed.detector import Detector
from unswayed.errors import UnswayedError, listed, warn
from unswayed.models.scorer import Sight
from unswayed.threats import Threat


def take_in(
    model: Any,
    X: Any,
    y: Any,
    threat: Threat | None,
    names: Sequence[str] | None,
    threshold: float | None,
    positive: Collection[object],
    is_ordered: bool = True,
) -> tuple[Subject, Table]:
    """`is_ordered` says that a nameless model may be taken to have the columns of X."""
    names = None if names is None else list(map(str, names))
    if isinstance(model, Detector):
        table = model._table(X) if names is None else as_table(X, names, "audit")
        subject = Subject.of(model._fitted().scorer, threshold)
        return subject, table if y is None else labelled(table, y, model.classes_)
    if threat is None:
        raise UnswayedError("Only Unswayed's own models bring a threat. Name one, such as add.")
    try:
        return _foreign(model, X, y, threat, names, threshold, positive, is_ordered)
    except UnswayedError:
        raise
    except Exception as error:  # somebody else's code may object in any way
        cause = f"{type(error).__name__}: {error}".splitlines()[0]
        raise UnswayedError(f"The model cannot be audited on these rows. {cause}") from error


def _foreign(
    model: Any,
    X: Any,
    y: Any,
    threat: Threat,
    names: list[str] | None,
    threshold: float | None,
    positive: Collection[object],
    is_ordered: bool,
) -> tuple[Subject, Table]:
    if type(model).__name__ == "ModelProto":
        model = OnnxModel(model.SerializeToString())
    is_module = "torch" in sys.modules and isinstance(model, sys.modules["torch"].nn.Module)
    estimator = Estimator.of(model) if hasattr(model, "predict") and not is_module else None
    if not (estimator or callable(model)):
        raise UnswayedError(
            f"A {type(model).__name__} cannot be audited. Give a fitted estimator, a torch module, "
            "or a function that scores a batch of rows."
        )
    given = Feed.like(X)
    sight, table = _columns(estimator, X, names, threat, is_ordered)
    classes = estimator.classes(positive) if estimator else np.array([0, 1])
    if y is not None:
        table = _labelled(table, y.numpy(force=True) if is_tensor(y) else y, classes)
    if not len(table):
        raise UnswayedError("There are no rows to audit.")
    rows, inner = sight.encode(table), estimator.inner if estimator else model
    kind = f"{type(inner).__module__.partition('.')[0]}.{type(inner).__name__}"
    title = titled(getattr(inner, "__name__", kind.removeprefix("__main__.")), threshold)

    if isinstance(model, OnnxModel):
        adapter = adapt_onnx(model, probe_rows(rows), classes[1], threshold)
        title = titled("An ONNX model", threshold)
    elif estimator is None:
        probes = probe_rows(rows)
        if is_module:
            adapter = adapt_module(model, probes, threshold)
        else:
            feed = replace(given, names=sight.features) if given and has_names(X) else given
            adapter = adapt_callable(model, feed or Feed("dense"), probes, threshold)
    elif (own := _own_detector(estimator, sight, classes, threshold)) is not None:
        return own, table
    else:
        adapter = adapt_estimator(estimator, len(sight.features), given, classes[1], threshold)
    return checked(title, sight, adapter, rows), table


def _columns(
    estimator: Estimator | None,
    X: Any,
    names: list[str] | None,
    threat: Threat,
    is_ordered: bool,
) -> tuple[Sight, Table]:
    normalizer = estimator.normalizer if estimator else None
    own, width = (estimator.names, estimator.width) if estimator else (None, None)
    real = None if own is None or are_generated(own) else own
    if normalizer:
        real = normalizer.feature_names_in_.tolist()
    X = X.numpy(force=True) if is_tensor(X) else X
    is_bare = not has_names(X)
    if is_bare and not (names or real) and threat.needs_names:
        raise UnswayedError("This threat goes by names, and X has none. Give feature_names.")
    if is_matrix := is_bare or hasattr(X, "columns"):
        _check_binary(X)
    table = as_table(X, names or real, "the model")

    if estimator and isinstance(estimator.inner, OnnxModel) and estimator.inner.sight:
        sight = estimator.inner.sight
    elif normalizer:
        sight = Sight(normalizer.threat_, real or [], list(normalizer.vocabulary_))
    else:
        rules = [(*r.features, *r.exceptions) for r in (threat.add, threat.remove) if r]
        available = set(chain(table.names, names or (), threat.listed_names, *rules))
        fallback = table.names if is_ordered and (is_matrix or isinstance(X, Table)) else None
        features = column_names(own, width, names, available, fallback)
        sight = Sight(Threat(), features, features)
    if table.names and not sight.knows_any(table.names):
        raise UnswayedError(
            f"The rows ({listed(table.names, 3)}) share no feature with the model "
            f"({listed(sight.vocabulary, 3)}). Give its columns' names as the rows spell them."
        )
    lacking = sorted(set(sight.vocabulary).difference(table.names))
    if lacking and is_matrix:
        warn(f"X lacks the model's columns {listed(lacking)}. They are read as 0.")
    return sight, table


def _check_binary(X: Any) -> None:
    """We would read a count as present, and the model would not."""
    values = X.tocsr().data if issparse(X) else np.asarray(X)
    if not np.all((values == 0) | (values == 1)):
        raise UnswayedError(
            "X must hold only 0 and 1: a logical threat sets and clears features. Fit and audit "
            "the model on X > 0, and leave out any column of labels or ids."
        )


def _labelled(table: Table, y: Any, classes: np.ndarray) -> Table:
    """`y` may hold the model's classes, or 0 and 1 as a Table does."""
    labels = set(np.ravel(y).tolist()) - {UNLABELLED}
    is_plain = labels <= {0, 1} and not labels <= set(classes.tolist())
    return labelled(table, y, np.array([0, 1]) if is_plain else classes)


def _own_detector(
    estimator: Estimator, sight: Sight, classes: np.ndarray, threshold: float | None
) -> Subject | None:
    """A Detector inside a wrapper, if its features are plain columns of what it is given."""
    detector = estimator.inner
    if type(detector) is not Detector or estimator.own_cut or classes[1] != detector.classes_[1]:
        return None
    scorer = detector._fitted().scorer
    subject = Subject.of(scorer, threshold)
    if estimator.normalizer is None and sight.features == scorer.vocabulary:
        return subject
    if scorer.threat.naming or scorer.threat.swap:
        return None
    name = dict(zip(scorer.vocabulary, sight.features, strict=True))
    return replace(subject, sight=replace(sight, features=[name[f] for f in scorer.features]))
