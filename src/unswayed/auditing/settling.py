"""An audit as stages, each on small lots of the rows that are still open.

The lots are the same whether they run here or on a cluster, so the report is the same too.
"""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_matrix

from unswayed.attacks.space import Indices
from unswayed.attacks.starts import Precedents
from unswayed.auditing.docket import Docket
from unswayed.auditing.ground import Ground
from unswayed.auditing.portfolio import PLAIN_STAGES, Portfolio
from unswayed.auditing.rewrites import REWRITE_STAGES, RewriteGround
from unswayed.cluster import Cluster, spread
from unswayed.progress import progress
from unswayed.results.audit import Witness
from unswayed.threats import Threat


@dataclass(frozen=True)
class _Lot:
    stage: int
    X: csr_matrix
    docket: Docket[Witness]
    precedents: Precedents


@dataclass(frozen=True)
class _Work:
    ground: Ground
    rewrites: RewriteGround | None
    seed: int

    def __call__(self, lot: _Lot) -> tuple[Docket[Witness], Precedents]:
        if self.rewrites:
            self.rewrites.run(lot.stage, lot.X, lot.docket, lot.precedents, self.seed)
        else:
            portfolio = Portfolio(self.ground, lot.X, lot.docket, lot.precedents, self.seed)
            PLAIN_STAGES[lot.stage].run(portfolio)
        return lot.docket, lot.precedents


def settle(
    ground: Ground,
    threat: Threat,
    X: csr_matrix,
    docket: Docket[Witness],
    seed: int,
    cluster: Cluster | None,
) -> None:
    """Closes the rows of `docket`, which are those of X."""
    rewrites = RewriteGround(ground, threat) if threat.rewrite else None
    run = spread(_Work(ground, rewrites, seed), cluster)
    under_way: deque[tuple[Indices, Docket[Witness]]] = deque()

    def lots(stage: int, size: int, rows: Indices, known: list[bytes]) -> Iterator[_Lot]:
        for first in range(0, len(rows), size):
            if (part := docket.part(some := rows[first : first + size])) is None:
                return
            under_way.append((some, part))
            yield _Lot(stage, X[some], part, Precedents(known))

    found = Precedents()
    try:
        for number, stage in enumerate(REWRITE_STAGES if rewrites else PLAIN_STAGES):
            rows, known = np.flatnonzero(docket.is_open), found.recorded
            found = Precedents()
            with progress(stage.title, "rows", len(rows)) as advance:
                for part, precedents in run(lots(number, stage.lot, rows, known)):
                    docket.take_back(under_way.popleft()[0], part)
                    found.join(precedents)
                    advance(len(part.is_open))
    finally:
        for rows, part in under_way:  # what an interrupted lot has found
            docket.take_back(rows, part)
