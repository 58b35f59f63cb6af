"""The `Row`, which is the form that every reader and extractor gives a sample."""

from functools import lru_cache
from pathlib import Path
from typing import Any

from msgspec import Struct

from unswayed.errors import UnswayedError
from unswayed.util.files import STANDARD_STREAM, path_to_text


class Row(Struct, omit_defaults=True, gc=False):
    """One sample. Its fields are the keys of a row in JSON Lines.

    Attributes
    ----------
    id : str
        The sample's name in reports, such as its path.
    label : int or None
        1 for malicious, 0 for benign, and None for unlabelled.
    sha256 : str or None
        The digest of the sample's file, in hexadecimal.
    features : list of str or None
        The names of the features that are present. Readers give None exactly when `unreadable`
        is set.
    note : str or None
        A caveat for the verdict, such as that the file has very few features.
    unreadable : str or None
        The reason why the sample's file could not be read in full.
    time : object
        The sample's time as its table gives it. It is parsed only for a split by time.
    values : dict or None
        The features whose value is neither 0 nor 1: a number, a string for a category, or None if
        it is missing. A name in `features` has the value 1, and a name in neither place has 0.
    group : object
        The sample's source, such as its package. It is read only for a calibration by group.
    extractor : str or None
        The name and version of the extractor that made the row, such as "pe/1".
    unreadable_unless_flagged : str or None
        The reason why the features do not justify a benign verdict, as for a .NET assembly.
    """

    id: str
    label: int | None = None
    sha256: str | None = None
    features: list[str] | None = None
    note: str | None = None
    unreadable: str | None = None
    time: Any = None
    values: dict[str, int | float | str | None] | None = None
    group: Any = None
    extractor: str | None = None
    unreadable_unless_flagged: str | None = None

    @property
    def digest(self) -> str:
        """The `sha256` in a form that is equal for copies of a file, or "" if there is none."""
        return (self.sha256 or "").strip().lower()


class TrustedRow(Row, kw_only=True):
    """The row of a file whose verified signer the user trusts, so that its verdict is benign.

    Only an extractor that has checked the file's own bytes may lead to one. That is why it is a
    class of its own: every field of a `Row` can be set by a key in a table.
    """

    trusted_because: str


def default_id(path: Path, row_number: int) -> str:
    """Return the id of a row that has none of its own, such as "train.csv:17"."""
    return f"{_file_name(path)}:{row_number}"


@lru_cache(maxsize=1)  # It is called for every row, with the same path.
def _file_name(path: Path) -> str:
    return "stdin" if path == STANDARD_STREAM else path_to_text(path.name)


def row_error(path: Path, row_number: int, cause: object) -> UnswayedError:
    """Return an error whose message starts with the file and the number of the faulty row."""
    return UnswayedError(f"{path}, row {row_number}: {cause}")
