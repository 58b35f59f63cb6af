"""Turning symbolic scores into the members of a `ValueModel`."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from scipy.sparse import csr_matrix

from unswayed.adapters.libraries.onnx.inputs import Feeder
from unswayed.adapters.libraries.onnx.kinds import tree_categories
from unswayed.adapters.libraries.onnx.preprocessing import Column, ColumnTracer
from unswayed.adapters.libraries.onnx.runtime import Runner, in_batches
from unswayed.adapters.libraries.onnx.scores import (
    Curve,
    Linear,
    Score,
    Squares,
    Term,
    Trees,
    Units,
)
from unswayed.errors import UnsupportedModelError
from unswayed.models.relu_network import ReLUNetwork
from unswayed.models.values.additive import AdditiveModel
from unswayed.models.values.model import Link, Member
from unswayed.models.values.preprocessor import Preprocessor
from unswayed.models.values.trees import NumericTrees
from unswayed.util.arrays import FloatArray, IndexArray, binary_csr

# Terms cancel if their sum is less than this share of their sizes.
_CANCELLATION = 1e-4
# On 0/1 features, terms up to this size lose less to float32 than the fidelity check allows.
_MAX_CANCELLED_SIZE = 100


@dataclass(frozen=True, eq=False)
class MemberBuilder:
    """Builds members whose preprocessors run the first part of the graph in ONNX Runtime."""

    tracer: ColumnTracer
    feeder: Feeder

    def members(self, score: Score) -> list[Member]:
        """Return members whose sum is the score. Predictors of one kind share a member."""
        builders: dict[object, Callable[[Score], Member]] = {}
        groups: dict[object, dict[Term, float]] = defaultdict(dict)
        for term, coefficient in score.terms.items():
            key: object
            match term:
                case Trees():
                    key, builder = Trees, self._trees
                case Linear(units=Units(layers=())) | Squares():
                    key, builder = Linear, self._additive
                case Linear():
                    key, builder = term.units, self._network
                case Curve():
                    key, builder = term, self._curve
                case _:
                    raise UnsupportedModelError("its graph computes further with a maximum")
            builders[key] = builder
            groups[key][term] = coefficient
        if not groups:
            raise UnsupportedModelError("its score is a constant")
        constants = [score.constant] + [0.0] * (len(groups) - 1)
        return [
            builders[key](Score(terms, constant))
            for (key, terms), constant in zip(groups.items(), constants, strict=True)
        ]

    def member(self, score: Score) -> Member:
        """Return the one member that computes the score."""
        member, *others = self.members(score)
        if others:
            raise UnsupportedModelError("its graph applies a function to a sum of several models")
        return member

    def _curve(self, score: Score) -> Member:
        [(curve, coefficient)] = score.terms.items()
        assert isinstance(curve, Curve)
        # A link never decreases, so for a negative coefficient the predictor is negated.
        inner = self.member(curve.argument * float(np.sign(coefficient)))
        link = partial(_link, inner.link, curve.function, curve.slack, coefficient, score.constant)
        return replace(inner, link=link)

    def _trees(self, score: Score) -> Member:
        terms = [term for term in score.terms if isinstance(term, Trees)]
        places, n_outputs = self._lay_out([term.input for term in terms])
        ensembles = [
            term.trees.scaled(score.terms[term]).on_columns(places[term.input], n_outputs)
            for term in terms
        ]
        if score.constant:
            ensembles.append(_constant_tree(score.constant, n_outputs))
        trees = NumericTrees.sum_of(ensembles)
        return Member(self._preprocessor(list(places), is_for_trees=True), trees)

    def _network(self, score: Score) -> Member:
        units, weights = score.as_layer()
        network = ReLUNetwork([*units.layers, (weights[:, None], np.array([score.constant]))])
        return Member(self._preprocessor([units.input]), network)

    def _additive(self, score: Score) -> Member:
        terms = [term for term in score.terms if isinstance(term, Linear | Squares)]
        names = [term.input if isinstance(term, Squares) else term.units.input for term in terms]
        places, n_outputs = self._lay_out(names)
        # Each term has a row in these.
        weights, curvatures, centres = np.zeros((3, len(terms), n_outputs))
        for row, (term, name) in enumerate(zip(terms, names, strict=True)):
            if isinstance(term, Squares):
                curvatures[row, places[name]] = score.terms[term] * term.factors
                centres[row, places[name]] = term.centres
            else:
                weights[row, places[name]] = score.terms[term] * term.weights
        # Expanding around the centre of the narrowest parabola loses the least precision.
        centre = centres[np.abs(curvatures).argmax(axis=0), np.arange(n_outputs)]
        shifts = centre - centres
        bias = score.constant + float(np.sum(weights * centre + curvatures * shifts**2))
        coefficients = np.array([weights + 2 * curvatures * shifts, curvatures])
        outputs, (weight, curvature) = self._with_cancelled_terms(coefficients, list(places))
        model = AdditiveModel(weight, bias)
        if curvatures.any():
            model = AdditiveModel(weight, bias, curvature, centre[outputs])
        return Member(self._preprocessor(list(places), outputs=outputs), model)

    def _with_cancelled_terms(
        self, coefficients: FloatArray, names: Sequence[str]
    ) -> tuple[IndexArray, FloatArray]:
        """Add up coefficients of the shape (2, n_terms, n_outputs), and say whose the sums are.

        The graph adds up each class's terms before it subtracts. A huge term that both classes
        share then rounds away the rest, although it cancels here. So such an output gets two more
        terms, of opposite signs, whose sizes the verifiers' allowance for rounding grows with.
        """
        totals, sizes = coefficients.sum(axis=1), np.abs(coefficients).sum(axis=1)
        cancelled = np.where(np.abs(totals) < _CANCELLATION * sizes, sizes / 2, 0)
        if not self.feeder.domains and cancelled.max() > _MAX_CANCELLED_SIZE:
            raise UnsupportedModelError("its classes share a term that rounds away the others")
        columns = self._columns(names)
        domains = self.feeder.domains
        numeric = {column for column in domains if domains[column].kind == "numeric"}
        repeated = [
            output
            for output in np.flatnonzero(cancelled.any(axis=0)).tolist()
            if columns[output].sources & numeric or cancelled[:, output].max() > _MAX_CANCELLED_SIZE
        ]
        outputs = np.array([*range(len(columns)), *repeated, *repeated])
        return outputs, np.hstack([totals, cancelled[:, repeated], -cancelled[:, repeated]])

    @cached_property
    def _matched_by_trees(self) -> Collection[int]:
        """The features in which the trees cannot tell unlisted categories apart."""
        if self.feeder.passes_codes:  # All of those have one code.
            return {j for j, domain in self.feeder.domains.items() if domain.categories}
        return tree_categories(self.tracer) if self.feeder.domains else ()

    def _lay_out(self, names: Sequence[str]) -> tuple[Mapping[str, IndexArray], int]:
        """Place the entries of some values side by side. Return their places and their number."""
        places = {}
        n_outputs = 0
        for name in dict.fromkeys(names):
            places[name] = n_outputs + np.arange(self.tracer.trace(name).entries.size)
            n_outputs += len(places[name])
        return places, n_outputs

    def _columns(self, names: Sequence[str]) -> list[Column]:
        return [column for name in names for column in self.tracer.trace(name).entries.flat]

    def _preprocessor(
        self, names: list[str], outputs: IndexArray | None = None, is_for_trees: bool = False
    ) -> Preprocessor:
        """Describe the entries of some values, or those of them that `outputs` lists."""
        columns = self._columns(names)
        if outputs is not None:
            columns = [columns[output] for output in outputs.tolist()]
        if all(len(column.sources) > 1 and not column.is_plain for column in columns):
            raise UnsupportedModelError("its graph mixes its features before it weighs them")
        sources = binary_csr(
            np.array([source for column in columns for source in sorted(column.sources)]),
            np.cumsum([0, *(len(column.sources) for column in columns)]).tolist(),
            self.tracer.n_features,
        )
        matched = self._matched_by_trees if is_for_trees else ()
        is_lookup = [c.is_lookup or (c.keeps_unlisted and c.source in matched) for c in columns]
        is_monotone = np.array([column.is_monotone for column in columns])
        graph = self.tracer.graph
        return Preprocessor(
            partial(_preprocess, graph.part(names), names, graph.batch_size, self.feeder, outputs),
            sources.astype(bool),
            is_monotone,
            np.array(is_lookup),
        )


def _preprocess(
    part: Runner,
    names: Sequence[str],
    batch_size: int | None,
    feeder: Feeder,
    outputs: IndexArray | None,
    X: csr_matrix,
) -> FloatArray:
    """Return the named values for encoded samples, side by side."""
    batches = [
        np.hstack([value.reshape(batch_size or X.shape[0], -1) for value in part.run(names, feed)])
        for feed in in_batches(feeder.feed(X.toarray()), batch_size)
    ]
    values = np.vstack(batches)[: X.shape[0]]
    return values if outputs is None else values[:, outputs]


def _link(
    inner: Link | None,
    function: Link,
    slack: float,
    coefficient: float,
    constant: float,
    scores: FloatArray,
) -> FloatArray:
    """Apply a curve. Within `slack` of a step, the result is that of its lower side."""
    arguments = (scores if inner is None else inner(scores)) - slack
    with np.errstate(over="ignore"):
        return coefficient * function(np.sign(coefficient) * arguments) + constant


def _constant_tree(value: float, n_features: int) -> NumericTrees:
    return NumericTrees.from_nodes(
        n_features=n_features,
        roots=[0],
        is_leaf=[True],
        feature=[0],
        left=[0],
        right=[0],
        boundary=[0],
        missing_goes_left=[True],
        value=[value],
    )
