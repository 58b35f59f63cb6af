"""A fitted estimator as an Adapter: which of its outputs to follow, and where it cuts."""

from dataclasses import replace
from functools import partial
from importlib.util import find_spec

from scipy.sparse import csr_matrix
from sklearn.base import BaseEstimator
from sklearn.ensemble import GradientBoostingClassifier
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags

from unswayed.auditing.boosters import Library, is_from, lightgbm_library, xgboost_library
from unswayed.auditing.feeding import Feed, difference
from unswayed.auditing.subject import Adapter
from unswayed.auditing.wrappers import Estimator
from unswayed.errors import UnswayedError
from unswayed.models.foreign import UnreadError
from unswayed.models.foreign.scikit import read_estimator
from unswayed.models.rows import Bits, Floats
from unswayed.models.trees import Trees


def adapt_estimator(
    estimator: Estimator, width: int, given: Feed | None, malicious: object, threshold: float | None
) -> Adapter:
    normalizer, classes = estimator.normalizer, getattr(estimator.outer, "classes_", None)
    library = _library(estimator, width, Feed("sparse") if normalizer else given)
    feed, sign = library.feed, 1 if classes is None or classes[1] == malicious else -1

    def raw(X: csr_matrix) -> Floats:
        return sign * difference(feed.scores(library.raw or library.output, X))

    def probability(X: csr_matrix) -> Floats:
        return feed.scores(library.output, X)[:, -1 if sign > 0 else 0]

    def predict(X: csr_matrix) -> Bits:
        own = Feed("table", list(normalizer.vocabulary_)) if normalizer else feed
        flags: Bits = own.ask(estimator.outer.predict, X)[:, 0] == malicious
        return flags

    cut, on_probability = _cut(estimator, library, sign, threshold)
    read = partial(library.read, sign)
    adapter = Adapter(raw, cut, read, doubt=estimator.doubt, notes=library.notes)
    if on_probability:
        sums = raw if library.raw else None
        adapter = replace(adapter, output=probability, raw=sums, steepness=library.steepness)
    elif classes is None:
        adapter = replace(adapter, output=lambda X: difference(feed.scores(library.output, X)))
    if threshold is not None or classes is None:
        return adapter
    if library.is_booster and not library.gives_probabilities:
        # It cuts at 0.5 whatever its objective puts out. That guides a search, but proves nothing.
        adapter = replace(adapter, cut=sign * 0.5, read=_unknown_cut)
    return replace(adapter, predict=predict)


def _cut(
    estimator: Estimator, library: Library, sign: int, threshold: float | None
) -> tuple[float, bool]:
    """The cut-off, and whether it is on a probability."""
    if threshold is not None:
        return threshold, library.gives_probabilities
    if estimator.own_cut:
        cut, on_probability = estimator.own_cut
        return cut if sign > 0 else on_probability - cut, on_probability
    if hasattr(estimator.outer, "classes_") and (library.raw or not library.gives_probabilities):
        return 0.0, False
    if not library.gives_probabilities:
        raise UnswayedError(
            "The model gives neither classes nor probabilities, so it has no cut-off of its "
            "own. Give a threshold: rows that score above it are malicious."
        )
    return 0.5, True


def _library(estimator: Estimator, width: int, given: Feed | None) -> Library:
    model = estimator.inner
    if is_from(model, "lightgbm"):
        return lightgbm_library(model)
    if is_from(model, "xgboost"):
        return xgboost_library(model, given)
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
        steepness=1 + is_exponential,
        is_booster=False,
    )


def _feed(estimator: Estimator, given: Feed | None) -> Feed:
    if estimator.names and not isinstance(estimator.inner, Pipeline) and not given:
        return Feed("dense")
    if estimator.names and (given is None or given.kind == "frame") and find_spec("pandas"):
        return Feed("frame", estimator.names)
    takes_sparse = isinstance(estimator.inner, BaseEstimator) and (
        get_tags(estimator.inner).input_tags.sparse and getattr(estimator.inner, "_sparse", True)
    )
    wanted = given.kind == "sparse" if given else not isinstance(estimator.inner, Pipeline)
    return Feed("sparse" if wanted and takes_sparse else "dense")


def _unknown_cut() -> Trees:
    raise UnreadError("its objective gives no probabilities, so its cut-off is not known")
