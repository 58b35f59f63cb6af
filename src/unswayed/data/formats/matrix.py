"""SciPy's sparse .npz. Names, labels and ids are further arrays in it, or files beside it."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from scipy.sparse import csr_matrix, load_npz

from unswayed.data.formats.cells import Bits
from unswayed.data.formats.names import beside, column_names, without_header
from unswayed.data.labels import LABEL_NAMES, label_word
from unswayed.data.reading import Reading
from unswayed.data.rows import Row, at_row, canonical, default_id
from unswayed.data.table import UNLABELLED, Table
from unswayed.errors import UnswayedError
from unswayed.util.files import atomic_write, parsing, read_lines, zip_members
from unswayed.util.limits import (
    MAX_FEATURES_PER_ROW,
    MAX_LIST_BYTES,
    TOO_MANY_FEATURES,
    check_size,
    check_unpacked,
)
from unswayed.util.text import format_list, quoted

_LISTS = {"names": {"names", "feature_names"}, "labels": LABEL_NAMES, "ids": {"ids", "id"}}


def read_matrix(path: Path, reading: Reading) -> Iterator[Row]:
    X, lists = _load(path)
    names, labels = column_names(path, reading.options, lists.get("names")), lists.get("labels")
    names = without_header(names, X.shape[1])
    if labels is None and reading.options.labels:
        labels = _labels_apart(path, reading)
    ids, height = lists.get("ids"), X.shape[0]
    for kind, values, size, unit in (
        ("names", names, X.shape[1], "columns"),
        ("labels", labels, height, "rows"),
        ("ids", ids, height, "rows"),
    ):
        if values is not None and len(values) != size:
            raise UnswayedError(
                f"{path}: it has {size:,} {unit}, and there are {len(values):,} {kind}. Give those "
                "that belong to it."
            )
    if unknown := set(reading.options.ignore_columns).difference(names):
        raise UnswayedError(f"{path}: there is no column {format_list(sorted(unknown))}.")
    if ignored := set(reading.options.ignore_columns):
        X, names = X[:, [n not in ignored for n in names]], [n for n in names if n not in ignored]
    words = [label_word(label) for label in labels or ()]
    if "unlabelled" in lists or ("0" in words and not reading.labels.is_named("-1")):
        words = ["" if word == "-1" else word for word in words]

    reading.declare(path, names)
    bits = Bits(reading)
    for row in range(height):
        cells = slice(X.indptr[row], X.indptr[row + 1])
        try:
            if cells.stop - cells.start > MAX_FEATURES_PER_ROW:
                raise UnswayedError(TOO_MANY_FEATURES)
            features = list(map(names.__getitem__, X.indices[cells].tolist()))
            if (X.data[cells] != 1).any():
                features = bits.present(features, list(map(str, X.data[cells].tolist())))
            label = reading.label_of(words[row]) if words else None
        except UnswayedError as error:
            raise at_row(path, row + 1, error) from error
        yield Row(ids[row] if ids else default_id(path, row + 1), label, features=features)


def write_matrix(path: Path, table: Table) -> None:
    for texts in table.names, table.ids:
        # NumPy pads each text to the longest, with zeros.
        longest = max(texts, key=len, default="")
        padding = 4 * (len(longest) * len(texts) - 100 * sum(map(len, texts)))
        if odd := [longest] * (padding > MAX_LIST_BYTES) or [t for t in texts if t.endswith("\0")]:
            raise UnswayedError(
                f"{format_list(odd)} does not fit an array. Write JSON Lines or Parquet."
            )
    X = table.X
    matrix: dict[str, Any] = {
        "format": b"csr",
        "shape": X.shape,
        "indices": X.indices,
        "indptr": X.indptr,
    }
    matrix |= {"names": np.array(table.names, str), "ids": np.array(table.ids, str), "y": table.y}
    with atomic_write(path) as stream:
        np.savez_compressed(stream, data=X.data, unlabelled=UNLABELLED, **matrix)


def _load(path: Path) -> tuple[csr_matrix, dict[str, list[str]]]:
    with parsing(path, "a sparse matrix of plain arrays from scipy.sparse.save_npz"):
        if "format.npy" not in zip_members(path):
            raise UnswayedError(
                f"{path}: this is no sparse matrix. Save rows with scipy.sparse.save_npz; images "
                "need a ball for their threat, such as linf:0.3."
            )
        X = load_npz(path)
        if X.format not in ("csr", "csc", "coo") or X.ndim != 2 or X.dtype.kind not in "buif":
            raise UnswayedError(f"{path}: save real numbers as CSR, with X.tocsr().")
        check_unpacked(path, 8 * int(X.shape[0]), path.stat().st_size)
        if X.format != "coo":
            # SciPy follows the indices blindly, and checks none where the last pointer is under 1.
            if (X.indptr[1:] < X.indptr[:-1]).any():
                raise ValueError("its pointers are out of order")
            X.check_format()
        X = csr_matrix(X)
        X.sum_duplicates()
        with np.load(path) as arrays:
            lists = {"unlabelled": []} if "unlabelled" in arrays else dict[str, list[str]]()
            for key in arrays:
                for role in (role for role, keys in _LISTS.items() if canonical(key) in keys):
                    lists[role] = _texts(arrays[key])
    return X, lists


def _labels_apart(path: Path, reading: Reading) -> list[str] | None:
    source = beside(path, ".labels")
    if not source.is_file():
        if not reading.options.label_file:
            return None
        source = reading.options.label_file
        if (owner := reading.options.labelled.setdefault(source, path)) != path:
            raise UnswayedError(
                f"{path}: --labels serves one matrix, and {quoted(owner)} "
                f"has it. Put these rows' labels in {beside(path, '.labels')}."
            )
    check_size(source, MAX_LIST_BYTES, "a list")
    if source.suffix.lower() == ".npy":
        with parsing(source, "a plain array from numpy.save"):
            return _texts(np.load(source))
    labels = list(filter(None, map(str.strip, read_lines(source, MAX_LIST_BYTES))))
    return labels[1:] if labels and canonical(labels[0]) in LABEL_NAMES else labels


def _texts(values: Any) -> list[str]:
    if values.dtype.kind not in "buifSU" or not values.itemsize:
        raise ValueError("a list holds neither text nor numbers")
    return [v.decode() if isinstance(v, bytes) else str(v) for v in values.ravel().tolist()]
