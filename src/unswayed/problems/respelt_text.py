"""The audit problem for raw text whose words may be respelt, and to which words may be appended."""

import re
from collections.abc import Collection, Sequence

from unswayed.models.text.target import TextSample, TextTarget
from unswayed.perturbations.words import WordRule
from unswayed.problems.base import Candidates
from unswayed.problems.text import TextProblem
from unswayed.results.audit import Edit, Witness

_WORD = re.compile(r"\S+")


def respelling_of(word: str) -> str:
    """Return a word with an invisible character between each two of its own, and at its end."""
    return "".join(character + "\N{ZERO WIDTH SPACE}" for character in word)


def respelt(sample: TextSample, words: Collection[str]) -> TextSample:
    """Respell some words, which are runs of characters between white space, wherever they occur."""

    def respell(found: re.Match[str]) -> str:
        return respelling_of(found[0]) if found[0] in words else found[0]

    return sample._replace(text=_WORD.sub(respell, sample.text))


class RespeltTextProblem(TextProblem):
    """A `TextProblem` in which an attack may first respell some words of each sample.

    Nothing is proved about it. A respelling can split or join the model's tokens, and so create
    ones that no bound on appended words accounts for.
    """

    def __init__(
        self,
        model: TextTarget,
        rule: WordRule,
        samples: Sequence[TextSample],
        corpus: Sequence[str],
        seed: int,
    ) -> None:
        self.originals = samples
        self._current = list(samples)
        self._respelt_words: dict[int, Collection[str]] = {}
        super().__init__(model, rule, self._current, corpus, seed)

    @property
    def is_verifiable(self) -> bool:
        return False

    def respell(self, row: int, words: Collection[str]) -> None:
        """Make the candidates for one sample start from its text with these words respelt."""
        self._respelt_words[row] = words
        self._current[row] = respelt(self.originals[row], words)

    def validate(self, candidates: Candidates, found_by: str) -> dict[int, Witness]:
        """Keep the valid candidates, with only the respellings that they need."""
        witnesses = super().validate(candidates, found_by)
        return {row: self._with_respellings(row, witness) for row, witness in witnesses.items()}

    def _with_respellings(self, row: int, witness: Witness) -> Witness:
        needed = set(self._respelt_words.get(row, ()))
        n_before = None
        while len(needed) != n_before:
            n_before = len(needed)
            for word in sorted(needed):
                trial = respelt(self.originals[row], needed - {word}).appended(witness.add)
                if not self.model.predict([trial])[0]:
                    needed.remove(word)
        swaps = [Edit("swap", [respelling_of(word)], [word]) for word in sorted(needed)]
        return Witness(witness.add, sorted(needed), [*swaps, *(witness.steps or ())])
