"""From any model and any X to a Subject and a Table."""

import sys
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike
from scipy.sparse import csr_matrix, issparse

from unswayed.adapters.boosters import Library
from unswayed.adapters.components import replaced_methods
from unswayed.adapters.encoders import (
    converted_columns,
    possible_sights,
    real_names,
    sight_of_all_names,
)
from unswayed.adapters.estimators import adapt_estimator
from unswayed.adapters.fidelity import Adapter, probe_rows, validate_conversion
from unswayed.adapters.forms import XGBoostInput, check_xgboost_input, open_forms
from unswayed.adapters.functions import adapt_callable, adapt_module
from unswayed.adapters.inputs import InputConverter, as_array
from unswayed.adapters.onnx_model import OnnxModel, adapt_onnx
from unswayed.adapters.precision import in_each_precision
from unswayed.adapters.verdicts import Classes, class_word
from unswayed.adapters.wrappers import Estimator
from unswayed.data.arrays import as_table, has_names, labelled
from unswayed.data.table import UNLABELLED, Table
from unswayed.detector import Detector
from unswayed.errors import UnswayedError
from unswayed.models.encoder import FeatureEncoder
from unswayed.models.target import TargetModel, title_with_threshold
from unswayed.threats import Threat
from unswayed.util.text import format_list

_BY_POSITION = (
    "The model has no feature names, so it was given the table's columns in their order. If it "
    "was fitted on others, give them as feature_names."
)
_ENDLESS_NAMES = "the model may read names that it never saw in training, and not all can be tried"


@dataclass(frozen=True, kw_only=True)
class ModelOptions:
    """What the user has said about a model."""

    names: Sequence[str] | None = None
    threshold: float | None = None
    positive: Collection[object] = ()
    xgboost_input: XGBoostInput | None = None
    is_ordered: bool = True
    """Whether a model without names may be taken to have the columns of X."""


def adapt(
    model: Any, X: Any, y: Any, threat: Threat | None, options: ModelOptions
) -> tuple[TargetModel, Table]:
    if options.names is not None:
        options = replace(options, names=list(map(str, options.names)))
    if isinstance(model, Detector):
        if not any(replaced_methods(model)):
            return _detector(model, X, y, options)
        threat = threat or model._fitted().model.threat
    if threat is None:
        raise UnswayedError("Only Unswayed's own models bring a threat. Name one, such as add.")
    with _as_refusal():
        subject, table = _foreign(model, X, y, threat, options)
    return replace(subject, threat=model.threat_) if isinstance(model, Detector) else subject, table


def model_feature_names(model: Any) -> list[str]:
    """Return the names that an estimator has for its columns, if any."""
    with _as_refusal():
        estimator = Estimator.from_model(model)
        if isinstance(model, OnnxModel) and model.sight:
            return model.sight.vocabulary
        return real_names(estimator) or []


@contextmanager
def _as_refusal() -> Iterator[None]:
    try:
        yield
    except UnswayedError:
        raise
    except Exception as error:  # somebody else's code may object in any way
        cause = f"{type(error).__name__}: {error}".splitlines()[0]
        raise UnswayedError(f"The model cannot be audited on these rows. {cause}") from error


def _detector(
    detector: Detector, X: Any, y: Any, options: ModelOptions
) -> tuple[TargetModel, Table]:
    check_xgboost_input(options.xgboost_input, None, X)
    stored, (benign, malicious) = detector._fitted(), detector.classes_
    if class_word(benign) in map(class_word, options.positive):
        raise UnswayedError(
            f"This Detector certifies the class {format_list([malicious])}, and `positive` "
            "names the "
            "other. Leave it out, or fit the Detector with 1 for the malicious rows."
        )
    table = as_table(X, options.names or stored.model.vocabulary, "Detector")
    subject = TargetModel.from_detector_model(stored.model, options.threshold, stored.history)
    return subject, table if y is None else _labelled(table, y, detector.classes_, options.positive)


def _foreign(
    model: Any, X: Any, y: Any, threat: Threat, options: ModelOptions
) -> tuple[TargetModel, Table]:
    if type(model).__name__ == "ModelProto":
        model = OnnxModel(model.SerializeToString())
    estimator = (
        Estimator.from_model(model) if hasattr(model, "predict") and not _is_module(model) else None
    )
    if not (estimator or callable(model)):
        raise UnswayedError(
            f"A {type(model).__name__} cannot be audited. Give a fitted estimator, a torch module, "
            "or a function that scores a batch of rows."
        )
    check_xgboost_input(options.xgboost_input, estimator, X)
    classes, threshold = Classes.from_model(model, options.positive), options.threshold
    table, given = _table(estimator, as_array(X), options.names, threat), InputConverter.like(X)
    if y is not None:
        table = _labelled(table, as_array(y), classes.labels, options.positive)
    if not len(table):
        raise UnswayedError("There are no rows to audit.")

    doubt, notes = None, classes.notes
    if estimator and given is None and _is_opaque_reader_of_names(estimator, classes):
        sights = [sight_of_all_names(estimator, table, threat)]
        given = InputConverter.by_name(X, sights[0].features)
        doubt = None if estimator.reads_known_names_only else _ENDLESS_NAMES
    else:
        by_position = options.is_ordered and (given is not None or isinstance(X, Table))
        sights, name_notes = possible_sights(estimator, table, threat, options.names, by_position)
        notes += name_notes
        if given is None and sights[0].features == table.names and not options.names:
            notes += () if estimator and real_names(estimator) else (_BY_POSITION,)
        given = given and given.in_model_order(table.names, sights[0].features)
    sight, rows = sights[0], sights[0].encode(table)
    if estimator and (own := _own_detector(estimator, sight, classes, threshold)) is not None:
        return own, table

    foreign = _Foreign(model, estimator, classes, options, given, sight, rows, doubt)
    (subject, *others), form_notes = foreign.in_each_form(table)
    notes = (*form_notes, *notes)
    others += [replace(own, encoder=other) for own in (subject, *others) for other in sights[1:]]
    subject = replace(subject, notes=(*subject.notes, *notes), alternatives=tuple(others))
    if isinstance(model, OnnxModel) and "certified" in model.exported_outputs:
        subject = replace(subject, threat=model.own_threat, certified=model.certified)
    return subject, table


@dataclass(frozen=True)
class _Foreign:
    """Another library's model, once its classes and columns are known."""

    model: Any
    estimator: Estimator | None
    classes: Classes
    options: ModelOptions
    given: InputConverter | None
    """The user's own form of rows. A table has none."""
    sight: FeatureEncoder
    rows: csr_matrix
    doubt: str | None

    def in_each_form(self, table: Table) -> tuple[list[TargetModel], tuple[str, ...]]:
        """Return the model for each form of rows that is open, the likeliest first, and notes."""
        estimator, is_graph = self.estimator, isinstance(self.model, OnnxModel)
        title = title_with_threshold(
            _title(estimator.inner if estimator else self.model), self.options.threshold
        )
        converted = converted_columns(self.sight, table)
        libraries: list[Library] = []
        notes: tuple[str, ...] = ()
        if estimator and not is_graph:
            choice = self.options.xgboost_input
            libraries, notes = open_forms(estimator, self.given, choice, probe_rows(self.rows))

        def subjects(dtype: DTypeLike | None) -> list[TargetModel]:
            adapters = self._adapters(libraries, dtype)
            doubted = (replace(own, doubt=own.doubt or self.doubt) for own in adapters)
            return [
                validate_conversion(title, self.sight, own, self.rows, converted) for own in doubted
            ]

        # Modules, graphs and boosters have a float type of their own, and so has a Normalizer.
        has_own_type = is_graph or _is_module(self.model)
        has_own_type |= bool(estimator and (estimator.is_booster or estimator.normalizer))
        if self.given or has_own_type:
            return subjects(None), notes
        found, type_notes = in_each_precision(subjects, self.rows, table.y)
        return found, notes + type_notes

    def _adapters(self, libraries: list[Library], dtype: DTypeLike | None) -> Iterator[Adapter]:
        """With a `dtype`, rows are given in that type, whatever their form."""
        model, classes, threshold = self.model, self.classes, self.options.threshold
        probes = probe_rows(self.rows)
        if isinstance(model, OnnxModel):
            yield adapt_onnx(model, self.rows, classes, threshold)
        elif _is_module(model):
            yield adapt_module(model, probes, classes.sign, threshold)
        elif self.estimator is None:
            feed = self.given or InputConverter("dense", dtype=dtype)
            yield adapt_callable(model, feed, probes, classes.sign, threshold)
        else:
            for library in libraries:
                typed = replace(
                    library, feed=replace(library.feed, dtype=dtype or library.feed.dtype)
                )
                yield adapt_estimator(self.estimator, typed, probes, classes, threshold)


def _is_module(model: Any) -> bool:
    return "torch" in sys.modules and isinstance(model, sys.modules["torch"].nn.Module)


def _title(model: Any) -> str:
    if isinstance(model, OnnxModel):
        return "An ONNX model"
    kind = f"{type(model).__module__.partition('.')[0]}.{type(model).__name__}"
    return getattr(model, "__name__", kind.removeprefix("__main__."))


def _table(
    estimator: Estimator | None, X: Any, names: Sequence[str] | None, threat: Threat
) -> Table:
    names, is_bare = names or (real_names(estimator) if estimator else None), not has_names(X)
    if is_bare and not names and threat.needs_names:
        raise UnswayedError("This threat goes by names, and X has none. Give feature_names.")
    if is_bare or hasattr(X, "columns"):
        _check_binary(X)
    return as_table(X, names, "the model")


def _is_opaque_reader_of_names(estimator: Estimator, classes: Classes) -> bool:
    """Whether a Detector or Normalizer gets the rows' names, behind code that we cannot read."""
    has_readers = bool(estimator.name_readers) and not estimator.normalizer
    return has_readers and not _is_plain_detector(estimator, classes)


def _is_plain_detector(estimator: Estimator, classes: Classes) -> bool:
    is_detector = isinstance(estimator.inner, Detector) and not estimator.replaced_inner_method
    return is_detector and not estimator.own_cut and classes.sign > 0


def _check_binary(X: Any) -> None:
    """We would read a count as present, and the model would not."""
    # The detour through COO adds up any entries that are stored twice.
    values = X.tocoo().tocsr().data if issparse(X) else np.asarray(X)
    if not np.all((values == 0) | (values == 1)):
        raise UnswayedError(
            "X must hold only 0 and 1: a logical threat sets and clears features. Leave out any "
            "column of labels or ids. If the model was fitted on counts or other numbers, an audit "
            "on X > 0 says nothing about it: fit it on X > 0 too."
        )


def _labelled(table: Table, y: Any, classes: np.ndarray, positive: Collection[object]) -> Table:
    """`y` may hold the model's classes, or 0 and 1 as a Table does, or `positive` and one other."""
    labels = set(np.ravel(y).tolist())
    named = {label for label in labels if class_word(label) in map(class_word, positive)}
    if labels <= set(classes.tolist()):
        return labelled(table, y, classes)
    if len(named) == 1 and len(labels) <= 2 and not named <= set(classes.tolist()):
        return labelled(table, np.isin(np.ravel(y), list(named)), np.array([False, True]))
    labels.discard(UNLABELLED)
    is_plain = labels <= {0, 1} and not labels <= set(classes.tolist())
    return labelled(table, y, np.array([0, 1]) if is_plain else classes)


def _own_detector(
    estimator: Estimator, sight: FeatureEncoder, classes: Classes, threshold: float | None
) -> TargetModel | None:
    """A Detector inside a wrapper, if its features are plain columns of what it is given."""
    if not _is_plain_detector(estimator, classes):
        return None
    stored = estimator.inner._fitted()
    scorer = stored.model
    if estimator.normalizer is None and sight.features == scorer.vocabulary:
        return TargetModel.from_detector_model(scorer, threshold, stored.history)
    if scorer.threat.naming or scorer.threat.swap:
        return None
    name = dict(zip(scorer.vocabulary, sight.features, strict=True))
    features = [name[feature] for feature in scorer.features]
    return replace(
        TargetModel.from_detector_model(scorer, threshold),
        encoder=replace(sight, features=features),
    )
