"""A fitted detector as plain data: normal form, then parts, then cut-offs."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import Literal, get_args

import numpy as np
from scipy.sparse import csr_matrix

from unswayed.data.expected import ExpectedColumns
from unswayed.data.table import Table, positions, regroup
from unswayed.errors import listed, warn
from unswayed.models.leaning import Leaning
from unswayed.models.network import Network
from unswayed.models.rows import Bits, Floats
from unswayed.models.trees import Trees
from unswayed.models.unions import Unions
from unswayed.threats import Threat
from unswayed.threats.budgets import budgets_of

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

    @cached_property
    def known(self) -> frozenset[str]:
        return frozenset(map(self.view.normal_form, self.vocabulary))

    def expected_columns(self, parts: Sequence["Part"]) -> ExpectedColumns:
        """Return the columns that a table must have for `parts`, or without any for a black box."""
        read = compress(self.features, read_features(parts, len(self.features)))
        return ExpectedColumns(self.vocabulary, set(read), self.view.normal_form)

    def knows_any(self, names: Collection[str]) -> bool:
        return not self.known.isdisjoint(map(self.view.normal_form, names))

    def warn_if_foreign(self, names: Collection[str]) -> bool:
        """Rows in another vocabulary all score alike, which must not pass for a verdict."""
        if is_foreign := bool(names) and not self.knows_any(names):
            examples = listed(self.vocabulary, 3)
            folded = set(map(str.casefold, self.vocabulary))
            is_case = not folded.isdisjoint(map(str.casefold, names))
            warn(
                f"The input shares no feature with the model ({examples}): scores say nothing."
                + " Some names differ in letter case alone, which counts." * is_case
            )
        return is_foreign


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

    def leaning(self, features: Sequence[str], threat: Threat) -> Leaning | None:
        """None where no step of a budget lowers the score. A network is not allowed to lean."""
        if isinstance(self.model, Network):
            return None
        return Leaning.of(self.model, features, threat) or None

    def floor(self, X: csr_matrix, leaning: Leaning | None) -> Floats:
        return self.score(X) - (leaning.loss(X) if leaning else 0) - self.cut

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


def read_features(parts: Sequence[Part], width: int) -> Bits:
    """Mark the features that some part may depend on. Without parts, any feature may matter."""
    read = [part.read_features(width) for part in parts]
    return np.any(read, axis=0) if read else np.ones(width, bool)


@dataclass(frozen=True)
class Scorer:
    """score = max(core - its cut, free - its cut), and a row is malicious where that is above 0.

    No move of the threat lowers the core, but for the steps of a budget. So core - its cut, less
    the most that those steps can take, is a floor under every reachable score.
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
        return list(self.named_parts.values())

    @property
    def named_parts(self) -> dict[str, Part]:
        return {name: part for name, part in (("core", self.core), ("free", self.free)) if part}

    def cut_at(self, cuts: Mapping[str, float]) -> "Scorer":
        """A part without a cut is left out."""
        moved = {name: replace(self.named_parts[name], cut=cut) for name, cut in cuts.items()}
        return replace(self, core=moved.get("core"), free=moved.get("free"))

    @cached_property
    def sight(self) -> Sight:
        return Sight(view_of(self.method, self.threat), self.vocabulary, self.features)

    def encode(self, table: Table) -> csr_matrix:
        return self.sight.encode(table)

    @property
    def expected_columns(self) -> ExpectedColumns:
        return self.sight.expected_columns(self.parts)

    def scores_and_floors(self, X: csr_matrix) -> tuple[Floats, Floats | None]:
        raw = [part.score(X) for part in self.parts]
        scores = np.max([own - part.cut for own, part in zip(raw, self.parts, strict=True)], axis=0)
        return scores, raw[0] - self.loss(X) - self.core.cut if self.core else None

    def score(self, table: Table) -> Floats:
        X = self.encode(table)
        scores: Floats = np.max([part.margin(X) for part in self.parts], axis=0)
        return scores

    @cached_property
    def leaning(self) -> Leaning | None:
        return self.core.leaning(self.features, self.threat) if self.core else None

    def loss(self, X: csr_matrix) -> Floats | float:
        """The most that an attacker can take from the core's score."""
        return self.leaning.loss(X) if self.leaning else 0.0

    def radii(self, X: csr_matrix, floors: Floats | None) -> Floats:
        """How many additions and removals each row is proved to stay malicious under."""
        core = self.core
        # A budget of 0 leaves networks and unions unchecked against the first step.
        is_plain = core and isinstance(core.model, Trees) and not core.unions
        if not core or floors is None or (0 in budgets_of(self.threat) and not is_plain):
            return np.zeros(X.shape[0])
        if not self.leaning:
            return np.where(floors > 0, np.inf, 0)
        scores, radii = core.score(X), np.zeros(X.shape[0])
        flagged = scores > core.cut
        radii[flagged] = self.leaning.radius(X[flagged], scores[flagged], core.cut)
        return radii
