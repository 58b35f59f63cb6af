"""What is worked out once for a table's names, and then serves any of its rows."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.sparse import csr_matrix, identity

from unswayed.auditing.unfolding import unfolded
from unswayed.auditing.witnesses import WitnessValidator
from unswayed.data.table import Table
from unswayed.models.target import TargetModel
from unswayed.perturbations.compile import Reach, Speller, outer_reach
from unswayed.threats import Threat
from unswayed.util.arrays import BoolArray, to_dense


@dataclass(frozen=True)
class Ground:
    """`threat` has no rewrites. Searches start from the `benign` rows."""

    subject: TargetModel
    threat: Threat
    names: list[str]
    benign: Table
    judge: TargetModel | None = None
    """Confirms witnesses, where `subject` is another view of it."""

    def table(self, X: csr_matrix) -> Table:
        return Table(X, np.ones(X.shape[0], np.int64), self.names, [""] * X.shape[0])

    def outer(self, X: csr_matrix) -> Reach:
        return self._outer.of_rows(X)

    def inner(self, X: csr_matrix) -> Reach:
        return self._inner.of_rows(X)

    @cached_property
    def donors(self) -> BoolArray:
        """The benign rows, and at last all features at once."""
        benign = to_dense(self.subject.encoder.encode(self.benign))
        return np.vstack([benign, np.ones(benign.shape[1], bool)])

    @cached_property
    def examiner(self) -> WitnessValidator:
        return WitnessValidator(self.judge or self.subject, self.threat)

    @cached_property
    def speller(self) -> Speller:
        return Speller(self.subject.encoder, self.threat)

    @cached_property
    def unfolded(self) -> "Ground | None":
        seen = unfolded(self.subject, self.threat, self.names)
        return replace(self, subject=seen, judge=self.subject) if seen else None

    @cached_property
    def _outer(self) -> Reach:
        return outer_reach(self.subject.encoder, self.threat, self._each_name)

    @cached_property
    def _inner(self) -> Reach:
        return self.speller.reach(self._each_name)

    @property
    def _each_name(self) -> Table:
        return self.table(identity(len(self.names), np.float32, "csr"))
