"""Reading and writing the lists of strings in an .npz file, a piece at a time.

NumPy pads every string to the longest one, with four bytes for each character. Names of C++
functions have hundreds of characters, so a whole array of names can take 50 times their size.
"""

from typing import Any
from zipfile import ZipFile

import numpy as np
from numpy.lib import format as npy

_PIECE_BYTES = 1 << 20


def as_strings(values: Any) -> list[str]:
    """Return the text of each value in an array, or raise ValueError if it has none."""
    if values.dtype.kind not in "buifSU" or not values.itemsize:
        raise ValueError("a list holds neither text nor numbers")
    return [
        value.decode() if isinstance(value, bytes) else str(value)
        for value in values.ravel().tolist()
    ]


def read_strings(arrays: Any, key: str) -> list[str]:
    """Return `as_strings(arrays[key])` for a file that `numpy.load` has opened."""
    with arrays.zip.open(key if key in arrays.zip.namelist() else f"{key}.npy") as member:
        if npy.read_magic(member) == (1, 0):
            shape, _, dtype = npy.read_array_header_1_0(member)
            if len(shape) == 1 and shape[0] > 0 and dtype.kind in "SU" and dtype.itemsize:
                strings: list[str] = []
                while n_left := shape[0] - len(strings):
                    count = min(n_left, _piece_length(dtype))
                    piece = member.read(count * dtype.itemsize)
                    strings += as_strings(np.frombuffer(piece, dtype, count))
                return strings
    return as_strings(arrays[key])


def write_strings(archive: ZipFile, key: str, strings: list[str]) -> None:
    """Add what `numpy.savez` would store for `numpy.array(strings, str)` to an archive."""
    dtype = np.dtype((str, max(1, max(map(len, strings), default=0))))
    header = {"descr": dtype.str, "fortran_order": False, "shape": (len(strings),)}
    step = _piece_length(dtype)
    with archive.open(f"{key}.npy", "w", force_zip64=True) as member:
        npy.write_array_header_1_0(member, header)
        for start in range(0, len(strings), step):
            member.write(np.array(strings[start : start + step], dtype).tobytes())


def _piece_length(dtype: np.dtype[Any]) -> int:
    return max(1, _PIECE_BYTES // dtype.itemsize)
