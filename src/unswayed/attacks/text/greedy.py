"""A greedy search that asks the model, for one text, which word to append next."""

from unswayed.attacks.interface import ATTACKS, Attack
from unswayed.attacks.text.ranking import good_words
from unswayed.perturbations.words import Words
from unswayed.problems.base import Candidates, Deadline, Stage
from unswayed.problems.text import TextProblem, word_candidates
from unswayed.util.arrays import IndexArray

_MAX_WORDS = 32
_N_BEST_WORDS = 32
_N_RANDOM_WORDS = 16


class GreedyWords(Attack[TextProblem]):
    """Tries the best words, those already appended and a few random ones at each step."""

    name = "greedy words"
    problem_type = TextProblem
    stage = Stage.SOLVER

    def applies(self, problem: TextProblem) -> bool:
        return problem.rule.budget != 0 and bool(problem.words)

    def propose(self, problem: TextProblem, rows: IndexArray, deadline: Deadline) -> Candidates:
        best_words = good_words(problem, deadline)[:_N_BEST_WORDS]
        pending: dict[int, Words] = dict.fromkeys(rows.tolist(), ())
        found: dict[int, Words] = {}
        for _ in range(min(problem.rule.budget or _MAX_WORDS, _MAX_WORDS)):
            for row, words in pending.items():
                if deadline.timed_out():
                    return word_candidates(found)
                pending[row] = (*words, _next_word(problem, row, words, best_words))
            samples = [problem.samples[row].appended(words) for row, words in pending.items()]
            for row, is_flagged in zip(list(pending), problem.model.predict(samples), strict=True):
                if not is_flagged:
                    found[row] = pending.pop(row)
        return word_candidates(found)


def _next_word(problem: TextProblem, row: int, words: Words, best_words: list[str]) -> str:
    drawn = problem.random.permutation(len(problem.words))[:_N_RANDOM_WORDS]
    options = list(dict.fromkeys([*best_words, *words, *(problem.words[i] for i in drawn)]))
    scores = problem.model.score(
        [problem.samples[row].appended((*words, word)) for word in options]
    )
    return options[scores.argmin()]


ATTACKS.register(GreedyWords())
