"""Encoding the cells of DataFrames, arrays and dicts as one sparse matrix, without losing any.

A number stays as it is, and a missing value becomes NaN. In a column that holds anything else,
each cell becomes the code of a category, and the category is the caller's own object.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from decimal import Decimal
from math import inf, nan
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csc_matrix, csr_matrix, issparse
from sklearn.utils import check_array

from unswayed.errors import UnswayedError
from unswayed.threats.domains import MAX_EXACT_INTEGER

_NUMBER_KINDS = "buif"
_NUMBER_OR_MISSING = Real | Decimal | None


class EncodedCells(NamedTuple):
    """A matrix of numbers, NaN and category codes. Columns are given by their positions."""

    X: csr_matrix
    categories: dict[int, list[Any]]
    rounded: set[int]
    """The columns with a number that float64 cannot hold exactly."""
    first_objects: dict[int, int]
    """The first row that holds no number, in each column that is categorical for that reason."""
    coded: Collection[int] = ()
    """The columns of pandas categories that are all numbers, and so are encoded as numbers."""


class _Column(NamedTuple):
    cells: NDArray[Any]
    categories: list[Any] | None = None
    is_rounded: bool = False
    first_object: int | None = None
    is_coded: bool = False


def encode_matrix(X: Any, caller: str) -> EncodedCells:
    """Encode a DataFrame, an Arrow table, an array or a sparse matrix."""
    if hasattr(X, "iloc") and hasattr(X, "columns"):
        return _encode_pandas_frame(X, caller)
    if hasattr(type(X), "column_names"):
        return _encode_frame(map(_encode_arrow_column, X.columns), X.shape)
    if hasattr(X, "get_columns"):  # This is a Polars DataFrame.
        columns = (_encode_objects(column.to_list()) for column in X.get_columns())
        return _encode_frame(columns, X.shape)
    if np.ma.is_masked(X):
        X = np.where(X.mask, np.array(None), X.data.astype(object))
    if isinstance(X, list | tuple):
        X = np.array(X, dtype=object)  # NumPy would turn the numbers beside a string into text.
    matrix = check_array(
        X, accept_sparse="csr", dtype=None, ensure_all_finite=False, estimator=caller
    )
    if matrix.dtype.kind in _NUMBER_KINDS:
        return _encode_numbers(matrix)
    is_text = matrix.dtype.kind in "SU"
    columns = (_encode_objects(column.tolist() if is_text else column) for column in matrix.T)
    return _encode_frame(columns, matrix.shape)


def encode_dicts(rows: Collection[Any]) -> tuple[list[str], EncodedCells]:
    """Encode a mapping from names to values for each sample, and return the sorted names too.

    A name that a sample lacks has the value 0.
    """
    cells_of: dict[str, dict[int, Any]] = defaultdict(dict)
    for index, row in enumerate(rows):
        if not isinstance(row, Mapping) or not all(isinstance(name, str) for name in row):
            raise UnswayedError(f'Row {index} must map names to values, as in {{"size": 3}}.')
        for name, value in row.items():
            cells_of[name][index] = value
    names = sorted(cells_of)
    columns = (
        (np.array(list(cells), np.intp), _encode_objects(list(cells.values())))
        for cells in map(cells_of.__getitem__, names)
    )
    return names, _stack(columns, (len(rows), len(names)))


def encode_as_categories(cells: Iterable[Any]) -> tuple[NDArray[Any], list[Any]]:
    """Return the codes and the categories of one column, even if it holds only numbers."""
    column = _encode_categories(_plain_values(cells))
    return column.cells, column.categories or []


def _encode_pandas_frame(frame: Any, caller: str) -> EncodedCells:
    dtypes = set(frame.dtypes)
    if len(dtypes) == 1:
        (dtype,) = dtypes
        if isinstance(dtype, np.dtype) and dtype.kind in _NUMBER_KINDS:
            return encode_matrix(frame.to_numpy(), caller)
        if hasattr(frame, "sparse") and dtype.kind in _NUMBER_KINDS and dtype.fill_value == 0:
            return encode_matrix(frame.sparse.to_coo(), caller)
    return _encode_frame((_encode_series(series) for _, series in frame.items()), frame.shape)


def _encode_series(series: Any) -> _Column:
    if isinstance(series.dtype, np.dtype) and series.dtype.kind in _NUMBER_KINDS:
        return _encode_number_column(series.to_numpy())
    if series.dtype.kind in _NUMBER_KINDS and hasattr(series.dtype, "numpy_dtype"):
        array = series.array  # It holds nullable numbers, such as Int64.
        is_present = ~array.isna()
        numbers = array[is_present].to_numpy(series.dtype.numpy_dtype)
        return _encode_nullable_numbers(numbers, is_present)
    if series.dtype.name != "category":
        return _encode_objects(series.tolist())
    # Categories that no row has are kept too. The code -1 selects the None at the end.
    column = _encode_objects([*series.cat.categories.tolist(), None])
    cells = column.cells[series.cat.codes.to_numpy()]
    return column._replace(cells=cells, first_object=None, is_coded=not column.categories)


def _encode_arrow_column(column: Any) -> _Column:
    from pyarrow import types

    if not column.null_count:  # With a null, Arrow would round integers to floats.
        cells = np.asarray(column)
        if cells.dtype.kind in _NUMBER_KINDS:
            return _encode_number_column(cells)
    elif types.is_primitive(column.type):
        numbers = np.asarray(column.drop_null())
        if numbers.dtype.kind in _NUMBER_KINDS:
            return _encode_nullable_numbers(numbers, np.asarray(column.is_valid()))
    return _encode_objects(column.to_pylist())


def _encode_numbers(matrix: Any) -> EncodedCells:
    if not issparse(matrix) and matrix.dtype == np.float16:
        matrix = matrix.astype(np.float32)  # SciPy has no half precision.
    X = csr_matrix(matrix, copy=True)
    X.sum_duplicates()
    X.eliminate_zeros()
    return EncodedCells(X, {}, set(X.indices[_rounded_positions(X.data)].tolist()), {})


def _encode_number_column(cells: NDArray[Any]) -> _Column:
    return _Column(cells, is_rounded=bool(_rounded_positions(cells)))


def _encode_nullable_numbers(numbers: NDArray[Any], is_present: NDArray[np.bool_]) -> _Column:
    """Encode a column from the numbers that it has, and a mask of the rows that have them."""
    cells = np.full(len(is_present), nan)
    cells[is_present] = numbers
    return _Column(cells, is_rounded=bool(_rounded_positions(numbers)))


def _rounded_positions(numbers: NDArray[Any]) -> list[int]:
    """Return the positions of the numbers that would change if they were converted to float64."""
    if numbers.dtype.kind == "f" and numbers.itemsize > 8:
        is_changed = (numbers.astype(np.float64) != numbers) & ~np.isnan(numbers)
        return np.flatnonzero(is_changed).tolist()
    if numbers.dtype.kind == "f" or numbers.itemsize < 8:
        return []
    large = np.flatnonzero(np.abs(numbers.astype(np.float64)) >= MAX_EXACT_INTEGER).tolist()
    return [position for position in large if float(numbers[position]) != int(numbers[position])]


def _encode_objects(cells: Iterable[Any]) -> _Column:
    """Encode a column of arbitrary objects, as numbers if all that are not missing are numbers."""
    values = _plain_values(cells)
    if not all(issubclass(kind, _NUMBER_OR_MISSING) for kind in set(map(type, values))):
        return _encode_categories(values)
    numbers = list(map(_as_float, values))
    is_rounded = any(
        value is not None and value != number for value, number in zip(values, numbers, strict=True)
    )
    return _Column(np.array(numbers), is_rounded=is_rounded)


def _encode_categories(values: Sequence[Any]) -> _Column:
    categories: list[Any] = []
    # The type is part of the key, because 1, 1.0 and True are equal.
    code_of: dict[tuple[type, Any], float] = {(int, 0): 0, (type(None), None): nan}
    codes = []
    for value in values:
        next_code = len(categories) + 1
        try:
            code = code_of.setdefault((type(value), value), next_code)
        except TypeError:  # A list or a dict has no hash, so each gets a code of its own.
            code = next_code
        if code == next_code:
            categories.append(value)
        codes.append(code)
    objects = (i for i, value in enumerate(values) if not isinstance(value, _NUMBER_OR_MISSING))
    return _Column(np.array(codes, np.float64), categories, first_object=next(objects, None))


def _plain_values(cells: Iterable[Any]) -> list[Any]:
    return [None if _is_missing(cell) else _as_python_number(cell) for cell in cells]


def _is_missing(cell: Any) -> bool:
    if isinstance(cell, float | np.floating | Decimal | np.datetime64 | np.timedelta64):
        return bool(cell != cell)
    return cell is None or type(cell).__name__ in ("NAType", "NaTType")


def _as_python_number(cell: Any) -> Any:
    """Unwrap a NumPy number, which unlike Python's is rounded when it is compared with a float."""
    is_numpy_number = isinstance(cell, np.generic) and cell.dtype.kind in _NUMBER_KINDS
    return cell.item() if is_numpy_number else cell


def _as_float(value: Any) -> float:
    try:
        return nan if value is None else float(value)
    except OverflowError:
        return inf if value > 0 else -inf


def _encode_frame(columns: Iterator[_Column], shape: tuple[int, int]) -> EncodedCells:
    if not all(shape):
        raise UnswayedError(f"X is empty: it has {shape[0]} rows and {shape[1]} columns.")
    all_rows = np.arange(shape[0])
    return _stack(((all_rows, column) for column in columns), shape)


def _stack(
    columns: Iterable[tuple[NDArray[np.intp], _Column]], shape: tuple[int, int]
) -> EncodedCells:
    """Join columns, each of which comes with the rows that its cells belong to."""
    rows = [np.empty(0, np.intp)]
    cells = [np.empty(0)]
    categories = {}
    rounded = set()
    coded = set()
    first_objects = {}
    for position, (column_rows, column) in enumerate(columns):
        stored = np.flatnonzero(column.cells)
        rows.append(column_rows[stored])
        cells.append(column.cells[stored].astype(np.float64))
        if column.categories:
            categories[position] = column.categories
        if column.is_rounded:
            rounded.add(position)
        if column.is_coded:
            coded.add(position)
        if column.first_object is not None:
            first_objects[position] = int(column_rows[column.first_object])
    starts = np.cumsum(list(map(len, rows)))
    X = csc_matrix((np.concatenate(cells), np.concatenate(rows), starts), shape=shape)
    return EncodedCells(X.tocsr(), categories, rounded, first_objects, coded)
