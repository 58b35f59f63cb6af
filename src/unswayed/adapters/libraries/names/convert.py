"""Converting a pipeline that starts with a DictVectorizer or a FeatureHasher to the IR."""

from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np
from scipy.sparse import csr_matrix
from sklearn.feature_extraction import DictVectorizer
from sklearn.pipeline import make_pipeline

from unswayed.adapters.context import AdapterContext
from unswayed.adapters.libraries.names.hashing import additive_in_buckets
from unswayed.adapters.libraries.names.pipeline import NamedPipeline
from unswayed.adapters.libraries.names.samples import DictConverter
from unswayed.adapters.libraries.sklearn.members import Response, convert_members
from unswayed.adapters.libraries.sklearn.stage import Stage
from unswayed.adapters.libraries.sklearn.trace import Trace
from unswayed.errors import UnsupportedModelError
from unswayed.models.relu_network import ReLUNetwork
from unswayed.models.text.linear import LinearTextModel
from unswayed.models.values.additive import AdditiveModel
from unswayed.models.values.model import Member, ValueModel
from unswayed.models.values.preprocessor import Preprocessor
from unswayed.util.arrays import FloatArray, index_map
from unswayed.util.murmur import bucket_of

_N_SAMPLES = 4
_MAX_BUCKETS = 1 << 16
_MAX_NETWORK_CELLS = 1 << 22


def convert_named(
    pipeline: NamedPipeline, converter: DictConverter, context: AdapterContext, response: Response
) -> ValueModel | ReLUNetwork:
    """Return an IR of the pipeline's score over its named columns, as `convert_estimator` does."""
    vectorizer, *rest = pipeline.steps
    if context.domains and np.dtype(vectorizer.dtype).kind != "f":
        raise UnsupportedModelError("its first step casts numbers to integers")
    if isinstance(vectorizer, DictVectorizer):
        trace = _vocabulary_trace(pipeline)
    else:
        linear = additive_in_buckets(pipeline.steps, context.sign)
        if linear and linear.frequency == "count":
            return _folded(linear, converter)
        if linear and not context.domains:
            return _presence_network(linear, pipeline.names)
        trace = _bucket_trace(vectorizer.n_features, converter)
    stage = Stage.first(converter.convert, context.X[:_N_SAMPLES]).then(vectorizer.transform, trace)
    return ValueModel(convert_members(make_pipeline(*rest), stage, response, context.sign))


def _vocabulary_trace(pipeline: NamedPipeline) -> Trace:
    vectorizer = pipeline.steps[0]
    outputs, columns = vectorizer.vocabulary_, index_map(pipeline.names)
    copies = [(outputs[name], column) for name, column in columns.items() if name in outputs]
    one_hot = [
        (outputs[f"{name}{vectorizer.separator}{category}"], columns[name])
        for name, categories in pipeline.categories.items()
        for category in categories
    ]
    is_lookup = np.isin(np.arange(len(outputs)), [output for output, _ in one_hot])
    return _trace([*copies, *one_hot], len(columns), ~is_lookup, is_lookup)


def _bucket_trace(n_buckets: int, converter: DictConverter) -> Trace:
    """Describe the buckets as sums of columns. Only a bucket with one column can be followed."""
    if n_buckets > _MAX_BUCKETS:
        raise UnsupportedModelError(f"it is not linear, and has over {_MAX_BUCKETS:,} buckets")
    links = []
    for column, name in enumerate(converter.names):
        links += [
            (bucket_of(entry, n_buckets)[0], column) for entry in _entries(converter, column, name)
        ]
    nowhere = np.zeros(n_buckets, bool)
    return _trace(links, len(converter.names), ~nowhere, nowhere)


def _entries(converter: DictConverter, column: int, name: str) -> list[str]:
    categories = converter.domains[column].categories if column in converter.domains else ()
    return [name, *(f"{name}={category}" for category in categories if isinstance(category, str))]


def _trace(
    links: Iterable[tuple[int, int]], n_inputs: int, is_monotone: Any, is_lookup: Any
) -> Trace:
    """Return the trace in which each pair of `links` is an output and an input that it reads."""
    outputs, inputs = np.array(sorted(set(links)), np.intp).reshape(-1, 2).T
    marks = np.ones(len(outputs), bool), (outputs, inputs)
    sources = csr_matrix(marks, (len(is_monotone), n_inputs))
    return Trace.of_preprocessor(Preprocessor(np.asarray, sources, is_monotone, is_lookup))


def _folded(linear: LinearTextModel, converter: DictConverter) -> ValueModel:
    """Give each name the weight of its bucket, and each category its own term."""

    def weight_of(entry: str) -> float:
        [(bucket, sign)] = linear.counter.locate([entry])
        return float(sign * linear.weights[bucket])

    weights = np.array([weight_of(name) for name in converter.names])
    terms = {}
    for column, domain in converter.domains.items():
        if domain.kind == "categorical":
            name = converter.names[column]
            terms[column] = np.array(
                [
                    weight_of(f"{name}={value}")
                    if isinstance(value, str)
                    else value * weights[column]
                    for value in (0, *domain.categories)
                ]
            )
            weights[column] = 1
    preprocessor = Preprocessor.columnwise(partial(_with_terms, terms), len(weights), list(terms))
    return ValueModel([Member(preprocessor, AdditiveModel(weights, linear.bias))])


def _with_terms(terms: dict[int, FloatArray], X: csr_matrix) -> Any:
    """Replace the code in each categorical column with that category's term in the score."""
    X = csr_matrix(X, dtype=np.float64, copy=True)
    for column, table in terms.items():
        is_code = (X.indices == column) & ~np.isnan(X.data)
        X.data[is_code] = table[X.data[is_code].astype(np.intp)]
    return X


def _presence_network(linear: LinearTextModel, names: list[str]) -> ReLUNetwork:
    """Express "the count c is above 0" as relu(c) - relu(c - 1), which is exact for integers."""
    buckets, signs = np.array(list(linear.counter.locate(names))).T
    used, places = np.unique(buckets, return_inverse=True)
    if 2 * len(used) * len(names) > _MAX_NETWORK_CELLS:
        raise UnsupportedModelError("it tests the presence of too many hashed names")
    counts = np.zeros((len(names), len(used)))
    counts[np.arange(len(names)), places] = signs
    weights = linear.weights[used]
    return ReLUNetwork(
        [
            (np.hstack([counts, counts]), np.repeat([0.0, -1.0], len(used))),
            (np.concatenate([weights, -weights])[:, None], np.array([linear.bias])),
        ]
    )
