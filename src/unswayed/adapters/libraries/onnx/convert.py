"""Converting the score output of an ONNX graph to the IR."""

from collections.abc import Sequence
from typing import NamedTuple

from scipy.sparse import csr_matrix
from scipy.special import expit

from unswayed.adapters.libraries.onnx.inputs import Feeder
from unswayed.adapters.libraries.onnx.members import MemberBuilder
from unswayed.adapters.libraries.onnx.operators import ScoreEvaluator
from unswayed.adapters.libraries.onnx.preprocessing import ColumnTracer
from unswayed.adapters.libraries.onnx.scores import Curve, Linear, Maximum, Score, Trees
from unswayed.adapters.libraries.onnx.tensors import UNUSUAL_USE
from unswayed.errors import UnsupportedModelError, UnswayedError
from unswayed.models.detector_model import Submodel
from unswayed.models.or_features import OrFeatures
from unswayed.models.values.boolean import to_boolean
from unswayed.models.values.model import Member, ValueModel
from unswayed.models.values.preprocessor import Preprocessor


class ConvertedGraph(NamedTuple):
    """The IR of a graph's score output. Of two columns, that is the second minus the first."""

    ir: ValueModel | list[Submodel]
    is_sigmoid: bool
    """Whether the graph goes on to turn that score into a probability."""
    has_steps: bool
    """Whether a link function has steps, near which the IR may score lower than the graph."""


def convert_graph(tracer: ColumnTracer, feeder: Feeder, output: str, sign: int) -> ConvertedGraph:
    """Convert `sign` times the named output. Raises UnsupportedModelError if that is impossible."""
    try:
        score, is_sigmoid = _single_score(ScoreEvaluator(tracer).evaluate(output))
        score *= sign
        builder = MemberBuilder(tracer, feeder)
        maximum = score.only_term()
        scores = maximum.scores if isinstance(maximum, Maximum) else [score]
        ir: ValueModel | list[Submodel]
        if not feeder.domains and (submodels := _as_submodels(builder, scores)):
            ir = submodels
        elif len(scores) > 1:
            ir = ValueModel(list(map(builder.member, scores)), "max")
        else:
            ir = ValueModel(builder.members(*scores))
    except UnswayedError as error:
        raise UnsupportedModelError(error) from error
    except (*UNUSUAL_USE, RecursionError) as error:
        raise UnsupportedModelError("its graph has an unusual shape") from error
    return ConvertedGraph(ir, is_sigmoid, any(map(_has_steps, scores)))


def _single_score(columns: list[Score]) -> tuple[Score, bool]:
    """Return the score of one or two columns, and whether they are probabilities of that logit."""
    logit = columns[-1].argument_of(expit)
    if len(columns) == 1:
        return logit or columns[0], logit is not None
    first, second = columns
    total = first + second
    if logit and not total.terms and total.constant == 1:
        return logit, True
    return second - first, False


def _has_steps(score: Score) -> bool:
    curves = (term for term in score.terms if isinstance(term, Curve))
    return any(curve.slack or _has_steps(curve.argument) for curve in curves)


def _as_submodels(builder: MemberBuilder, scores: Sequence[Score]) -> list[Submodel] | None:
    """Convert scores on 0/1 features to submodels, if they have the form of our own detectors.

    Each must be one predictor that reads all the features, in order, and then any OR-features.
    Only a submodel can express those, and only its certificate can be checked.
    """
    n_features = builder.tracer.n_features
    submodels = []
    for score in scores:
        term = next(iter(score.terms), None)
        if len(score.terms) != 1 or not isinstance(term, Trees | Linear):
            return None
        name = term.input if isinstance(term, Trees) else term.units.input
        columns = builder.tracer.trace(name).row
        groups = [sorted(column.sources) for column in columns]
        has_features_first = groups[:n_features] == [[column] for column in range(n_features)]
        if not (has_features_first and all(column.is_plain for column in columns)):
            return None
        predictor = builder.member(Score(score.terms)).predictor
        unchanged = Preprocessor.columnwise(csr_matrix.toarray, len(columns))
        model = to_boolean(ValueModel([Member(unchanged, predictor)]))
        assert model is not None
        or_features = OrFeatures(groups[n_features:], n_features) if groups[n_features:] else None
        submodels.append(Submodel(model, threshold=-score.constant, or_features=or_features))
    return submodels
