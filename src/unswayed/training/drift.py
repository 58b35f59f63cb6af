"""Whether inputs are like the rows on which a model's rates were measured."""

import random
from collections.abc import Iterable, Iterator
from math import inf

import numpy as np
from numpy.typing import ArrayLike

from unswayed.data.rows import Row
from unswayed.errors import warn
from unswayed.models.bundle import ModelBundle
from unswayed.results.training_history import InputProfile
from unswayed.util.text import format_list

_SAMPLE_ROWS, _FIRST_NAMES = 1000, 10_000
_ODD_SHARE = 0.25


def input_profile(sizes: ArrayLike, unknown_shares: ArrayLike) -> InputProfile:
    fewest, most = np.quantile(np.asarray(sizes), [0.01, 0.99], method="inverted_cdf")
    shares = np.asarray(unknown_shares)
    return InputProfile(
        round(float(shares.mean()), 6) if shares.size else 0.0, int(fewest), int(most)
    )


class Drift:
    """Looks at a random sample of the rows that pass."""

    def __init__(self, model: ModelBundle) -> None:
        self._model, self._sight = model, model.model.encoder
        self._sample: list[tuple[int, int]] = []
        self._draw, self._seen = random.Random(0).random, 0
        self.first_names: set[str] = set()
        """Those of the first rows, which tell whether the inputs have the model's vocabulary."""

    def watch(self, rows: Iterable[Row]) -> Iterator[Row]:
        for row in rows:
            self.see(row)
            yield row

    def see(self, row: Row) -> None:
        if row.features is None:
            return
        place = self._seen
        if place < _SAMPLE_ROWS:
            self.first_names.update(row.features if len(self.first_names) < _FIRST_NAMES else ())
        else:
            place = int(self._draw() * (place + 1))
        if place < _SAMPLE_ROWS:
            forms = set(map(self._sight.canonicalizer.normal_form, row.features))
            self._sample[place : place + 1] = [(len(forms), len(forms - self._sight.known))]
        self._seen += 1

    @property
    def usual(self) -> InputProfile:
        shares = [unknown / size for size, unknown in self._sample if size]
        return input_profile([size for size, _ in self._sample], shares)

    @property
    def featureless_share(self) -> float:
        """The share of the rows that have no feature which the model knows."""
        return sum(size == unknown for size, unknown in self._sample) / len(self._sample)

    def warn(self, remedy: str) -> None:
        if self._sample and (findings := list(self._findings())):
            warn(f"The inputs are unlike the training rows: {'; '.join(findings)}. {remedy}")

    def _findings(self) -> Iterator[str]:
        met = [record.usual for record in (self._model.history, self._model.calibration) if record]
        unknown, before = self.usual.unknown, max((usual.unknown for usual in met), default=1 / 3)
        if unknown > before + _ODD_SHARE * (1 - before):
            names = format_list(self._sight.vocabulary, 2)
            yield f"{unknown:.0%} of their features are unknown to the model (it knows {names})"
        sizes = np.array([size for size, _ in self._sample])
        has_sizes = self._model.history is not None
        fewest = min(usual.fewest for usual in met) if has_sizes else 0
        most = max(usual.most for usual in met) if has_sizes else inf
        for odd, words in (sizes < fewest, f"under {fewest:,}"), (sizes > most, f"over {most:,}"):
            if odd.mean() > _ODD_SHARE:
                yield f"{odd.mean():.0%} of them have {words} features, which was rare"
