"""An audit as stages, each on small lots of the rows that are still open.

The lots are the same whether they run here or on a cluster, so the report is the same too.
"""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_matrix

from unswayed.attacks.search.restarts import Precedents
from unswayed.auditing.case_split import REWRITE_STAGES, RewriteGround
from unswayed.auditing.ground import Ground
from unswayed.auditing.portfolio import PLAIN_STAGES, Portfolio
from unswayed.auditing.tracker import AuditTracker
from unswayed.results.audit import Witness
from unswayed.threats import Threat
from unswayed.util.arrays import IndexArray
from unswayed.util.cluster import Cluster, distributed_map
from unswayed.util.progress import progress


@dataclass(frozen=True)
class _Lot:
    stage: int
    X: csr_matrix
    docket: AuditTracker[Witness]
    precedents: Precedents


@dataclass(frozen=True)
class _Work:
    ground: Ground
    rewrites: RewriteGround | None
    seed: int

    def __call__(self, lot: _Lot) -> tuple[AuditTracker[Witness], Precedents]:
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
    docket: AuditTracker[Witness],
    seed: int,
    cluster: Cluster | None,
) -> None:
    """Closes the rows of `docket`, which are those of X."""
    rewrites = RewriteGround(ground, threat) if threat.rewrite else None
    run = distributed_map(_Work(ground, rewrites, seed), cluster)
    under_way: deque[tuple[IndexArray, AuditTracker[Witness]]] = deque()

    def lots(stage: int, size: int, rows: IndexArray, known: list[bytes]) -> Iterator[_Lot]:
        for first in range(0, len(rows), size):
            if (part := docket.subset(some := rows[first : first + size])) is None:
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
                    docket.merge(under_way.popleft()[0], part)
                    found.join(precedents)
                    advance(len(part.is_open))
    finally:
        for rows, part in under_way:  # what an interrupted lot has found
            docket.merge(rows, part)
