"""Pipelines that start with a ColumnTransformer, which gives one column to a text vectorizer."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.compose import ColumnTransformer

from unswayed.adapters.inputs import InputConverter
from unswayed.adapters.libraries.text.samples import find_vectorizers
from unswayed.adapters.libraries.text.steps import pipeline_steps
from unswayed.data.domains import table_domains
from unswayed.data.table import Table
from unswayed.errors import UnswayedError
from unswayed.models.encoder import FeatureEncoder
from unswayed.models.text.target import TextSample
from unswayed.threats import Threat
from unswayed.util.text import format_list


@dataclass(frozen=True, kw_only=True)
class TextColumn:
    """The one column of a DataFrame that a model reads as text."""

    name: str
    other_columns: list[str]
    """The other columns that the model reads."""
    branches: list[tuple[str, Any]]
    """The name and the fitted transformer of each branch that reads the text column."""

    @classmethod
    def of(cls, model: Any) -> "TextColumn | None":
        """Return the model's text column, or None unless it picks exactly one by name."""
        first = pipeline_steps(model)[0][0]
        if type(first) is not ColumnTransformer or not hasattr(first, "feature_names_in_"):
            return None
        used = [
            (
                name,
                step,
                first.feature_names_in_[first._transformer_to_input_indices[name]].tolist(),
            )
            for name, step, _ in first.transformers_
            if step != "drop"
        ]
        texts = {
            column for _, step, columns in used if find_vectorizers(step) for column in columns
        }
        if len(texts) != 1:
            return None
        [text] = texts
        return cls(
            name=text,
            other_columns=sorted({column for *_, columns in used for column in columns} - texts),
            branches=[(name, step) for name, step, columns in used if text in columns],
        )

    def frame_of(self, table: Table) -> Any:
        """Return the other columns of a table as a DataFrame, with their values as they were read.

        Raises UnswayedError if the table lacks one, or if an option has changed its values.
        """
        changed = table.provenance.converted if table.provenance else frozenset()
        if unusable := [n for n in self.other_columns if n not in table.names or n in changed]:
            raise UnswayedError(
                f"The model also reads {format_list(unusable)}, so the table must hold that as it "
                "is, without --binarize or --absent."
            )
        names = self.other_columns
        found = table_domains(table, Threat())
        domains = {name: found[name] for name in names if name in found}
        by_index = {names.index(name): domain for name, domain in domains.items()}
        converter = InputConverter("frame", names=names, dtype=np.float64, domains=by_index)
        return converter.convert(FeatureEncoder(Threat(), names, names, domains).encode(table))

    def with_texts(self, frame: Any, samples: Sequence[TextSample]) -> Any:
        """Return the samples' rows of a DataFrame, with their texts in this column."""
        rows = frame.iloc[[sample.row for sample in samples]].reset_index(drop=True)
        return rows.assign(**{self.name: [sample.text for sample in samples]})
