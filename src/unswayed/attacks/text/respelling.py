"""Respelling the words that make a text look malicious, so that the model does not see them."""

import numpy as np

from unswayed.attacks.interface import Attack
from unswayed.perturbations.words import Words
from unswayed.problems.base import Candidates, Deadline
from unswayed.problems.respelt_text import RespeltTextProblem, respelt
from unswayed.problems.text import word_candidates
from unswayed.util.arrays import IndexArray

# Trying each word by itself takes time quadratic in the length of the text.
_MAX_WORDS_TRIED = 500


class Respelling(Attack[RespeltTextProblem]):
    """Runs before the attacks that append words, and leaves them its best text to start from."""

    name = "respelling"
    problem_type = RespeltTextProblem

    def propose(
        self, problem: RespeltTextProblem, rows: IndexArray, deadline: Deadline
    ) -> Candidates:
        """Respell no word, all words, or those whose respelling alone lowers the score."""
        nothing_appended: dict[int, Words] = {}
        for row in rows.tolist():
            if deadline.timed_out():
                break
            sample = problem.originals[row]
            words = list(dict.fromkeys(sample.text.split()))
            tried = words[:_MAX_WORDS_TRIED]
            scores = problem.model.score([sample, *(respelt(sample, {word}) for word in tried)])
            helpful = {tried[index] for index in np.flatnonzero(scores[1:] < scores[0])}
            choices = [set(), helpful, set(words)]
            best = problem.model.score([respelt(sample, choice) for choice in choices]).argmin()
            problem.respell(row, choices[best])
            nothing_appended[row] = ()
        return word_candidates(nothing_appended)
