"""A fitted estimator as an Adapter: which of its outputs to follow, and where it cuts."""

from dataclasses import replace
from functools import partial
from importlib.util import find_spec

from scipy.sparse import csr_matrix
from sklearn.base import BaseEstimator
from sklearn.ensemble import GradientBoostingClassifier
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags

from unswayed.adapters.boosters import Library, lightgbm_library, xgboost_library
from unswayed.adapters.components import is_from
from unswayed.adapters.fidelity import Adapter
from unswayed.adapters.inputs import InputConverter, difference
from unswayed.adapters.numeric import numeric_columns
from unswayed.adapters.sklearn_models import read_estimator
from unswayed.adapters.verdicts import Classes, ScoreRule
from unswayed.adapters.wrappers import Estimator
from unswayed.errors import UnsupportedModelError, UnswayedError
from unswayed.models.relu_network import ReLUNetwork
from unswayed.models.tree_ensemble import TreeEnsemble
from unswayed.util.arrays import BoolArray, FloatArray


def adapt_estimator(
    estimator: Estimator,
    library: Library,
    probes: csr_matrix,
    classes: Classes,
    threshold: float | None,
) -> Adapter:
    feed, sign, normalizer = library.feed, classes.sign, estimator.normalizer
    has_classes = hasattr(estimator.outer, "classes_")
    if library.picks_class_by_raw_sign and not (library.gives_probabilities or has_classes):
        _check_threshold_on_labels(threshold)
        threshold = None

    def raw(X: csr_matrix) -> FloatArray:
        return sign * difference(feed.scores(library.raw or library.output, X))

    def predict(X: csr_matrix) -> BoolArray:
        own = InputConverter("table", list(normalizer.vocabulary_)) if normalizer else feed
        # With `multi:softprob`, XGBClassifier answers with a 0/1 column for each class.
        flags: BoolArray = (
            own.predict_batched(estimator.outer.predict, X)[:, -1] == classes.labels[1]
        )
        return flags

    def read() -> TreeEnsemble | ReLUNetwork:
        if method := estimator.replaced_inner_method:
            raise UnsupportedModelError(f"a part of it replaces its library's `{method}`")
        return library.read(sign)

    cut, on_probability = _cut(estimator, library, sign, threshold)
    adapter = Adapter(raw, cut, read, doubt=estimator.doubt or library.doubt, notes=library.notes)
    if not normalizer:  # which itself reads every number above 0 as 1
        adapter = replace(adapter, numeric_columns=library.numeric_columns)
    if on_probability or (threshold is not None and not has_classes):
        ask = partial(feed.predict_batched, library.output)
        rule = ScoreRule.from_probes(ask, probes, sign, threshold, on_probability)
        adapter = replace(
            adapter,
            output=rule.output,
            cut=cut if threshold is None else rule.cut,
            predict=rule.flags,
            raw=raw if on_probability and library.raw else None,
            steepness=library.steepness,
            notes=(*adapter.notes, *rule.notes),
        )
    elif not has_classes:  # its output is the class, or a probability for each class
        rule = ScoreRule.from_probes(
            partial(feed.predict_batched, library.output), probes, sign, None, True
        )
        adapter = replace(adapter, predict=rule.flags)
    if threshold is not None or not has_classes:
        return adapter
    if library.is_booster and not (library.gives_probabilities or library.picks_class_by_raw_sign):
        # It cuts at 0.5 whatever its objective puts out. That guides a search, but proves nothing.
        adapter = replace(adapter, cut=sign * 0.5, read=_unknown_cut)
    return replace(adapter, predict=predict)


def _check_threshold_on_labels(threshold: float | None) -> None:
    if threshold is not None and not 0 < threshold < 1:
        raise UnswayedError(
            "The model gives the classes 0 and 1, and no score. Leave out `threshold`."
        )


def _cut(
    estimator: Estimator, library: Library, sign: int, threshold: float | None
) -> tuple[float, bool]:
    """The cut-off, and whether it is on a probability."""
    if threshold is not None:
        return threshold, library.gives_probabilities
    if estimator.own_cut:
        cut, on_probability = estimator.own_cut
        return cut if sign > 0 else on_probability - cut, on_probability
    has_classes = hasattr(estimator.outer, "classes_")
    if library.picks_class_by_raw_sign or (
        has_classes and (library.raw or not library.gives_probabilities)
    ):
        return 0.0, False
    if not library.gives_probabilities:
        raise UnswayedError(
            "The model gives neither classes nor probabilities, so it has no cut-off of its "
            "own. Give a threshold: rows that score above it are malicious."
        )
    return 0.5, True


def library_of(
    estimator: Estimator, width: int, given: InputConverter | None, is_users_form: bool
) -> Library:
    """`given` is the form of rows to use, if that is settled. XGBoost needs one."""
    model = estimator.inner
    if is_from(model, "lightgbm"):
        return lightgbm_library(model, given)
    if is_from(model, "xgboost") and given:
        return xgboost_library(model, given, is_users_form)
    decision, output = getattr(model, "decision_function", None), model.predict
    gives_probabilities = hasattr(model, "predict_proba")
    if gives_probabilities:
        output = model.predict_proba
    elif hasattr(model, "classes_"):
        output = decision or (lambda rows: 2 * (model.predict(rows) == model.classes_[1]) - 1)
    else:
        decision = None
    is_exponential = isinstance(model, GradientBoostingClassifier) and model.loss != "log_loss"
    return Library(
        _feed(estimator, given),
        partial(read_estimator, model, width),
        decision,
        output,
        gives_probabilities,
        numeric_columns=partial(numeric_columns, model, width),
        steepness=1 + is_exponential,
        is_booster=False,
    )


def _feed(estimator: Estimator, given: InputConverter | None) -> InputConverter:
    """Keep the user's form of rows, unless the model needs names or cannot take sparse rows."""
    model, names = estimator.inner, estimator.names
    if given and given.kind in ("table", "names"):
        return given
    if given and given.kind == "frame":
        return replace(given, names=names or given.names)
    if given and given.kind == "sparse":
        takes_sparse = isinstance(model, BaseEstimator) and (
            get_tags(model).input_tags.sparse and getattr(model, "_sparse", True)
        )
        is_own_code = not isinstance(model, BaseEstimator) and not estimator.normalizer
        return (
            given
            if takes_sparse or is_own_code or estimator.boosters("xgboost")
            else InputConverter("dense")
        )
    if given:
        return given if given.kind == "dense" else InputConverter("dense")
    if names and isinstance(model, Pipeline) and find_spec("pandas"):
        return InputConverter("frame", names)
    is_sklearn = isinstance(model, BaseEstimator) and not isinstance(model, Pipeline)
    return (
        _feed(estimator, InputConverter("sparse"))
        if is_sklearn and not names
        else InputConverter("dense")
    )


def _unknown_cut() -> TreeEnsemble:
    raise UnsupportedModelError("its objective gives no probabilities, so its cut-off is not known")
