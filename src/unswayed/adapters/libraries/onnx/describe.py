"""Describing an ONNX model, whose verdict is its label output or else its score's threshold."""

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
from unswayed.adapters.libraries.onnx.exports import find_wrong_output
from unswayed.adapters.libraries.onnx.graph import ConvertedGraph, convert_graph
from unswayed.adapters.libraries.onnx.labels import label_follows_score
from unswayed.adapters.libraries.onnx.model import OnnxModel
from unswayed.adapters.libraries.onnx.numeric import numeric_columns
from unswayed.adapters.verdicts import DecisionRule
from unswayed.errors import UnsupportedModelError, UnswayedError
from unswayed.models.detector_model import Submodel
from unswayed.util.arrays import BoolArray
from unswayed.util.text import quote

# Scores this close to each other, or to the threshold, may fall on either side by rounding.
_TOLERANCE = 1e-5
_ASSUMES_NORMAL_FORM = (
    "These results hold only if your code maps each name to its normal form, as the file that was "
    "exported with the model describes."
)
_UNCHECKED_OUTPUTS = "Its `floor` and `certified` could only be checked against the witnesses."


def describe_onnx(model: OnnxModel, context: AdapterContext) -> ModelDescription:
    """Describe the model, and check the extra outputs of a graph from `unswayed export`."""
    converted = _convert(model, context)
    is_sigmoid = isinstance(converted, ConvertedGraph) and converted.is_sigmoid
    are_probabilities = None  # the rule then goes by the values
    if is_sigmoid:
        are_probabilities = True
    elif model.encoder:
        are_probabilities = False
    rule = DecisionRule.from_probes(
        partial(model.output, model.score_output),
        context.probes,
        context.sign,
        context.threshold,
        are_probabilities,
    )
    description = _describe_score(converted, rule)
    if model.label_output:
        description = _with_label(description, model, rule, context)
    if "certified" in model.exported_outputs:
        description = replace(description, threat=model.own_threat, certified=model.certified)

    if not (model.encoder and model.own_threat):
        uses_label = model.label_output and context.threshold is None
        deciding_output = model.label_output if uses_label else model.score_output
        note = f"A sample counts as malicious where the output {quote(deciding_output)} says so."
        return replace(
            description,
            notes=(note, *rule.notes),
            numeric_columns=partial(numeric_columns, model.graph, context.n_features),
        )

    # Certificates are for the exported score, so they cannot be recomputed from its negation.
    submodels = None
    if isinstance(converted, ConvertedGraph) and context.sign > 0:
        submodels = converted.submodels
    samples = vstack([context.probes, context.X], format="csr")
    outputs = {name: model.output(name, samples)[:, 0] for name in model.exported_outputs}
    fault = find_wrong_output(outputs, submodels, model.encoder.features, model.own_threat, samples)
    notes = (_ASSUMES_NORMAL_FORM, *rule.notes)
    if submodels is None and {"floor", "certified"} & outputs.keys():
        notes += (_UNCHECKED_OUTPUTS,)
    reason = f"{fault}. Export the model again" if fault else None
    return replace(description, notes=notes, unverifiable_reason=reason)


def _convert(model: OnnxModel, context: AdapterContext) -> ConvertedGraph | UnsupportedModelError:
    """Return the converted graph, or the error that says why it cannot be converted."""
    if model.is_half_precision:
        return UnsupportedModelError(HALF_PRECISION_REASON)
    try:
        return convert_graph(model.graph, model.score_output, context.n_features, context.sign)
    except UnsupportedModelError as error:
        return error


def _describe_score(
    converted: ConvertedGraph | UnsupportedModelError, rule: DecisionRule
) -> ModelDescription:
    """Describe the model by its score output alone."""
    description = ModelDescription(score=rule.score, threshold=rule.threshold, predict=rule.predict)
    if isinstance(converted, UnsupportedModelError):
        return replace(description, to_ir=unsupported(str(converted)))

    def to_ir() -> list[Submodel]:
        return converted.submodels

    description = replace(description, to_ir=to_ir)
    if converted.is_sigmoid:
        return replace(description, raw_score=rule.logit, saturation=FLOAT32_SATURATION)
    if rule.are_probabilities and rule.has_two_columns:
        # The two columns of a forest are 1 - p and p. The IR is their difference, 2p - 1.
        return replace(description, score=lambda X: 2 * rule.score(X), threshold=2 * rule.threshold)
    return description


def _with_label(
    description: ModelDescription, model: OnnxModel, rule: DecisionRule, context: AdapterContext
) -> ModelDescription:
    """Let the graph's label decide the verdicts, unless the user has set a threshold on its score.

    Raises UnswayedError if the label and the score disagree in a way that the user must settle.
    """
    malicious = context.classes.labels[1]

    def predict(X: csr_matrix) -> BoolArray:
        is_malicious: BoolArray = model.output(model.label_output, X)[:, 0] == malicious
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
        if label_follows_score(model.graph, model.label_output or "", model.score_output, boundary):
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
