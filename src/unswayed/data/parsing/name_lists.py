"""Numbering the names in many JSON lists, without making a Python string of each.

Most of the time that it takes to read a row goes into creating and hashing its names. Here, Arrow
finds the distinct names in the undecoded text of many lists, and only those are decoded.
"""

from collections.abc import Sequence
from typing import NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from unswayed.util.arrays import IndexArray

# The text of this many lists usually fits in the CPU's cache.
_LISTS_PER_CHUNK = 128

_decode_names = msgspec.json.Decoder(list[str]).decode


class NumberedNames(NamedTuple):
    """Lists of names, in the form that `RowBatch` describes."""

    names: list[str]
    codes: NDArray[np.int32]
    starts: IndexArray


def without_escaped_quotes(text: bytes) -> bytes:
    """Return the same JSON with other escapes, so that every quote starts or ends a string."""
    return text.replace(b"\\\\", b"\\u005c").replace(b'\\"', b"\\u0022")


def number_names(lists: Sequence[bytes | msgspec.Raw]) -> NumberedNames:
    """Return the names in some JSON lists, with a code for each item.

    Each list must be `[]` or start with a string, and be valid JSON without escaped quotes. Raises
    MsgspecError if any item is not a string, or is not valid Unicode.
    """
    # Arrow's arrays are built and read as buffers, because its conversions would import pandas.
    import pyarrow as pa

    chunks = []
    starts = [np.zeros(1, np.intp)]
    for first in range(0, len(lists), _LISTS_PER_CHUNK):
        # The text is cut before each opening quote, into pieces such as `"Sleep", `.
        bodies = [memoryview(text)[1:-1] for text in lists[first : first + _LISTS_PER_CHUNK]]
        text = b", ".join([*filter(None, bodies), b""])
        cuts = np.flatnonzero(np.frombuffer(text, np.uint8) == ord('"'))[::2]
        ends = np.cumsum([len(body) + 2 if body else 0 for body in bodies])
        starts.append(starts[-1][-1] + cuts.searchsorted(ends))
        if text:
            offsets = np.append(cuts, len(text)).astype(np.int32)
            buffers = [None, pa.py_buffer(offsets), pa.py_buffer(text)]
            chunks.append(pa.Array.from_buffers(pa.binary(), len(cuts), buffers))
    if not chunks:
        return NumberedNames(names=[], codes=np.empty(0, np.int32), starts=np.concatenate(starts))

    encoded = pa.chunked_array(chunks).dictionary_encode().combine_chunks()
    codes = np.frombuffer(encoded.indices.buffers()[1], np.int32, len(encoded))
    _, piece_offsets, pieces = encoded.dictionary.buffers()
    size = np.frombuffer(piece_offsets, np.int32)[len(encoded.dictionary)]
    # An item that is not a string lies within some piece, so decoding the pieces finds it.
    names = _decode_names(b"".join([b"[", pieces[:size], b'""]']))[:-1]
    return NumberedNames(names=names, codes=codes, starts=np.concatenate(starts))
