"""Recognise the samples that a model was trained or validated on.

Rates that are measured on such samples are too good, and a confidence bound from them is void. So
a model keeps a 32-bit fingerprint of each sample. Fresh samples repeat earlier ones too, often
half of them, so one match means nothing: we test whether more samples match than fresh ones would.
"""

import hashlib
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from unswayed.data.table import Table, has_values, table_rows
from unswayed.results.training_history import Fingerprints
from unswayed.threats.domains import Value, plain_number

_MODULUS = 1 << 32
_MAX_FINGERPRINTS = 20_000
_BATCH_SIZE = 1 << 14
# The share of matches must exceed the expected share by all three of these amounts.
_MIN_STANDARD_ERRORS = 3.5
_MIN_EXCESS_SHARE = 0.02
_MIN_EXCESS_MATCHES = 2  # Among few samples, the normal approximation is poor.


def fingerprint_of(names: Iterable[str], values: Mapping[str, Value] | None = None) -> int:
    """Add up the hashes of a sample's names and values, so that their order does not matter."""
    return sum(map(_hash_name, {*names, *value_words(values or {})})) % _MODULUS


def value_words(values: Mapping[str, Value]) -> Iterator[str]:
    """Yield a string for each value but 0, which is the same however the sample was stored."""
    for name, value in values.items():
        if value == 1:
            yield name
        elif value != 0:
            yield f"{name}={plain_number(value) if isinstance(value, int | float) else value!r}"


def fingerprints_of(table: Table) -> NDArray[np.int64]:
    """Return `fingerprint_of` for each row. The sums are under 2^53, and so exact in float64."""
    if has_values(table):
        rows = table_rows(table)
        return np.array([fingerprint_of(row.features or (), row.values) for row in rows], np.int64)
    hashes = np.array(list(map(_hash_name, table.names)), np.float64)
    sums = np.zeros(len(table))
    for start in range(0, len(table), _BATCH_SIZE):
        batch = slice(start, start + _BATCH_SIZE)
        sums[batch] = table.X[batch] @ hashes
    return sums.astype(np.int64) % _MODULUS


def fingerprints_by_class(
    fingerprints: NDArray[np.int64], labels: NDArray[np.int8]
) -> tuple[Fingerprints, Fingerprints]:
    """Return the fingerprints to store for the benign samples, and those for the malicious ones."""
    return _summarize(fingerprints[labels == 0]), _summarize(fingerprints[labels == 1])


def were_seen(stored: Fingerprints, fingerprints: NDArray[np.int64]) -> bool:
    """Tell whether clearly more of these samples match the stored ones than fresh samples would."""
    comparable = fingerprints[fingerprints <= stored.limit]
    if not (len(comparable) and stored.rows):
        return False
    observed = float(np.isin(comparable, stored.values).mean())
    # By the Good-Turing estimate (Good, 1953), a fresh sample is new about as often as a stored
    # sample had no copy.
    expected = 1 - stored.singletons / (stored.rows + 1)
    standard_error = np.sqrt(expected * (1 - expected) * (1 / len(comparable) + 2 / stored.rows))
    tolerance = max(
        _MIN_STANDARD_ERRORS * standard_error,
        _MIN_EXCESS_SHARE,
        _MIN_EXCESS_MATCHES / len(comparable),
    )
    return bool(observed - expected > tolerance)


def _summarize(fingerprints: NDArray[np.int64]) -> Fingerprints:
    """Keep the smallest distinct fingerprints, which are a random selection of them all."""
    values, counts = np.unique(fingerprints, return_counts=True)
    limit = int(values[_MAX_FINGERPRINTS - 1]) if len(values) > _MAX_FINGERPRINTS else _MODULUS
    counts = counts[:_MAX_FINGERPRINTS]
    return Fingerprints(
        values=values[:_MAX_FINGERPRINTS].tolist(),
        limit=limit,
        rows=int(counts.sum()),
        singletons=int(np.sum(counts == 1)),
    )


@lru_cache(1 << 17)
def _hash_name(name: str) -> int:
    digest = hashlib.blake2s(name.encode("utf-8", "surrogatepass"), digest_size=4).digest()
    return int.from_bytes(digest, "little")
