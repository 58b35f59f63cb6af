"""Converting an estimator, with all that it holds, to members whose scores add up to its own."""

from collections.abc import Iterable
from dataclasses import replace
from enum import Enum, auto
from functools import partial
from typing import Any

import numpy as np
from sklearn import ensemble, linear_model, naive_bayes, tree
from sklearn.calibration import CalibratedClassifierCV
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.neural_network import MLPClassifier
from sklearn.preprocessing import binarize
from sklearn.utils import check_array

from unswayed.adapters.estimators.base import BoosterAdapter, booster_adapters
from unswayed.adapters.libraries.sklearn import links
from unswayed.adapters.libraries.sklearn.naive_bayes import NAIVE_BAYES
from unswayed.adapters.libraries.sklearn.predictors import convert_predictor
from unswayed.adapters.libraries.sklearn.projections import fold_into, split_at_projection
from unswayed.adapters.libraries.sklearn.scoring import output_methods, sigmoid_steepness
from unswayed.adapters.libraries.sklearn.stage import Stage
from unswayed.adapters.libraries.sklearn.structure import (
    BAGGING,
    VOTING,
    is_hard_voting,
    steps_of,
    voting_weights,
)
from unswayed.adapters.libraries.sklearn.trace import Trace
from unswayed.adapters.libraries.sklearn.transformers import (
    refuse_changes_in_place,
    trace_histogram_encoding,
    trace_transformer,
)
from unswayed.adapters.libraries.sklearn.trees import (
    FORESTS,
    HISTOGRAM_BOOSTING,
    convert_tree_vote,
)
from unswayed.errors import UnsupportedModelError
from unswayed.models.values.additive import AdditiveModel
from unswayed.models.values.model import Link, Member
from unswayed.models.values.trees import NumericTrees
from unswayed.util.arrays import IndexArray

# The probability of these is a sigmoid of their raw score.
_SIGMOID_CLASSIFIERS = (
    linear_model.LogisticRegression,
    LinearDiscriminantAnalysis,
    ensemble.AdaBoostClassifier,
    ensemble.GradientBoostingClassifier,
    ensemble.HistGradientBoostingClassifier,
    MLPClassifier,
    *NAIVE_BAYES,
)
# These have no raw score, and are converted straight to their probability.
_AVERAGING_CLASSIFIERS = tree.BaseDecisionTree, *FORESTS
# How far rounding is taken to move a raw score, in each precision.
_FLOAT64_ROUNDING = 1e-12
_FLOAT32_ROUNDING = 2e-6


class Response(Enum):
    """Which of an estimator's outputs to convert."""

    RAW = auto()
    """The sign times the decision function, the log-odds or a regressor's prediction."""
    PROBABILITY = auto()
    """The probability of the malicious class."""
    VOTE = auto()
    """1 where the estimator predicts the malicious class, and 0 elsewhere."""


def convert_members(model: Any, stage: Stage, response: Response, sign: int) -> list[Member]:
    """Convert an estimator that takes the columns of a stage.

    `sign` is 1 if its second class is malicious, and -1 if its first is. Raises
    UnsupportedModelError if any part cannot be converted.
    """
    *transformers, final = steps_of(model)
    if response is Response.VOTE and not isinstance(final, tree.DecisionTreeClassifier):
        return [_convert_vote(model, final, stage, sign)]
    transformers, projections = split_at_projection(transformers)
    for step in transformers:
        stage.check_names(step)
        stage = stage.then(step.transform, trace_transformer(step, stage.n_columns))
    if hasattr(final, "classes_") and len(final.classes_) != 2:
        raise UnsupportedModelError("a part of it does not have two classes")
    if projections:
        return [_convert_projected(final, projections, stage, response, sign)]
    return _convert_final(final, stage, response, sign)


def _convert_final(model: Any, stage: Stage, response: Response, sign: int) -> list[Member]:
    if type(model) in VOTING:
        return _convert_voting(model, stage, response, sign)
    if response is Response.VOTE:
        return [Member(stage.preprocessor, convert_tree_vote(model, stage.n_columns, sign))]
    if type(model) in BAGGING:
        return _convert_bagging(model, stage, response, sign)
    if type(model) is CalibratedClassifierCV:
        return _convert_calibration(model, stage, sign)
    for adapter in booster_adapters():
        if adapter.matches(model):
            return [_convert_booster(adapter, model, stage, response, sign)]
    predictor = convert_predictor(model, stage.n_columns, sign)
    stage = _after_own_step(model, stage)
    is_tree = isinstance(predictor, NumericTrees)
    preprocessor = stage.preprocessor if is_tree else stage.preprocessor_without_missing
    link = _probability_link(model) if response is Response.PROBABILITY else None
    return [Member(preprocessor, predictor, link)]


def _after_own_step(model: Any, stage: Stage) -> Stage:
    """Add what a final estimator does to its input before the part that its predictor computes."""
    n_columns = stage.n_columns
    columns = np.arange(n_columns)
    if isinstance(model, HISTOGRAM_BOOSTING) and model._preprocessor is not None:
        stage.check_names(model)
        return stage.then(model._preprocessor.transform, trace_histogram_encoding(model, n_columns))
    if type(model) is naive_bayes.BernoulliNB and model.binarize is not None:
        trace = Trace.of_columns(columns, n_columns, is_monotone=True)
        return stage.then(partial(binarize, threshold=model.binarize), trace)
    if type(model) is naive_bayes.CategoricalNB:
        # It looks its input up as a code, and raises an error for one that it has not seen.
        trace = Trace.of_columns(columns, n_columns, is_monotone=True, is_lookup=True)
        return stage.then(np.asarray, trace)
    return stage


def _probability_link(model: Any) -> Link | None:
    if isinstance(model, _AVERAGING_CLASSIFIERS):
        return None
    if isinstance(model, linear_model.SGDClassifier):
        return links.modified_huber if model.loss == "modified_huber" else links.sigmoid(1)
    if isinstance(model, _SIGMOID_CLASSIFIERS):
        return links.sigmoid(sigmoid_steepness(model))
    raise UnsupportedModelError(f"the probabilities of {type(model).__name__} are not converted")


def _convert_booster(
    adapter: BoosterAdapter, model: Any, stage: Stage, response: Response, sign: int
) -> Member:
    member = adapter.convert_component(model, stage.sample, sign)
    if member.link is None or not hasattr(model, "predict_proba"):
        raise UnsupportedModelError("it holds a booster that gives no probabilities")
    stage = stage.then(member.preprocessor.function, Trace.of_preprocessor(member.preprocessor))
    link = member.link if response is Response.PROBABILITY else None
    return Member(stage.preprocessor, member.predictor, link)


def _convert_projected(
    model: Any, projections: list[Any], stage: Stage, response: Response, sign: int
) -> Member:
    if type(model) is naive_bayes.BernoulliNB:
        raise UnsupportedModelError("it binarizes the outputs of a projection")
    predictor = fold_into(convert_predictor(model, model.n_features_in_, sign), projections)
    link = _probability_link(model) if response is Response.PROBABILITY else None
    return Member(stage.preprocessor_without_missing, predictor, link)


def _convert_voting(model: Any, stage: Stage, response: Response, sign: int) -> list[Member]:
    """Convert an average of probabilities, of predictions or, for hard voting, of votes."""
    refuse_changes_in_place(model.estimators_)
    response = Response.VOTE if is_hard_voting(model) else response
    return _merged(
        _weighted(member, weight)
        for estimator, weight in zip(model.estimators_, voting_weights(model), strict=True)
        if weight
        for member in convert_members(estimator, stage, response, sign)
    )


def _convert_vote(model: Any, final: Any, stage: Stage, sign: int) -> Member:
    """Convert an estimator's verdict. One that rounding could overturn counts as benign."""
    has_raw_score = output_methods(model).raw_output is not None
    if is_hard_voting(final) or (sign < 0 and isinstance(final, (*FORESTS, *BAGGING))):
        raise UnsupportedModelError("a vote of one of its members may be a tie")
    response, threshold = (Response.RAW, 0) if has_raw_score else (Response.PROBABILITY, 0.5)
    member = _only(convert_members(model, stage, response, sign))
    return _with_steep_link(member, links.vote_above(threshold), model, stage)


def _with_steep_link(member: Member, link: Link, model: Any, stage: Stage) -> Member:
    """Add a link that may magnify the model's rounding beyond any margin on the final score.

    The raw score is first lowered by what the model is taken to lose in the precision it uses.
    """
    output, raw_output = output_methods(model)
    is_precise = stage.apply(raw_output or output).dtype == np.float64
    lowered = links.shifted(-_FLOAT64_ROUNDING if is_precise else -_FLOAT32_ROUNDING)
    return replace(member, link=links.chained(lowered, member.link, link))


def _convert_bagging(model: Any, stage: Stage, response: Response, sign: int) -> list[Member]:
    members = []
    for estimator, columns in zip(model.estimators_, model.estimators_features_, strict=True):
        selected = stage.then(
            partial(_bagged_columns, columns), Trace.of_selection(columns, stage.n_columns)
        )
        casts_a_vote = response is Response.PROBABILITY and not hasattr(estimator, "predict_proba")
        own_response = Response.VOTE if casts_a_vote else response
        for member in convert_members(estimator, selected, own_response, sign):
            if member.preprocessor is selected.preprocessor:
                member = _on_all_columns(member, columns, stage)
            members.append(_weighted(member, 1 / len(model.estimators_)))
    return _merged(members)


def _bagged_columns(columns: IndexArray, batch: Any) -> Any:
    return check_array(batch, accept_sparse=["csr", "csc"], dtype=None)[:, columns]


def _on_all_columns(member: Member, columns: IndexArray, stage: Stage) -> Member:
    """Let a member that reads some of a stage's columns share that stage's preprocessor."""
    predictor = member.predictor
    if isinstance(predictor, NumericTrees):
        predictor = predictor.on_columns(columns, stage.n_columns)
    elif isinstance(predictor, AdditiveModel) and predictor.curvatures is None:
        weights = np.bincount(columns, predictor.weights, stage.n_columns).astype(np.float64)
        predictor = AdditiveModel(weights, predictor.bias)
    else:
        return member
    return Member(stage.preprocessor, predictor, member.link)


def _convert_calibration(model: Any, stage: Stage, sign: int) -> list[Member]:
    folds = model.calibrated_classifiers_
    if len(folds) > 1:
        refuse_changes_in_place(folds)
    members = []
    for fold in folds:
        takes_probability = not hasattr(fold.estimator, "decision_function")
        link, inner_sign = links.calibration_link(fold.calibrators[0], takes_probability, sign)
        response = Response.PROBABILITY if takes_probability else Response.RAW
        member = _only(convert_members(fold.estimator, stage, response, inner_sign))
        member = _with_steep_link(member, link, fold.estimator, stage)
        members.append(_weighted(member, 1 / len(folds)))
    return members


def _only(members: list[Member]) -> Member:
    if len(members) != 1:
        raise UnsupportedModelError("it calibrates or thresholds a sum of different models")
    return members[0]


def _weighted(member: Member, weight: float) -> Member:
    if weight < 0:
        raise UnsupportedModelError("one of its members has a negative weight")
    if member.link is None and isinstance(member.predictor, NumericTrees | AdditiveModel):
        return replace(member, predictor=member.predictor.scaled(weight))
    return replace(member, link=links.chained(member.link, links.weighted(weight)))


def _merged(members: Iterable[Member]) -> list[Member]:
    """Join the trees, and the linear models, that have no link and share a preprocessor."""
    groups: dict[Any, list[Any]] = {}
    for member in members:
        predictor = member.predictor
        is_linear = isinstance(predictor, AdditiveModel) and predictor.curvatures is None
        can_join = is_linear or isinstance(predictor, NumericTrees)
        key = (member.preprocessor, type(predictor)) if can_join and not member.link else member
        groups.setdefault(key, []).append(member)
    return [_sum_of(group) for group in groups.values()]


def _sum_of(members: list[Any]) -> Member:
    first: Member = members[0]
    predictors = [member.predictor for member in members]
    if len(members) == 1:
        return first
    if isinstance(first.predictor, NumericTrees):
        return replace(first, predictor=NumericTrees.sum_of(predictors))
    weights = np.sum([linear.weights for linear in predictors], axis=0)
    bias = sum(linear.bias for linear in predictors)
    return replace(first, predictor=AdditiveModel(weights, bias))
