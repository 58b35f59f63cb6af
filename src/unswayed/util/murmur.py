"""Finding strings with a given MurmurHash3, the hash behind scikit-learn's hashing trick.

The hash reads four bytes at a time, and every step can be undone. So for any start and end of a
string there is exactly one block of four bytes between them that gives a wanted hash. One block in
about 9,000 consists of lower-case letters, and many hashes fall into the same bucket.
"""

from collections.abc import Iterator
from itertools import islice, product
from string import ascii_lowercase

import numpy as np
from numpy.typing import NDArray
from sklearn.utils import murmurhash3_32

_Words = NDArray[np.uint32]
_BLOCK_BYTES = 4
_MODULUS = 2**32
_BLOCK_FACTORS = 0xCC9E2D51, 0x1B873593
_FINAL_FACTORS = 0x85EBCA6B, 0xC2B2AE35
_STATE_OFFSET = 0xE6546B64
_MAX_HASHES_PER_BUCKET = 1 << 14
_MAX_FILLERS = 4096


def bucket_of(name: str, n_buckets: int) -> tuple[int, int]:
    """Return the column of a name under the hashing trick, and its sign if signs alternate."""
    value = int(murmurhash3_32(name))
    return abs(value) % n_buckets, 1 if value >= 0 else -1


def strings_in_bucket(
    bucket: int, sign: int, n_buckets: int, prefix: str = "", suffix: str = ""
) -> Iterator[str]:
    """Yield strings for which `bucket_of` gives `(bucket, sign)`.

    Each is the prefix, then a few lower-case letters, then the suffix.

    >>> word = next(strings_in_bucket(123_456, -1, 2**20, prefix="re"))
    >>> word.startswith("re"), bucket_of(word, 2**20)
    (True, (123456, -1))
    """
    end = min(2**31, bucket + n_buckets * (_MAX_HASHES_PER_BUCKET + 1))
    hashes = (sign * np.arange(bucket or n_buckets, end, n_buckets)).astype(np.uint32)
    n_fillers = 3 + (1 - len(prefix.encode())) % _BLOCK_BYTES  # They align the block.
    n_head_bytes = len(prefix.encode()) + n_fillers
    tail = suffix.encode()
    after_block = _state_before(hashes, tail, n_head_bytes + _BLOCK_BYTES + len(tail))
    mixed = _undo_state_update(after_block)
    for filler in islice(product(ascii_lowercase, repeat=n_fillers), _MAX_FILLERS):
        head = prefix + "".join(filler)
        head_hash = np.array([murmurhash3_32(head, positive=True)], np.uint32)
        blocks = _unscramble(mixed ^ _state_before(head_hash, b"", n_head_bytes))
        letters = blocks.astype("<u4").view(np.uint8).reshape(-1, _BLOCK_BYTES)
        for block in letters[np.all((letters >= ord("a")) & (letters <= ord("z")), axis=1)]:
            yield head + block.tobytes().decode() + suffix


def strings_like(pattern: str, bucket: int, sign: int, n_buckets: int) -> Iterator[str]:
    """Do as `strings_in_bucket`, with the letters in place of a pattern's last `*`."""
    head, _, suffix = pattern.rpartition("*")
    return strings_in_bucket(bucket, sign, n_buckets, head.replace("*", ""), suffix)


def _state_before(hashes: _Words, tail: bytes, n_bytes: int) -> _Words:
    """Return the states from which reading `tail` ends a string of `n_bytes` with these hashes."""
    states: _Words = hashes ^ (hashes >> np.uint32(16))
    states = _divide(states, _FINAL_FACTORS[1])
    states ^= (states >> 13) ^ (states >> 26)
    states = _divide(states, _FINAL_FACTORS[0])
    states ^= (states >> 16) ^ np.uint32(n_bytes)
    for start in reversed(range(0, len(tail), _BLOCK_BYTES)):
        block = tail[start : start + _BLOCK_BYTES]
        if len(block) == _BLOCK_BYTES:
            states = _undo_state_update(states)
        states ^= _scramble(np.array([int.from_bytes(block, "little")], np.uint32))
    return states


def _undo_state_update(states: _Words) -> _Words:
    return _rotate_left(_divide(states - np.uint32(_STATE_OFFSET), 5), 32 - 13)


def _scramble(blocks: _Words) -> _Words:
    first, second = map(np.uint32, _BLOCK_FACTORS)
    return _rotate_left(blocks * first, 15) * second


def _unscramble(blocks: _Words) -> _Words:
    first, second = _BLOCK_FACTORS
    return _divide(_rotate_left(_divide(blocks, second), 32 - 15), first)


def _divide(values: _Words, factor: int) -> _Words:
    """Undo a multiplication by an odd factor, modulo 2**32."""
    return values * np.uint32(pow(factor, -1, _MODULUS))


def _rotate_left(values: _Words, bits: int) -> _Words:
    return (values << np.uint32(bits)) | (values >> np.uint32(32 - bits))
