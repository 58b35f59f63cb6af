"""Recognising the rows that a model was trained or validated on.

Rates that are measured on such rows are too good, and a confidence bound from them is void. A model
keeps a 32-bit fingerprint of each row. Fresh rows repeat earlier ones too, often half of them, so a
match alone means nothing: we test whether more rows match than a fresh sample would.
"""

import hashlib
from collections.abc import Iterable, Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from unswayed.data.table import Table
from unswayed.results.training_history import Fingerprints

_MODULUS = 1 << 32
_MOST_KEPT = 20_000
_ROWS_AT_ONCE = 1 << 14
# Matches must exceed what is expected by so many standard errors, and by this share of the rows.
_STANDARD_ERRORS, _LEAST_EXCESS = 3.5, 0.02


def fingerprint_of(names: Iterable[str]) -> int:
    """Add up the hashes of a row's names, so that their order does not matter."""
    return sum(map(_hash, set(names))) % _MODULUS


def fingerprints_of(table: Table) -> NDArray[np.int64]:
    """Return `fingerprint_of` for each row. The sums are under 2^53, and so exact in float64."""
    hashes = np.array(list(map(_hash, table.names)), np.float64)
    starts = range(0, len(table), _ROWS_AT_ONCE)
    sums = [table.X[start : start + _ROWS_AT_ONCE] @ hashes for start in starts]
    return np.concatenate([[], *sums]).astype(np.int64) % _MODULUS


def remember(tables: Sequence[Table]) -> tuple[Fingerprints, Fingerprints]:
    """Summarise the benign and the malicious rows of the tables."""
    found = np.concatenate([fingerprints_of(table) for table in tables])
    labels = np.concatenate([table.y for table in tables])
    return _summary(found[labels == 0]), _summary(found[labels == 1])


def were_seen(kept: Fingerprints, fingerprints: NDArray[np.int64]) -> bool:
    """Whether clearly more of these rows are among `kept` than fresh rows would be."""
    checked = fingerprints[fingerprints <= kept.limit]
    if not (len(checked) and kept.rows):
        return False
    share = float(np.isin(checked, kept.values).mean())
    # By Good and Turing, a fresh row is new about as often as a known row had no copy.
    expected = 1 - kept.singletons / (kept.rows + 1)
    error = np.sqrt(expected * (1 - expected) * (1 / len(checked) + 2 / kept.rows))
    # Among few rows the normal approximation is poor, so two matches are always let pass.
    allowed = max(_STANDARD_ERRORS * error, _LEAST_EXCESS, 2 / len(checked))
    return bool(share - expected > allowed)


def _summary(fingerprints: NDArray[np.int64]) -> Fingerprints:
    """Of many rows, keep the smallest fingerprints, which are a random sample of them."""
    values, counts = np.unique(fingerprints, return_counts=True)
    limit = int(values[_MOST_KEPT - 1]) if len(values) > _MOST_KEPT else _MODULUS
    counts = counts[:_MOST_KEPT]
    return Fingerprints(
        values=values[:_MOST_KEPT].tolist(),
        limit=limit,
        rows=int(counts.sum()),
        singletons=int(np.sum(counts == 1)),
    )


@lru_cache(1 << 17)
def _hash(name: str) -> int:
    digest = hashlib.blake2s(name.encode("utf-8", "surrogatepass"), digest_size=4).digest()
    return int.from_bytes(digest, "little")
