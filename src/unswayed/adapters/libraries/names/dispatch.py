"""Presenting a pipeline on names, and its samples, as a model and a table with named columns."""

import warnings
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any

from scipy.sparse import csr_matrix
from sklearn.feature_extraction import DictVectorizer, FeatureHasher

from unswayed.adapters.classes import Classes
from unswayed.adapters.context import ModelOptions
from unswayed.adapters.dispatch import errors_as_refusals
from unswayed.adapters.estimators.base import boosters_by_adapter
from unswayed.adapters.estimators.components import find_components
from unswayed.adapters.libraries.names.hashing import over_buckets
from unswayed.adapters.libraries.names.pipeline import NamedPipeline
from unswayed.adapters.libraries.names.samples import read_named_samples
from unswayed.adapters.libraries.names.vocabulary import over_vocabulary
from unswayed.adapters.libraries.text.steps import pipeline_steps
from unswayed.adapters.samples import check_scored_alike
from unswayed.data.table import Table, has_values
from unswayed.errors import UnswayedError
from unswayed.threats import Threat

_ON_NAMES = DictVectorizer, FeatureHasher
_ZEROS_MATTER = (
    "its booster takes a name with the value 0 for other than an absent one, and the audit leaves "
    "such names out. Give each sample as a dict without zeros, or fit with `sparse=False`"
)


def starts_with_names(model: Any) -> bool:
    """Return whether a model is a pipeline that starts with a DictVectorizer or a FeatureHasher."""
    if not any(type(part) in _ON_NAMES for part in find_components(model)):
        return False
    with errors_as_refusals():
        steps, _ = pipeline_steps(model)
    return type(steps[0]) in _ON_NAMES and len(steps) > 1


def with_named_columns(
    model: Any, X: Any, threat: Threat | None, options: ModelOptions
) -> tuple[NamedPipeline, Table]:
    """Return what `adapt` takes in place of such a model and its X.

    `threat` is None for one that has no rules, and so does not show which names it may add.
    """
    if options.names:
        raise UnswayedError(
            "The model reads the names in each sample. Leave out the feature names."
        )
    with errors_as_refusals():
        steps, _ = pipeline_steps(model)
        table = read_named_samples(X, steps[0])
        if isinstance(steps[0], DictVectorizer):
            pipeline = over_vocabulary(model, steps, table, threat or Threat())
            if not isinstance(X, Table) and any(map(_has_a_list, X)):
                check_scored_alike(model, X, partial(_as_dicts, table))
        else:
            pipeline = _hashed(model, table, threat, options)
            table = _with_columns(table, pipeline.names)
    boosters = boosters_by_adapter(find_components(model))
    tells_zeros = any(adapter.absent_is_missing_when_sparse for adapter, _ in boosters)
    if tells_zeros and getattr(steps[0], "sparse", False) and _may_hold_zeros(X):
        pipeline = replace(pipeline, unverifiable_reason=_ZEROS_MATTER)
    return pipeline, table


def _has_a_list(row: Any) -> bool:
    """Return whether a row has a list, whose repeated items the vectorizer does not add up."""
    return isinstance(row, dict) and any(isinstance(value, list | tuple) for value in row.values())


def _as_dicts(table: Table) -> list[dict[str, Any]]:
    return [dict.fromkeys(table.features(row), 1) | table.values(row) for row in range(len(table))]


def _hashed(
    model: Any, table: Table, threat: Threat | None, options: ModelOptions
) -> NamedPipeline:
    if threat is None:
        raise UnswayedError(
            "A model that hashes names needs a threat that is given by rules, such as add:5."
        )
    takes_strings = pipeline_steps(model)[0][0].input_type == "string"
    if takes_strings and (has_values(table) or threat.change or threat.ball or options.numeric):
        # A list that repeats a name is hashed just as a dict with that count is.
        model = deepcopy(model)
        pipeline_steps(model)[0][0].input_type = "dict"
    with warnings.catch_warnings(action="ignore"):  # `adapt` gives the same warnings.
        sign = Classes.from_model(model, options.positive).sign
    return over_buckets(model, pipeline_steps(model)[0], table, threat, sign, options.numeric)


def _with_columns(table: Table, names: list[str]) -> Table:
    """Return the table with columns of zeros for the names that follow its own."""
    X = csr_matrix((table.X.data, table.X.indices, table.X.indptr), (len(table), len(names)))
    provenance = table.provenance and replace(table.provenance, headers=())
    return replace(table, X=X, names=names, provenance=provenance)


def _may_hold_zeros(X: Any) -> bool:
    if isinstance(X, Table) or hasattr(X, "columns"):
        return True
    values = (value for row in X if isinstance(row, Mapping) for value in row.values())
    return any(isinstance(value, Real) and value == 0 for value in values)
