"""The adapter for scikit-learn pipelines that start with a DictVectorizer or a FeatureHasher.

Such a model is presented to the audit of tables as a `NamedPipeline`, which has named columns.
`dispatch` does that, with the columns that `vocabulary` or `hashing` chooses. `samples` goes
between the user's dicts and a table, and `convert` makes the IR.
"""

from dataclasses import replace
from functools import partial
from typing import Any

from unswayed.adapters.base import ModelAdapter, register_adapter
from unswayed.adapters.column_kinds import ColumnKinds
from unswayed.adapters.context import AdapterContext
from unswayed.adapters.description import ModelDescription
from unswayed.adapters.estimators.describe import describe_estimator
from unswayed.adapters.inputs import InputConverter
from unswayed.adapters.libraries.names.pipeline import NamedPipeline
from unswayed.util.arrays import index_map


@register_adapter
class NamesAdapter(ModelAdapter):
    """Gives the user's pipeline a dict or a list of names for each row of named columns."""

    name = "names"
    applies_options = True
    has_own_precision = True

    def matches(self, model: Any) -> bool:
        return type(model) is NamedPipeline

    def feature_names(self, model: Any) -> list[str] | None:
        return list(model.names)

    def n_features(self, model: Any) -> int | None:
        return len(model.names)

    def title(self, model: Any) -> str:
        return " + ".join(type(step).__name__ for step in model.steps)

    def column_kinds(self, model: Any, n_features: int, form: InputConverter | None) -> ColumnKinds:
        columns = index_map(model.names)
        categories = {columns[name]: listed for name, listed in model.categories.items()}
        return ColumnKinds(numeric=_numeric_columns(model), categories=categories)

    def wrap(self, model: Any, context: AdapterContext) -> ModelDescription:
        from unswayed.adapters.estimators.wrappers import unwrap
        from unswayed.adapters.libraries.names.convert import convert_named
        from unswayed.adapters.libraries.names.samples import DictConverter, as_pairs
        from unswayed.adapters.libraries.sklearn import scoring
        from unswayed.adapters.libraries.sklearn.members import Response
        from unswayed.adapters.libraries.text.steps import pipeline_steps

        inner, wrappers = unwrap(model.model)
        _, threshold = pipeline_steps(model.model)  # The last step may be a threshold wrapper.
        context = replace(context, wrappers=replace(wrappers, threshold=threshold))
        forms: dict[str, Any] = {"dict": dict, "pair": as_pairs, "string": list}
        container = forms[getattr(model.steps[0], "input_type", "dict")]
        converter = DictConverter(
            "names", model.names, container=container, domains=context.domains
        )
        output, raw_output = scoring.output_methods(inner)
        if threshold and not threshold.is_probability and context.threshold is None:
            raw_output = getattr(inner, "decision_function", None)
        gives_probabilities = hasattr(inner, "predict_proba")
        response = Response.PROBABILITY if gives_probabilities and not raw_output else Response.RAW
        return describe_estimator(
            inner,
            context,
            converter=converter,
            output=output,
            gives_probabilities=gives_probabilities,
            raw_output=raw_output,
            to_ir=partial(convert_named, model, converter, context, response),
            numeric_columns=partial(_numeric_columns, model),
            steepness=scoring.sigmoid_steepness(inner),
            unverifiable_reason=model.unverifiable_reason,
            notes=model.notes,
        )


def _numeric_columns(model: NamedPipeline) -> set[int]:
    """Return the names of a vocabulary under which the later steps have clearly seen numbers."""
    from sklearn.pipeline import make_pipeline

    from unswayed.adapters.libraries.sklearn.kinds import column_kinds

    vectorizer, *rest = model.steps
    vocabulary = getattr(vectorizer, "vocabulary_", None)
    if vocabulary is None:  # A count in a bucket may come from a collision of 0/1 names.
        return set()
    numeric = column_kinds(make_pipeline(*rest), len(vocabulary), None).numeric
    return {column for column, name in enumerate(model.names) if vocabulary.get(name) in numeric}
