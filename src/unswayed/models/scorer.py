"""A fitted detector as plain data: normal form, then parts, then cut-offs."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, get_args

import numpy as np
from scipy.sparse import csr_matrix

from unswayed.data.table import Table, positions, regroup
from unswayed.errors import listed, warn
from unswayed.models.network import Network
from unswayed.models.rows import Bits, Floats
from unswayed.models.trees import Trees
from unswayed.models.unions import Unions
from unswayed.threats import Threat

Method = Literal[
    "certified", "natural", "normalized", "additive", "adversarial", "unified", "trades"
]
METHODS = get_args(Method)


def view_of(method: Method, threat: Threat) -> Threat:
    """The threat whose normal forms a method takes for its features."""
    return Threat() if method in ("natural", "additive", "adversarial", "trades") else threat


@dataclass(frozen=True)
class Sight:
    """How a model sees names: it reads `features`, which are normal forms of `view`."""

    view: Threat
    vocabulary: list[str]
    features: list[str]

    @cached_property
    def columns(self) -> dict[str, int]:
        return positions(self.features)

    def column_of(self, name: str) -> int | None:
        return self.columns.get(self.view.normal_form(name))

    def encode(self, table: Table) -> csr_matrix:
        return regroup(table, self.view.normal_form, self.columns)

    def knows_any(self, names: Collection[str]) -> bool:
        known = set(map(self.view.normal_form, self.vocabulary))
        return not known.isdisjoint(map(self.view.normal_form, names))

    def warn_if_foreign(self, names: Collection[str]) -> None:
        """Rows in another vocabulary all score alike, which must not pass for a verdict."""
        if names and not self.knows_any(names):
            examples = listed(self.vocabulary, 3)
            warn(f"The input shares no feature with the model ({examples}): scores say nothing.")


@dataclass(frozen=True)
class Part:
    model: Trees | Network
    cut: float
    unions: Unions | None = None
    """Further columns that the model reads."""

    def score(self, X: csr_matrix) -> Floats:
        return self.model.score(self.unions.widen(X) if self.unions else X)

    def margin(self, X: csr_matrix) -> Floats:
        return self.score(X) - self.cut

    def estimate(self, rows: Bits) -> Floats:
        """Of the margin, for a search."""
        return self.model.estimate(self._widened(rows)) - self.cut

    def flips(self, rows: Bits) -> tuple[Floats, Floats]:
        """Estimates of each row's margin, and of the change in it if one feature flipped."""
        scores, changes = self.model.flips(self._widened(rows))
        return scores - self.cut, self.unions.narrow(rows, changes) if self.unions else changes

    def read_features(self, width: int) -> Bits:
        """Those that might matter. Trees ask about few of a wide table's."""
        read = np.full(self.model.width, isinstance(self.model, Network))
        if isinstance(self.model, Trees):
            read[self.model.conditions.indices] = True
        if self.unions:
            read[self.unions.matrix[read[width:]].indices] = True
        return read[:width]

    def _widened(self, rows: Bits) -> Bits:
        return self.unions.widen_dense(rows) if self.unions else rows


@dataclass(frozen=True)
class Scorer:
    """score = max(core - its cut, free - its cut), and a row is malicious where that is above 0.

    No move of the threat lowers the core, so core - its cut is a floor under every reachable score.
    """

    method: Method
    threat: Threat
    vocabulary: list[str]
    """The training table's columns, as they were spelt."""
    features: list[str]
    """The normal forms that the parts read."""
    core: Part | None
    free: Part | None

    @property
    def parts(self) -> list[Part]:
        return [part for part in (self.core, self.free) if part]

    @cached_property
    def sight(self) -> Sight:
        return Sight(view_of(self.method, self.threat), self.vocabulary, self.features)

    def encode(self, table: Table) -> csr_matrix:
        return self.sight.encode(table)

    def scores_and_floors(self, X: csr_matrix) -> tuple[Floats, Floats | None]:
        margins = [part.margin(X) for part in self.parts]
        return np.max(margins, axis=0), margins[0] if self.core else None

    def score(self, table: Table) -> Floats:
        return self.scores_and_floors(self.encode(table))[0]
