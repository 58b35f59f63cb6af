"""Describing an ONNX model, whose verdict is its label output or else its score's threshold."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
from scipy.sparse import csr_matrix, vstack

from unswayed.adapters.context import AdapterContext
from unswayed.adapters.description import (
    FLOAT32_SATURATION,
    HALF_PRECISION_REASON,
    ModelDescription,
    unsupported,
)
from unswayed.adapters.libraries.onnx.convert import ConvertedGraph, convert_graph
from unswayed.adapters.libraries.onnx.exports import find_wrong_output
from unswayed.adapters.libraries.onnx.graph import Graph
from unswayed.adapters.libraries.onnx.inputs import Feeder
from unswayed.adapters.libraries.onnx.kinds import column_kinds, numeric_columns
from unswayed.adapters.libraries.onnx.labels import label_follows_score
from unswayed.adapters.libraries.onnx.model import OnnxModel
from unswayed.adapters.libraries.onnx.preprocessing import ColumnTracer
from unswayed.adapters.libraries.onnx.trees import is_reversed_by_runtime
from unswayed.adapters.verdicts import DecisionRule
from unswayed.errors import UnsupportedModelError, UnswayedError
from unswayed.models.values.model import ValueModel
from unswayed.util.arrays import BoolArray
from unswayed.util.text import quote

# Scores this close to each other, or to the threshold, may fall on either side by rounding.
_TOLERANCE = 1e-5
_ASSUMES_NORMAL_FORM = (
    "These results hold only if your code maps each name to its normal form, as the file that was "
    "exported with the model describes."
)
# How a converter may have spelt a missing value among strings.
_MISSING_SPELLINGS = "", "nan", "None"
_UNCHECKED_OUTPUTS = (
    "The statuses rest on the graph's `score` alone. Its `floor` was not recomputed, so `floor` "
    "and `certified` were only checked for contradictions with `score` and with the witnesses."
)
_REVERSED_TREES = (
    "ONNX Runtime reverses the trees of a graph that has weights and a base value for each class, "
    "as CatBoost exports a model with a bias. These results hold for the graph as it runs, whose "
    "verdicts are not CatBoost's. To audit CatBoost's, save the model as a .cbm file."
)


def describe_onnx(model: OnnxModel, context: AdapterContext) -> ModelDescription:
    """Describe the model, and check the extra outputs of a graph from `unswayed export`."""
    tracer = model.tracer(context.n_features)
    feeder, input_notes = _make_feeder(model, tracer, context)
    output = partial(model.output, feeder)
    converted = _convert(model, tracer, feeder, context.sign)
    is_sigmoid = isinstance(converted, ConvertedGraph) and converted.is_sigmoid
    are_probabilities = None  # the rule then goes by the values
    if is_sigmoid:
        are_probabilities = True
    elif model.encoder:
        are_probabilities = False
    rule = DecisionRule.from_probes(
        partial(output, model.score_output),
        context.probes,
        context.sign,
        context.threshold,
        are_probabilities,
    )
    description = _describe_score(converted, rule)
    samples = vstack([context.probes, context.X], format="csr")
    if isinstance(converted, ConvertedGraph) and converted.has_steps:
        description = _without_ties_at_steps(description, converted, samples)
    if model.label_output:
        description = _with_label(description, model, tracer.graph, feeder, rule, context)
    if feeder.domains and description.predict:
        predict = partial(_flagged_or_refused, description.predict, feeder)
        description = replace(description, predict=predict)
    if "certified" in model.exported_outputs:
        certified = partial(model.certified, feeder)
        description = replace(description, threat=model.own_threat, certified=certified)

    if not (model.encoder and model.own_threat):
        uses_label = model.label_output and context.threshold is None
        deciding_output = model.label_output if uses_label else model.score_output
        note = f"A sample counts as malicious where the output {quote(deciding_output)} says so."
        return replace(
            description,
            notes=(note, *_reversal_notes(model, tracer.graph), *input_notes, *rule.notes),
            numeric_columns=partial(_numeric_columns, model, context.n_features),
        )

    # Certificates are for the exported score, so they cannot be recomputed from its negation.
    submodels = None
    if isinstance(converted, ConvertedGraph) and context.sign > 0:
        submodels = converted.ir if isinstance(converted.ir, list) else None
    outputs = {name: output(name, samples)[:, 0] for name in model.exported_outputs}
    fault = find_wrong_output(outputs, submodels, model.encoder.features, model.own_threat, samples)
    notes = (_ASSUMES_NORMAL_FORM, *rule.notes)
    if submodels is None and {"floor", "certified"} & outputs.keys():
        notes += (_UNCHECKED_OUTPUTS,)
    reason = f"{fault}. Export the model again" if fault else None
    return replace(description, notes=notes, unverifiable_reason=reason)


def _make_feeder(
    model: OnnxModel, tracer: ColumnTracer, context: AdapterContext
) -> tuple[Feeder, tuple[str, ...]]:
    """Return the way to give samples to the graph, and notes. Refuse samples that do not fit it."""
    strings = {
        column
        for graph_input in model.inputs
        if graph_input.dtype == object
        for column in graph_input.columns(context.n_features)
    }
    gaps = sorted(strings.intersection(context.X.indices[np.isnan(context.X.data)].tolist()))
    categories = column_kinds(tracer).categories if gaps else {}
    spellings = {}
    notes = []
    for column in gaps:
        if listed := [word for word in _MISSING_SPELLINGS if word in categories.get(column, ())]:
            spellings[column] = listed[0]
            notes.append(
                f"A missing value in {quote(context.features[column])} was given to the graph as "
                f"the string {listed[0]!r}. If your code gives it another, put that in the data."
            )
    feeder = Feeder(model.inputs, context.domains, spellings, passes_codes=bool(model.encoder))
    feeder.check(context.X, context.features)
    return feeder, tuple(notes)


def _reversal_notes(model: OnnxModel, graph: Graph) -> tuple[str, ...]:
    classifier = graph.producer(model.label_output or "", "TreeEnsembleClassifier")
    return (_REVERSED_TREES,) if classifier and is_reversed_by_runtime(classifier) else ()


def _numeric_columns(model: OnnxModel, n_features: int) -> list[int]:
    return list(numeric_columns(model.tracer(n_features)))


def _flagged_or_refused(
    predict: Callable[[csr_matrix], BoolArray], feeder: Feeder, X: csr_matrix
) -> BoolArray:
    """Mark the samples that are not benign. One with a fraction for an integer has no verdict."""
    return predict(X) | ~feeder.can_take(X)


def _convert(
    model: OnnxModel, tracer: ColumnTracer, feeder: Feeder, sign: int
) -> ConvertedGraph | UnsupportedModelError:
    """Return the converted graph, or the error that says why it cannot be converted."""
    if model.is_half_precision:
        return UnsupportedModelError(HALF_PRECISION_REASON)
    try:
        return convert_graph(tracer, feeder, model.score_output, sign)
    except UnsupportedModelError as error:
        return error


def _describe_score(
    converted: ConvertedGraph | UnsupportedModelError, rule: DecisionRule
) -> ModelDescription:
    """Describe the model by its score output alone."""
    description = ModelDescription(score=rule.score, threshold=rule.threshold, predict=rule.predict)
    if isinstance(converted, UnsupportedModelError):
        return replace(description, to_ir=unsupported(str(converted)))

    description = replace(description, to_ir=lambda: converted.ir)
    if converted.is_sigmoid:
        return replace(description, raw_score=rule.logit, saturation=FLOAT32_SATURATION)
    if rule.are_probabilities and rule.has_two_columns:
        # The two columns of a forest are 1 - p and p. The IR is their difference, 2p - 1.
        return replace(description, score=lambda X: 2 * rule.score(X), threshold=2 * rule.threshold)
    return description


def _without_ties_at_steps(
    description: ModelDescription, converted: ConvertedGraph, samples: csr_matrix
) -> ModelDescription:
    """Make the model a black box if rounding decides a step for one of the samples.

    The fidelity check would take that for an error, and allow no proof by enumeration either.
    """
    assert isinstance(converted.ir, ValueModel)
    scores = (description.raw_score or description.score)(samples)
    if np.ptp(converted.ir.score(samples) - scores) <= _TOLERANCE:
        return description
    reason = "rounding decides on which side of a step of its calibration curve a sample falls"
    return replace(description, to_ir=unsupported(reason))


def _with_label(
    description: ModelDescription,
    model: OnnxModel,
    graph: Graph,
    feeder: Feeder,
    rule: DecisionRule,
    context: AdapterContext,
) -> ModelDescription:
    """Let the graph's label decide the verdicts, unless the user has set a threshold on its score.

    Raises UnswayedError if the label and the score disagree in a way that the user must settle.
    """
    malicious = context.classes.labels[1]

    def predict(X: csr_matrix) -> BoolArray:
        is_malicious: BoolArray = model.output(feeder, model.label_output, X)[:, 0] == malicious
        return is_malicious

    label = quote(model.label_output)
    score = quote(model.score_output)
    not_converted = unsupported(f"its {label} does not plainly follow from its {score}")
    is_flagged = predict(context.probes)
    scores = rule.score(context.probes)
    highest_benign = scores[~is_flagged].max(initial=-np.inf)
    rises_with_label = bool(np.all(scores[is_flagged] >= highest_benign - _TOLERANCE))
    if rule.user_threshold is not None:
        if not (rises_with_label or model.encoder):
            raise UnswayedError(
                f"The model's {score} does not rise with its malicious class, so no threshold can "
                f"be applied to it. Leave out --threshold, and its {label} decides."
            )
        return description

    is_clear = np.abs(scores - rule.threshold) > _TOLERANCE
    if not np.any((is_flagged != rule.predict(context.probes)) & is_clear):
        boundary = 0.5 if rule.are_probabilities else 0.0
        if label_follows_score(graph, model.label_output or "", model.score_output, boundary):
            return replace(description, predict=predict)
        return replace(description, predict=predict, to_ir=not_converted)
    if rises_with_label and not model.encoder:
        raise UnswayedError(
            f"The model's {label} does not say whether its {score} is above {rule.threshold:g}. "
            "Give the --threshold that you apply to that score."
        )
    # The score cannot even guide an attack. That of scikit-learn's SVC, for one, is reversed.
    return ModelDescription(
        score=lambda X: np.where(predict(X), 1.0, -1.0),
        threshold=0.0,
        predict=predict,
        to_ir=not_converted,
    )
