"""Branch and bound over sequences of words, for a linear model on a vocabulary of n-grams.

A text's score is above a level exactly if `total + (bias - level) * norm` is above 0. The norm is
replaced by lines in the mass that err on the attacker's side. Along each line every n-gram has a
cost of its own, and the Viterbi algorithm bounds the cost of the words that are still to come. The
search scores each sequence that it visits exactly, so it is exact whenever it finishes.
"""

from collections import Counter
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from unswayed.models.text.linear import LinearTextModel
from unswayed.perturbations.words import WordRule, Words
from unswayed.problems.base import Deadline, Stage
from unswayed.problems.text import TextProblem, word_candidates
from unswayed.util.arrays import FloatArray, IndexArray, index_map
from unswayed.verifiers.base import VERIFIERS, LowerBounds, Verifier

_MAX_WORDS = 64
_MAX_NODES = 50_000
_N_TANGENTS = 5
# Stands for every token that is in no n-gram of the vocabulary. No real token holds a space.
_OTHER_TOKEN = " "


class _WordGraph:
    """The tokens of a vocabulary, with an edge for each pair in which some n-gram ends.

    Only the n-grams whose last token may be appended are kept.
    """

    def __init__(self, model: LinearTextModel, rule: WordRule) -> None:
        counter = model.counter
        assert counter.vocabulary is not None
        ngrams = [(ngram.split(" "), column) for ngram, column in counter.vocabulary.items()]
        ngrams = [(tokens, column) for tokens, column in ngrams if len(tokens) in counter.orders]
        known = {token for tokens, _ in ngrams for token in tokens}
        self.tokens = [_OTHER_TOKEN, *sorted(known.union(rule.listed_tokens) - counter.stop_words)]
        self.index = index_map(self.tokens)
        self.is_allowed = np.array([bool(rule.patterns), *map(rule.allows_token, self.tokens[1:])])
        self.words = [_unknown_word(rule, known), *map(rule.spelling, self.tokens[1:])]

        entries = [
            (
                len(tokens),
                self.index[tokens[-2:][0]],
                self.index[tokens[-1]],
                column,
                min(2, len(set(tokens))),
            )
            for tokens, column in ngrams
            if counter.stop_words.isdisjoint(tokens) and self.is_allowed[self.index[tokens[-1]]]
        ]
        # An n-gram can be created by two words in a row only if all its tokens are the same.
        orders, sources, targets, self.columns, self.periods = (
            np.array(entries, np.intp).reshape(-1, 5).T
        )
        pairs = sources * len(self.tokens) + targets
        edges = np.unique(pairs[orders > 1])
        self.sources, self.targets = np.divmod(edges, len(self.tokens))
        self.first_edges = np.searchsorted(self.sources, np.arange(len(self.tokens) + 1))
        self._ngrams_by_order = [np.flatnonzero(orders == order) for order in counter.orders]
        self._slots = np.where(orders > 1, np.searchsorted(edges, pairs), targets)
        self._orders = counter.orders

    def costs(self, ngram_costs: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the least cost of appending each token, and the least extra cost on each edge."""
        token_costs = np.where(self.is_allowed, 0, np.inf)
        edge_costs = np.zeros(len(self.targets))
        for order, chosen in zip(self._orders, self._ngrams_by_order, strict=True):
            slots = self._slots[chosen]
            if order == 1:
                token_costs[slots] += ngram_costs[chosen]
            elif order == 2:
                edge_costs[slots] += ngram_costs[chosen]
            else:  # An edge does not show the earlier tokens, so assume the best ones.
                cheapest = np.zeros(len(edge_costs))
                np.minimum.at(cheapest, slots, ngram_costs[chosen])
                edge_costs += cheapest
        return token_costs, edge_costs


class _Line(NamedTuple):
    """The function `total + slope * mass + offset`. Where it is above 0, a text is safe."""

    slope: float
    offset: float
    token_costs: list[FloatArray]
    """For each position, the least cost of appending each token there."""
    edge_costs: list[FloatArray]
    """For each position, the least extra cost of reaching a token along each edge."""
    later_costs: list[FloatArray]
    """For each position, the least cost of all that may follow each token there."""


class _Search:
    """The search for one text."""

    def __init__(
        self, model: LinearTextModel, graph: _WordGraph, text: str, budget: int, level: float
    ) -> None:
        self._model = model
        self._graph = graph
        self._budget = budget
        self._level = level
        self._context = model.counter.tokens(text)[-model.counter.orders[-1] :]
        self._counts = model.counter.count(text)
        self._lines = self._make_lines()
        self.is_safe = True
        """Whether the search has shown that every sequence scores above the level."""

    def run(self, deadline: Deadline) -> Words | None:
        """Search depth first, and return the first words that bring the score to the level."""
        pending: list[tuple[int, ...]] = [()]
        for _ in range(_MAX_NODES):
            if not pending:
                return None
            if deadline.timed_out():
                break
            path = pending.pop()
            tokens = [*self._context, *(self._graph.tokens[token] for token in path)]
            total, mass = self._model.sums(self._counts_with(tokens))
            if self._model.score_of_sums(total, mass) <= self._level:
                self.is_safe = False
                return tuple(self._graph.words[token] for token in path)
            if len(path) < self._budget:
                last = self._graph.index.get(tokens[-1], 0) if tokens else 0
                pending += [(*path, token) for token in self._next(total, mass, last, path)]
        self.is_safe = False
        return None

    def _counts_with(self, tokens: list[str]) -> Counter[int]:
        counter = self._model.counter
        counts = self._counts.copy()
        for end in range(len(self._context) + 1, len(tokens) + 1):
            counts.update(
                column for column, _ in counter.locate(counter.ngrams_ending_at(tokens, end))
            )
        return counts

    def _next(self, total: float, mass: float, last: int, path: tuple[int, ...]) -> list[int]:
        """Return the tokens after which no line shows the text to be safe, the best one last."""
        graph = self._graph
        edges = slice(*graph.first_edges[last : last + 2])
        targets = graph.targets[edges]
        position = len(path)
        # A token that is not in the path repeats no n-gram, so it costs what it would have first.
        is_repeated = np.zeros(len(graph.tokens), bool)
        is_repeated[list(path)] = True
        bounds = np.full(len(graph.tokens), -np.inf)
        for line in self._lines:
            costs = np.where(is_repeated, line.token_costs[position], line.token_costs[0])
            costs[targets] += np.where(
                is_repeated[targets], line.edge_costs[position][edges], line.edge_costs[0][edges]
            )
            costs += line.later_costs[position] + (total + line.slope * mass + line.offset)
            np.maximum(bounds, costs, out=bounds)
        unsafe = np.flatnonzero(bounds <= 0)
        tokens: list[int] = unsafe[np.argsort(-bounds[unsafe], kind="stable")].tolist()
        return tokens

    def _make_lines(self) -> list[_Line]:
        model = self._model
        columns = self._graph.columns
        dense_counts = model.counter.dense(self._counts)
        repeats = np.arange(self._budget + 1)[:, None]
        totals, masses = model.terms(columns, dense_counts[columns] + repeats)
        # Row r holds what an n-gram adds when it is created for the (r + 1)th time.
        total_steps, mass_steps = np.diff(totals, axis=0), np.diff(masses, axis=0)
        _, least_mass = model.sums(self._counts)
        largest_steps = np.maximum.accumulate(mass_steps.max(axis=1, initial=0))
        most_mass = least_mass + len(model.counter.orders) * largest_steps.sum()
        return [
            self._line(slope, offset, total_steps + slope * mass_steps)
            for slope, offset in self._lines_under_norm(least_mass, float(most_mass))
        ]

    def _lines_under_norm(self, least_mass: float, most_mass: float) -> list[tuple[float, float]]:
        """Return the slopes and offsets of lines that stay under `(bias - level) * norm`."""
        factor = self._model.bias - self._level
        if self._model.norm is None:
            return [(0, factor)]
        if self._model.norm == 1 or not most_mass:
            return [(factor, 0)]
        shortest, longest = np.sqrt([least_mass, most_mass])
        if factor > 0:  # A square root lies above its chord, and below its tangents.
            slope = factor / (shortest + longest)
            return [(slope, slope * shortest * longest)]
        lengths = np.geomspace(shortest or longest / self._budget, longest, _N_TANGENTS)
        return [(factor / (2 * length), factor * length / 2) for length in lengths]

    def _line(self, slope: float, offset: float, step_costs: FloatArray) -> _Line:
        """Run the Viterbi algorithm backwards from the last position."""
        graph = self._graph
        line = _Line(slope, offset, [], [], [])
        cost_after = np.zeros(len(graph.tokens))
        cheapest = np.minimum.accumulate(step_costs, axis=0)
        for position in reversed(range(self._budget)):
            most_repeats = position // graph.periods
            ngram_costs = np.take_along_axis(cheapest, most_repeats[None], axis=0)[0]
            token_costs, edge_costs = graph.costs(ngram_costs)
            line.token_costs.insert(0, token_costs)
            line.edge_costs.insert(0, edge_costs)
            line.later_costs.insert(0, cost_after)
            onward = token_costs + cost_after
            # The attacker may stop, go to any token as if no edge led there, or take an edge.
            cost_after = np.full(len(graph.tokens), min(0, onward.min()), np.float64)
            np.minimum.at(cost_after, graph.sources, onward[graph.targets] + edge_costs)
        return line


def _unknown_word(rule: WordRule, known: set[str]) -> str:
    """Return an allowed word that is in no n-gram, and so only keeps its neighbours apart."""
    invented = rule.invented_words(bucket=0, sign=1, n_buckets=1)
    return next((word for word in invented if word not in known), "")


class SequenceSearch(Verifier[TextProblem]):
    """Searches the orders in which words can be appended, since n-grams depend on them."""

    name = "search over word sequences"
    problem_type = TextProblem
    stage = Stage.WIDE_SEARCH

    def __init__(self) -> None:
        self._graphs: WeakKeyDictionary[TextProblem, _WordGraph] = WeakKeyDictionary()

    def applies(self, problem: TextProblem) -> bool:
        moves = problem.moves
        if moves is None or problem.model.linear is None:
            return False
        if moves.is_exact or moves.counter.vocabulary is None:
            return False
        return 0 < (problem.rule.budget or 0) <= _MAX_WORDS

    def batch_size(self, problem: TextProblem) -> int:
        return 1

    def bound(self, problem: TextProblem, rows: IndexArray, deadline: Deadline) -> LowerBounds:
        sets = problem.over_approximation(rows)
        [sample] = sets.samples
        model = problem.model.linear_for(sample)
        if problem not in self._graphs:
            self._graphs[problem] = _WordGraph(model, problem.rule)
        level = 2 * problem.margin  # A bound must exceed the margin to be of use.
        search = _Search(model, self._graphs[problem], sample.text, sets.rule.budget or 0, level)
        words = search.run(deadline)
        return LowerBounds(
            np.array([level if search.is_safe else -np.inf]),
            counterexamples=[word_candidates({int(rows[0]): words})] if words else [],
        )


VERIFIERS.register(SequenceSearch())
